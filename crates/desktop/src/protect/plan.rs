//! What protecting one server would come to. Planning changes nothing.

use std::path::PathBuf;

use serde_json::json;
use toolgate_core::masking::{has_path_key, without_secrets};
use toolgate_core::tool::ToolDefinition;
use toolgate_risk::{Preset, Summary, Tool, Turn};

use super::kept;
use super::team::{Found, Team, TeamUrl};
use crate::configs::{
    Config, Edit, Entry, FOLDER_VARIABLES, HEADER_VARIABLE, SIGN_IN_KEYS, Target, URL_KEYS,
};
use crate::scan::Asker;
use toolgate_host::user;
use toolgate_host::user::on_path;

/// What a client sends to a server of its own accord, which the control plane now holds.
const CREDENTIAL_KEYS: [&str; 4] =
    ["headers", "http_headers", "env_http_headers", "bearer_token_env_var"];

const SSE_ADVICE: &str =
    "it speaks the 2024 SSE transport; put `toolgate bridge --sse URL` in front of it";

pub struct Plan<'a> {
    pub config: &'a Config,
    pub entry: &'a Entry,
    pub target: Target,
    /// The organization's, if it has them.
    pub team_url: Option<TeamUrl>,
    pub found_server: Option<String>,
    /// It isn't started or asked where the organization has its tools.
    pub tools: Vec<ToolDefinition>,
    /// It speaks the 2024 transport.
    is_sse: bool,
}

/// What will stand in front of the server.
pub enum Guard {
    /// With the preset that a teammate, who lacks the file, gets.
    File(PathBuf, Preset),
    Grant {
        url: String,
        token: Option<String>,
    },
}

impl<'a> Plan<'a> {
    /// The inner error is why the server is left alone.
    pub async fn make(
        config: &'a Config,
        entry: &'a Entry,
        asker: &Asker,
        team: Option<&Team>,
        is_agreed: bool,
    ) -> anyhow::Result<Result<Self, String>> {
        let has_account = team.is_some();
        let url = entry.url_key().and_then(|key| entry.fields[key].as_str());
        if entry.is_protected() {
            return Ok(Err(match team.filter(|_| !entry.is_disabled()) {
                Some(_) if entry.wrapped_with("--policy").is_some() => "it is already under a policy file; to put it under your organization's, run `toolgate protect --undo` first",
                _ => "it is already protected",
            }.to_owned()));
        } else if entry.is_disabled() {
            return Ok(Err("it is turned off".to_owned()));
        } else if entry.is_partly_protected() {
            return Ok(Err(
                "it also has a URL that goes around Toolgate, which you should remove".to_owned()
            ));
        }
        let target = entry.target(&config.project(entry))?;
        // Looking it up already sends its URL.
        let asks_first = has_account && url.is_some_and(|url| url.contains("${"));
        if asks_first && let Some(why) = entry.objection(is_agreed).await? {
            return Ok(Err(why));
        }
        let Found { grant: team_url, server_id: found_server } = match team {
            Some(team) => team.find(&entry.name, &target).await?,
            None => Found { grant: None, server_id: None },
        };
        let plan = Self {
            config,
            entry,
            target,
            team_url,
            found_server,
            tools: Vec::new(),
            is_sse: false,
        };
        if let Some(other) = plan.other_account().filter(|_| has_account) {
            return Ok(Err(format!(
                "{:?} has the same address, and its credential would be used for both; add this one in the dashboard, and put its team URL here",
                other.name
            )));
        }
        let is_only_named = url.is_some() && team.is_some_and(|team| !team.is_admin);
        if plan.team_url.is_some() || plan.found_server.is_some() || is_only_named {
            return Ok(Ok(plan));
        } else if url.is_some() && has_account && entry.fields.to_string().contains("${input:") {
            return Ok(Err("only its client knows what it uses for ${input:…}; add the server in the dashboard, and run this again".to_owned()));
        } else if entry.signs_in() {
            return Ok(Err(
                "its client signs in to it, which nothing else can do in its place".to_owned()
            ));
        } else if let Some(why) = entry.objection(is_agreed || asks_first).await? {
            return Ok(Err(why));
        }
        let (found, is_sse) = asker.discover(&plan.target).await?;
        Ok(if is_sse && has_account {
            Err(SSE_ADVICE.to_owned())
        } else {
            Ok(Self { tools: found.tools, is_sse, ..plan })
        })
    }

    /// An earlier or a protected entry that the organization would take for the same server, though its credential differs.
    fn other_account(&self) -> Option<&'a Entry> {
        let Target::Remote { url, headers, .. } = &self.target else { return None };
        let own_url =
            self.team_url.as_ref().filter(|team| team.toolbox_id.is_none()).map(|team| &*team.url);
        let position =
            self.config.entries.iter().position(|entry| entry.place == self.entry.place)?;
        let differs =
            |(place, other): &(usize, &Entry)| match other.target(&self.config.project(other)) {
                Ok(Target::Remote { url: theirs, headers: their_headers, .. }) => {
                    Some(theirs.as_str()) == own_url
                        && self.has_credential()
                        && other.name != self.entry.name
                        || *place < position
                            && without_secrets(&theirs) == without_secrets(url)
                            && (&theirs, &their_headers) != (url, headers)
                }
                _ => false,
            };
        let mut others =
            self.config.entries.iter().enumerate().filter(|(_, other)| !other.is_disabled());
        others.find(differs).map(|(_, other)| other)
    }

    /// Nothing changes in the file until an admin has accepted it.
    pub fn is_request(&self, team: Option<&Team>) -> bool {
        self.team_url.is_none() && team.is_some_and(|team| !team.is_admin)
    }

    /// What will judge its calls: a line, and then what that allows, asks about and hides, if it is a preset.
    pub fn describe(
        &self,
        team: Option<&Team>,
        preset: Preset,
    ) -> anyhow::Result<(String, Vec<String>)> {
        let is_known = self.team_url.is_some() || self.found_server.is_some();
        let dropped = if is_known && self.has_credential() {
            " Calls will use the organization's credential for it, in place of this entry's."
        } else {
            ""
        };
        let said = |words: String| Ok((words + dropped, Vec::new()));
        match &self.team_url {
            Some(TeamUrl { name, mode, .. }) if mode.as_deref() == Some("shadow") => {
                return said(format!(
                    "your organization has it. It will go through the team URL {name:?}, which is in shadow mode, and so only logs for now."
                ));
            }
            Some(TeamUrl { name, policy_name, toolbox_id, .. }) => {
                let policy = policy_name
                    .as_ref()
                    .map_or("its policy".to_owned(), |name| format!("the policy {name:?}"));
                let renames = if toolbox_id.is_some() {
                    " That is a toolbox, so its tools' names get a prefix."
                } else {
                    ""
                };
                return said(format!(
                    "your organization has it. It will go through the team URL {name:?}, under {policy}.{renames}"
                ));
            }
            None if self.is_request(team) => {
                return said(
                    "no team URL for it is open to you. An admin will be asked for one.".to_owned(),
                );
            }
            None if self.found_server.is_some() => {
                return said(format!(
                    "your organization has it. It will get a team URL, under the policy that it has, or else the {preset} preset."
                ));
            }
            None if team.is_none() && self.policy_file()?.exists() => {
                return said(format!(
                    "it keeps the policy that it has, in {}.",
                    self.policy_file()?.display()
                ));
            }
            None => {}
        }
        let rated = Tool::rate_all(&self.tools);
        let grade = Summary::of(&rated)
            .grade
            .map_or("no grade".to_owned(), |grade| format!("grade {grade}"));
        let shares = if team.is_some() && self.has_credential() {
            " It has your credential, so its URL will be open only to you."
        } else {
            ""
        };
        Ok((
            format!("{grade}, {} tools.{shares} The {preset} preset:", self.tools.len()),
            preset.outline(&rated),
        ))
    }

    /// One from an earlier run may have been edited, so it stays.
    pub fn write_policy(&self, preset: Preset) -> anyhow::Result<(Guard, String)> {
        let file = self.policy_file()?;
        user::private(file.with_file_name(""))?;
        let is_new = !file.exists();
        if is_new {
            toolgate_host::files::write_json(&file, &preset.policy(&Tool::rate_all(&self.tools)))?;
        }
        let turn = if is_new { Turn::First } else { Turn::FirstUnderPolicy };
        crate::wrap::pin(&file, &self.target, &self.tools, turn)?;
        kept::remember_policy(self.config, self.entry, &file)?;
        Ok((Guard::File(file.clone(), preset), file.display().to_string()))
    }

    /// One for the server, whichever clients have it. It is outside the project, and so out of reach of an agent that may edit that.
    pub fn policy_file(&self) -> anyhow::Result<PathBuf> {
        let dir = user::config_dir()?.join("policies");
        let named = |label: &str, identity: &str| user::file_name(label, identity) + ".json";
        // One that is already there for this very entry may have been edited.
        let of_entry = dir.join(named(
            &self.entry.name,
            &format!("{} {:?}", user::name_for(&self.config.path)?, self.entry.place),
        ));
        let identity = self.entry.identity(&self.config.project(self.entry));
        let mut existing = dir.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        let of_server =
            existing.find(|path| path.to_string_lossy().ends_with(&named("", &identity)));
        let is_same = |entry: &&Entry| entry.identity(&self.config.project(entry)) == identity;
        let first = self.config.entries.iter().find(is_same).unwrap_or(self.entry);
        Ok(Some(of_entry)
            .filter(|path| path.exists())
            .or(kept::earlier_policy(self.config, self.entry)?)
            .or(of_server)
            .unwrap_or_else(|| dir.join(named(&first.name, &identity))))
    }

    /// A remote server's token would have to be in the file. Where it can't be, each person signs in instead.
    pub fn takes_token(&self) -> bool {
        matches!(self.target, Target::Command { .. })
            || (self.config.is_private() && !self.config.is_toml)
    }

    /// A credential in a config may be one person's own, so its team URL isn't opened to the others.
    pub fn has_credential(&self) -> bool {
        matches!(&self.target, Target::Remote { headers, .. } if !headers.is_empty())
            || matches!(&self.target, Target::Remote { url, .. } if url.query().is_some() || has_path_key(url))
    }

    pub fn preview(&self, has_account: bool, preset: Preset) -> anyhow::Result<Guard> {
        Ok(match has_account {
            true => Guard::Grant {
                url: self
                    .team_url
                    .as_ref()
                    .map_or("<proxy URL>".to_owned(), |team| team.url.clone()),
                token: self.takes_token().then(|| "<token>".to_owned()),
            },
            false => Guard::File(self.policy_file()?, preset),
        })
    }

    /// Desktop clients don't get the shell's PATH, but a file that is shared can't name one machine's.
    fn is_portable(&self) -> bool {
        !self.config.is_private()
            && !self.config.path.ends_with("claude_desktop_config.json")
            && on_path("toolgate").is_some()
    }

    fn own_command(&self) -> anyhow::Result<String> {
        if self.is_portable() {
            return Ok("toolgate".to_owned());
        }
        // A package manager's link outlives an upgrade, and what it leads to doesn't.
        let real = std::env::current_exe()?;
        let link = on_path("toolgate")
            .filter(|link| link.is_absolute() && link.canonicalize().is_ok_and(|own| own == real));
        Ok(link.unwrap_or(real).display().to_string())
    }

    /// What its person should know before a file that others use is changed.
    pub fn sharing_note(&self) -> Option<&'static str> {
        let starts_toolgate =
            self.team_url.is_none() || matches!(self.target, Target::Command { .. });
        (self.config.is_in_repository() && starts_toolgate).then(|| match self.is_portable() {
            true => "This file is in a repository. If you commit it, your teammates need `toolgate` on their PATH.",
            false => "This file is in a repository, and its client won't find `toolgate` on a PATH, so it gets a path that works only here. Don't commit it.",
        })
    }

    fn file_flags(&self, path: &std::path::Path, preset: Preset) -> Vec<String> {
        let in_home = std::env::home_dir().and_then(|home| path.strip_prefix(home).ok());
        match in_home.filter(|_| !self.config.is_private()) {
            Some(rest) => vec![
                "--policy".to_owned(),
                format!("~/{}", rest.display()),
                "--preset".to_owned(),
                kept::preset_of(path).unwrap_or(preset).to_string(),
            ],
            None => vec!["--policy".to_owned(), path.display().to_string()],
        }
    }

    fn moved_folders(&self) -> Vec<Edit> {
        let moved = FOLDER_VARIABLES.into_iter().filter_map(|(name, usual)| {
            let dir = user::base_dir(name, usual).ok()?;
            (dir != std::env::home_dir()?.join(usual) && self.entry.fields["env"][name].is_null())
                .then(|| Edit::Export(name.to_owned(), Some(dir.display().to_string())))
        });
        moved.filter(|_| self.config.is_private()).collect()
    }

    /// Every way to the server, and every credential for it, but for one key.
    fn removals(&self, but: &str) -> impl Iterator<Item = Edit> {
        let sign_in = SIGN_IN_KEYS.into_iter().filter(|_| self.entry.signs_in());
        let keys = URL_KEYS.into_iter().chain(CREDENTIAL_KEYS).chain(sign_in);
        keys.filter(move |key| *key != but).map(|key| Edit::set(key, ()))
    }

    /// The URL and the headers go into its environment, where other users can't read them.
    fn remote_edits(&self, url_key: &str, flags: Vec<String>) -> anyhow::Result<Vec<Edit>> {
        let fields = &self.entry.fields;
        let variable = if self.is_sse { "TOOLGATE_SSE" } else { "TOOLGATE_REMOTE" };
        let mut env =
            vec![Edit::Export(variable.to_owned(), fields[url_key].as_str().map(str::to_owned))];
        for ((name, value), number) in self.entry.headers()?.into_iter().zip(1..) {
            env.push(Edit::Export(
                format!("{HEADER_VARIABLE}_{number}"),
                Some(format!("{name}: {value}")),
            ));
        }
        // Codex gives a child only the variables that are named.
        let named = fields["env_http_headers"].as_object().into_iter().flat_map(|all| all.values());
        let named = Vec::from_iter(named.chain(fields.get("bearer_token_env_var")).cloned());
        let mut edits = Vec::from_iter(self.removals(""));
        edits.extend(fields.get("type").map(|_| Edit::set("type", "stdio")));
        edits.extend((!named.is_empty()).then(|| Edit::set("env_vars", named)));
        edits.extend([
            Edit::set("command", self.own_command()?),
            Edit::set("args", [vec!["wrap".to_owned()], flags].concat()),
        ]);
        Ok([edits, env, self.moved_folders()].concat())
    }

    pub fn edits(&self, guard: &Guard) -> anyhow::Result<Vec<Edit>> {
        let flags = match (guard, self.entry.url_key()) {
            (Guard::Grant { url, token }, Some(key)) => {
                let headers =
                    token.as_ref().map(|token| json!({"Authorization": format!("Bearer {token}")}));
                let gone = self.removals(key).filter(|edit| edit.key() != "headers");
                let transport =
                    (self.entry.fields["type"] == "sse").then(|| Edit::set("type", "http"));
                return Ok(gone
                    .chain(transport)
                    .chain([Edit::set(key, url.as_str()), Edit::set("headers", headers)])
                    .collect());
            }
            (Guard::Grant { url, .. }, None) => vec!["--url".to_owned(), url.clone()],
            (Guard::File(path, preset), Some(key)) => {
                return self.remote_edits(key, self.file_flags(path, *preset));
            }
            (Guard::File(path, preset), None) => self.file_flags(path, *preset),
        };
        let words =
            [vec!["wrap".to_owned()], flags, vec!["--".to_owned()], self.entry.command()?].concat();
        let edits = vec![Edit::set("command", self.own_command()?), Edit::Prepend(words)];
        Ok([edits, self.moved_folders()].concat())
    }
}
