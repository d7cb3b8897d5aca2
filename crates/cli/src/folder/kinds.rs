//! What can be kept as files beside policies: each kind's form in a file, and in the API.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use http::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolgate_control_plane::Role;
use toolgate_control_plane::grants::Mode;
use toolgate_core::pin::OnChange;
use toolgate_core::toolbox::{Listing, ToolChoice, check_prefix};

use super::secrets::{self, MASKED, Variables};
use super::state::Folder;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Groups,
    Servers,
    Toolboxes,
    Grants,
    Baseline,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    #[serde(default)]
    members: BTreeSet<String>,
    role: Option<Role>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    url: Option<String>,
    #[serde(default)]
    local: bool,
    package: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    pass_headers: BTreeSet<String>,
    user_header: Option<String>,
    on_change: Option<OnChange>,
    #[serde(default)]
    record_arguments: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    /// `SERVER/POLICY`, which names the server too.
    policy: String,
    prefix: String,
    #[serde(default)]
    tools: Vec<ToolChoice>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Toolbox {
    servers: Vec<Member>,
    listing: Option<Listing>,
}

/// A team's grant, under the name `SERVER/NAME`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Grant {
    policy: Option<String>,
    members: Option<BTreeSet<String>>,
    groups: Option<BTreeSet<String>>,
    mode: Option<Mode>,
}

/// One that the organization has.
pub struct Existing {
    pub id: String,
    /// As a file would have it.
    pub entry: Value,
    /// Its identity provider keeps it.
    pub is_provided: bool,
    /// As it is stored.
    pub url: String,
    pub version: Value,
}

/// People and groups, by address or name and by id.
pub struct Directory(Vec<Value>);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn lowered(all: BTreeSet<String>) -> BTreeSet<String> {
    all.iter().map(|each| each.trim().to_lowercase()).collect()
}

fn tidied<T: DeserializeOwned + Serialize>(
    entry: &Value,
    tidy: impl FnOnce(T) -> anyhow::Result<T>,
) -> anyhow::Result<Value> {
    let entry = if entry.is_null() { json!({}) } else { entry.clone() };
    Ok(json!(tidy(serde_json::from_value(entry)?)?))
}

impl Server {
    fn comparable(self) -> anyhow::Result<Self> {
        let start = self.url.as_deref().map(|url| url.trim().to_lowercase());
        ensure!(
            start.is_none_or(|url| ["http://", "https://", "${"]
                .iter()
                .any(|start| url.starts_with(start))),
            "its URL must start with http:// or https://"
        );
        let headers = self.headers.iter().map(|(name, value)| (&**name, &**value));
        secrets::refuse_secrets(self.url.as_deref().unwrap_or_default(), headers)?;
        Ok(Self {
            url: self
                .url
                .map(|url| secrets::masked_url(url.trim()).trim_end_matches('/').to_owned()),
            package: self.package.map(|package| package.to_lowercase()),
            headers: self
                .headers
                .keys()
                .map(|name| (name.to_lowercase(), MASKED.to_owned()))
                .collect(),
            pass_headers: lowered(self.pass_headers),
            user_header: self.user_header.map(|name| name.to_lowercase()),
            on_change: self.on_change.or(Some(OnChange::HoldRisky)),
            ..self
        })
    }
}

impl Directory {
    pub async fn fetch(folder: &Folder) -> anyhow::Result<Self> {
        Ok(Self(
            [folder.client.list("/members").await?, folder.client.list("/groups").await?].concat(),
        ))
    }

    pub fn names(&self, ids: &Value) -> Value {
        let wanted = BTreeSet::from_iter(items(ids).iter().map(text));
        let named = self
            .0
            .iter()
            .filter(|each| wanted.contains(text(&each["id"])))
            .map(|each| each.get("email").unwrap_or(&each["name"]).clone());
        if ids.is_null() { Value::Null } else { named.collect() }
    }

    /// `key` is `email` or `name`.
    pub fn ids(&self, key: &str, names: &Value) -> anyhow::Result<Value> {
        let known = BTreeMap::from_iter(
            self.0
                .iter()
                .filter_map(|each| Some((each[key].as_str()?.to_lowercase(), &each["id"]))),
        );
        let noun = if key == "email" { "member" } else { "group" };
        let id = |name: &Value| {
            known
                .get(&text(name).trim().to_lowercase())
                .copied()
                .cloned()
                .with_context(|| format!("the organization has no {noun} {name}"))
        };
        if names.is_null() { Ok(Value::Null) } else { items(names).iter().map(id).collect() }
    }
}

impl Kind {
    /// In the order that they can be made in.
    pub const ALL: [Self; 5] =
        [Self::Groups, Self::Servers, Self::Toolboxes, Self::Grants, Self::Baseline];
    pub const LISTS: [Self; 4] = [Self::Groups, Self::Servers, Self::Toolboxes, Self::Grants];

    pub fn file_stem(self) -> &'static str {
        ["groups", "servers", "toolboxes", "grants", "baseline"][self as usize]
    }

    /// As the activity log has it.
    pub fn noun(self) -> &'static str {
        ["group", "server", "toolbox", "grant", "baseline"][self as usize]
    }

    /// With every default filled in and no secret, so that equal entries are equal. Fails on one that is not valid.
    pub fn comparable(self, entry: &Value) -> anyhow::Result<Value> {
        match self {
            Self::Groups => tidied(entry, |group: Group| {
                Ok(Group {
                    members: lowered(group.members),
                    role: group.role.filter(|role| *role > Role::Member),
                })
            }),
            // The reader's own message would quote the text, which may be a secret.
            Self::Servers if entry.is_string() => bail!("write it as `{{url: ...}}`"),
            Self::Servers if entry["headers"].is_string() => {
                bail!("write `headers` as `{{NAME: VALUE}}`")
            }
            Self::Servers => tidied(entry, Server::comparable),
            Self::Toolboxes => tidied(entry, |toolbox: Toolbox| {
                let mut prefixes = BTreeSet::new();
                for Member { prefix, .. } in &toolbox.servers {
                    check_prefix(prefix).map_err(anyhow::Error::msg)?;
                    ensure!(prefixes.insert(prefix), "two servers have the prefix `{prefix}`");
                }
                Ok(Toolbox { listing: toolbox.listing.or(Some(Listing::All)), ..toolbox })
            }),
            Self::Grants => tidied(entry, |grant: Grant| {
                Ok(Grant {
                    members: grant.members.map(lowered),
                    groups: grant.groups.map(lowered),
                    mode: grant.mode.or(Some(Mode::Enforce)),
                    ..grant
                })
            }),
            Self::Baseline => Ok(text(entry).trim_end().into()),
        }
    }

    /// By their names in the file, whose entries are `own`.
    pub async fn existing(
        self,
        folder: &Folder,
        directory: &Directory,
        own: &Map<String, Value>,
    ) -> anyhow::Result<BTreeMap<String, Existing>> {
        if self == Self::Baseline {
            // Saving names the version that it replaces, so a failure here overwrites nothing.
            let found =
                folder.client.send::<Value>(Method::GET, "/organization/baseline", None).await.ok();
            let id = folder.lock.organization.to_string();
            let existing = found.map(|found| Existing {
                id,
                entry: found["text"].clone(),
                is_provided: false,
                url: String::new(),
                version: json!([found["version"], found["mode"]]),
            });
            return Ok(existing
                .map(|existing| (self.noun().to_owned(), existing))
                .into_iter()
                .collect());
        }
        let policy = |id: &Value| {
            folder
                .remote
                .iter()
                .find(|(_, policy)| policy.id.to_string() == text(id))
                .map(|(name, _)| name)
        };
        let (mut all, mut variables) = (BTreeMap::new(), Variables::beside(own));
        for item in folder.client.list::<Value>(&format!("/{}", self.file_stem())).await? {
            let (id, mut name) = (text(&item["id"]).to_owned(), text(&item["name"]).to_owned());
            let is_provided = self == Self::Groups && item["kept_by"] != "admins";
            if self != Self::Grants && all.contains_key(&name) {
                name = format!("{name} ({id})");
            }
            let entry = match self {
                Self::Groups => {
                    json!({"members": if is_provided { json!([]) } else { directory.names(&item["members"]) }, "role": item["role"]})
                }
                Self::Servers => {
                    let written = own.get(&name).unwrap_or(&Value::Null);
                    let url = (item["local"] != true)
                        .then(|| variables.in_url(&name, text(&item["url"]), written));
                    let headers = variables.in_headers(
                        &name,
                        items(&item["header_names"]).iter().map(text),
                        written,
                    );
                    let mut entry = json!({"url": url, "headers": headers});
                    [
                        "local",
                        "package",
                        "pass_headers",
                        "user_header",
                        "on_change",
                        "record_arguments",
                    ]
                    .into_iter()
                    .for_each(|key| entry[key] = item[key].clone());
                    entry
                }
                Self::Toolboxes => {
                    let toolbox: Value =
                        folder.client.send(Method::GET, &format!("/toolboxes/{id}"), None).await?;
                    let member = |member: &Value| json!({"policy": policy(&member["policy_id"]), "prefix": member["prefix"], "tools": member["tools"]});
                    json!({"servers": items(&toolbox["servers"]).iter().map(member).collect::<Value>(), "listing": item["listing"]})
                }
                _ if item["access"] != "team" || item["status"] == "revoked" => continue,
                _ => {
                    let owner = folder.lock.servers.iter().find(|(_, id)| {
                        [&item["server_id"], &item["toolbox_id"]].contains(&&json!(id))
                    });
                    name = format!("{}/{name}", owner.map_or("", |(folder, _)| folder));
                    let own = policy(&item["policy_id"])
                        .and_then(|name| name.split_once('/'))
                        .map(|(_, own)| own);
                    json!({"policy": own, "members": directory.names(&item["members"]), "groups": directory.names(&item["groups"]), "mode": item["mode"]})
                }
            };
            let name = if all.contains_key(&name) { format!("{name} ({id})") } else { name };
            all.insert(
                name,
                Existing {
                    id,
                    entry,
                    is_provided,
                    url: text(&item["url"]).to_owned(),
                    version: item["version"].clone(),
                },
            );
        }
        Ok(all)
    }

    /// The policies, as `SERVER/POLICY`, that a comparable entry names.
    pub fn policies_in(self, name: &str, entry: &Value) -> Vec<String> {
        match self {
            Self::Toolboxes => items(&entry["servers"])
                .iter()
                .map(|member| text(&member["policy"]).to_owned())
                .collect(),
            Self::Grants => Vec::from_iter(
                entry["policy"]
                    .as_str()
                    .map(|own| format!("{}/{own}", name.split('/').next().unwrap_or_default())),
            ),
            _ => Vec::new(),
        }
    }

    /// What the API takes for one key of an entry. `written` is the entry as its file has it.
    pub fn field(
        self,
        (name, key): (&str, &str),
        entry: &Value,
        written: &Value,
        folder: &Folder,
        directory: &Directory,
    ) -> anyhow::Result<(String, Value)> {
        let policy_ids = || {
            self.policies_in(name, entry).into_iter().map(|name| {
                anyhow::Ok((
                    folder.owner_of(&name)?,
                    folder.remote.get(&name).context("a policy is missing")?.id,
                ))
            })
        };
        let value = match (self, key) {
            (_, "members") => directory.ids("email", &entry[key])?,
            (_, "groups") => directory.ids("name", &entry[key])?,
            (Self::Servers, "url" | "headers") => secrets::filled(&written[key])?,
            (Self::Grants, "policy") => {
                return Ok((
                    "policy_id".to_owned(),
                    json!(policy_ids().next().transpose()?.map(|(_, id)| id)),
                ));
            }
            (Self::Toolboxes, "servers") => {
                let members = policy_ids().zip(items(&entry[key])).map(|(found, member)| {
                    found.map(|(owner, id)| json!({"server_id": owner["server_id"], "policy_id": id, "prefix": member["prefix"], "tools": member["tools"]}))
                });
                members.collect::<anyhow::Result<Value>>()?
            }
            _ => entry[key].clone(),
        };
        Ok((
            key.to_owned(),
            if key == "headers" && value.is_null() && entry["local"] != true {
                json!({})
            } else {
                value
            },
        ))
    }
}
