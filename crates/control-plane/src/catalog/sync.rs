//! Following an MCP Registry: a record for each of its servers, with the tools of those that are open.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use toolgate_client::{AuthPosture, get_json};
use toolgate_core::token::{hex, sha256};
use toolgate_risk::Tool;
use url::Url;

use super::profile::Observed;
use super::record::{Listing, Package, RecordSource, RecordSummary, shown, slug};
use crate::servers::{Endpoint, parse_url};
use crate::{ControlPlane, Error, Result};

pub const OFFICIAL_REGISTRY: &str = "https://registry.modelcontextprotocol.io";
const OFFICIAL_META: &str = "io.modelcontextprotocol.registry/official";
const PAGE_BYTES: usize = 16 << 20;
const SCANS_AT_ONCE: usize = 8;

#[derive(Debug, Default, Clone, Copy)]
pub struct SyncProgress {
    pub is_resumed: bool,
    pub pages: usize,
    pub servers: usize,
    /// Those whose tools could be listed.
    pub scanned: usize,
    /// Deleted, superseded or malformed entries.
    pub skipped: usize,
}

/// Two names can give one slug, so a name with anything unusual in it adds its own digest.
fn registry_slug(name: &str) -> String {
    let (namespace, own) = name.split_once('/').unwrap_or_default();
    let readable = format!("{}.{}", namespace.to_lowercase(), slug(own));
    if slug(own) == own {
        readable
    } else {
        format!("{readable}-{}", hex(&sha256(own.as_bytes())[..3]))
    }
}

pub(super) fn is_registry_name(name: &str) -> bool {
    let is_plain = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    name.len() <= 200
        && name.split_once('/').is_some_and(|(namespace, own)| is_plain(namespace) && is_plain(own))
}

/// A URL with a {variable} in it is each user's own.
fn remote(server: &Value, transport: &str) -> Option<Url> {
    let remotes = server["remotes"].as_array()?.iter().filter(|remote| remote["type"] == transport);
    remotes
        .filter_map(|remote| remote["url"].as_str())
        .filter(|url| !url.contains('{'))
        .find_map(|url| parse_url(url).ok())
}

impl ControlPlane {
    /// Goes on from where an earlier run stopped, unless `restarts`.
    pub async fn sync_catalog(
        &self,
        registry: &Url,
        restarts: bool,
        mut report: impl FnMut(SyncProgress),
    ) -> Result<SyncProgress> {
        let db = self.database.across_tenants();
        let saved = sqlx::query_scalar!(
            "select next_cursor from catalog_syncs where registry = $1",
            registry.as_str()
        );
        let mut cursor = saved.fetch_optional(db).await?.filter(|_| !restarts);
        let mut progress = SyncProgress { is_resumed: cursor.is_some(), ..SyncProgress::default() };
        let mut cursors = HashSet::new();
        loop {
            let page = self.registry_page(registry, cursor.as_deref()).await?;
            let entries = page["servers"].as_array().ok_or_else(|| {
                Error::Conflict("The registry's answer has no `servers`.".to_owned())
            })?;
            let outcomes: Vec<_> = stream::iter(entries)
                .map(|entry| self.sync_entry(entry, registry))
                .buffer_unordered(SCANS_AT_ONCE)
                .try_collect()
                .await?;
            progress.pages += 1;
            progress.servers += outcomes.iter().flatten().count();
            progress.scanned += outcomes.iter().filter(|outcome| **outcome == Some(true)).count();
            progress.skipped += outcomes.iter().filter(|outcome| outcome.is_none()).count();
            report(progress);
            cursor = page["metadata"]["nextCursor"]
                .as_str()
                .filter(|next| !next.is_empty() && cursors.insert(next.to_string()))
                .map(str::to_owned);
            let Some(next) = &cursor else { break };
            sqlx::query!("insert into catalog_syncs values ($1, $2) on conflict (registry) do update set next_cursor = $2", registry.as_str(), next)
                .execute(db)
                .await?;
        }
        sqlx::query!("delete from catalog_syncs where registry = $1", registry.as_str())
            .execute(db)
            .await?;
        Ok(progress)
    }

    async fn registry_page(&self, registry: &Url, cursor: Option<&str>) -> Result<Value> {
        let mut url = parse_url(&format!(
            "{}/v0.1/servers?version=latest&limit=100&include_deleted=true",
            registry.as_str().trim_end_matches('/')
        ))?;
        url.query_pairs_mut().extend_pairs(cursor.map(|cursor| ("cursor", cursor)));
        let getting = get_json(
            &self.settings.egress,
            url.as_str().parse().map_err(Error::internal)?,
            PAGE_BYTES,
        );
        let page = tokio::time::timeout(self.settings.limits.discovery.timeout, getting).await;
        let page = page.unwrap_or_else(|_| Err("it did not answer in time".to_owned()));
        page.map_err(|why| {
            Error::Conflict(format!(
                "The registry could not be read: {why}. Run this again to go on from here."
            ))
        })
    }

    /// Whether its tools were listed; `None` if it was skipped.
    async fn sync_entry(&self, entry: &Value, registry: &Url) -> Result<Option<bool>> {
        let server = &entry["server"];
        let official = &entry["_meta"][OFFICIAL_META];
        let Some(name) = server["name"]
            .as_str()
            .filter(|name| is_registry_name(name) && official["isLatest"] != false)
        else {
            return Ok(None);
        };
        let slug = registry_slug(name);
        if official["status"] == "deleted" {
            // Its publisher can bring it back, unless the operator has removed it.
            sqlx::query!("delete from catalog_servers where slug = $1 and source = 'registry' and not is_removed", slug)
                .execute(self.database.across_tenants())
                .await?;
            return Ok(None);
        }
        let deprecated = (official["status"] == "deprecated")
            .then(|| shown(official["statusMessage"].as_str().unwrap_or_default(), 400));
        let url = remote(server, "streamable-http");
        let sse_url = remote(server, "sse").filter(|_| url.is_none());
        let survey = match url.clone() {
            Some(url) => Some(
                self.survey(
                    toolgate_workload::Owner::Nobody,
                    &Endpoint { url, headers: Default::default() },
                )
                .await?,
            ),
            None => None,
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let first = &server["packages"][0];
        let package = text(&first["registryType"]).zip(text(&first["identifier"]));
        let package = package.map(|(registry, name)| Package {
            registry,
            name,
            version: text(&first["version"]),
        });
        let auth = survey.as_ref().map_or(
            if package.is_some() { AuthPosture::Local } else { AuthPosture::Unknown },
            |survey| survey.auth,
        );
        if let Some(url) = &url
            && auth == AuthPosture::Unknown
            && let Ok(known) = self.record(&slug).await
            && known.summary.remote_url.as_deref() == Some(url.as_str())
            && !known.summary.sse_only
        {
            // It may only be down for the moment, so what was known of it stays.
            if known.summary.deprecated != deprecated {
                self.store_record(
                    &RecordSummary { deprecated, ..known.summary },
                    known.tools,
                    "",
                    None,
                )
                .await?;
            }
            return Ok(Some(false));
        }
        let found = survey.and_then(|survey| survey.discovery.ok());
        let tools = match found.as_ref().map(|found| found.tools.clone()) {
            Some(definitions) => {
                Some(self.compute_for_operator(move || Tool::rate_all(&definitions)).await?)
            }
            None => None,
        };
        let observed = Observed {
            url: url.as_ref().or(sse_url.as_ref()),
            has_answered: url.is_some() && auth != AuthPosture::Unknown,
            registry_name: Some(name),
            repository: server["repository"]["url"].as_str(),
            server_info: found.as_ref().map(|found| &found.server_info),
            capabilities: found.as_ref().map(|found| &found.capabilities),
            protocol_versions: found.as_ref().map_or(&[], |found| &found.protocol_versions),
        };
        let title = text(&server["title"]).unwrap_or_else(|| name.to_owned());
        let listing = Listing {
            slug,
            title,
            description: text(&server["description"]),
            repository: text(&server["repository"]["url"]),
            attribution: Some(format!(
                "The registry at {}",
                registry.host_str().unwrap_or_default()
            )),
            package,
            ..Listing::default()
        };
        let summary = listing.summary(RecordSource::Registry, &observed, auth, tools.as_deref());
        let summary = RecordSummary { deprecated, sse_only: sse_url.is_some(), ..summary };
        self.store_record(&summary, tools.unwrap_or_default(), "", None)
            .await
            .map(|()| Some(found.is_some()))
    }
}
