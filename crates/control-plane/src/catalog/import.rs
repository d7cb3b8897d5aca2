//! Records from files: the operator's, and the seed that ships with Toolgate.

use serde::Deserialize;
use serde_json::Value;
use toolgate_client::AuthPosture;
use toolgate_core::token::fingerprint;
use toolgate_mcp::saved::tools_in;
use toolgate_risk::Tool;
use toolgate_risk::model::rater_digest;

use super::profile::Observed;
use super::record::{Listing, RecordSource, slug};
use super::store::public_url;
use crate::jobs::Next;
use crate::servers::parse_url;
use crate::{ControlPlane, Error, Result};

/// Made by `scripts/seed-catalog`.
const SEED: &str = include_str!("../../seed/servers.jsonl");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    Written,
    /// It was there already, from the same input and the same release.
    Unchanged,
}

/// A saved scan, an exported record or a line with a `slug` and `tools`.
#[derive(Debug)]
pub struct Importing {
    pub entry: Value,
    /// For one that has no name of its own.
    pub default_name: Option<String>,
}

impl Importing {
    /// For one that gives no slug, the one that it gets from its title or its file.
    pub fn implied_slug(&self) -> Option<String> {
        let of = |key: &str| self.entry[key].as_str().map(slug).filter(|slug| !slug.is_empty());
        let of_file = || self.default_name.as_deref().map(slug).filter(|slug| !slug.is_empty());
        of("title").or_else(|| of("name")).or_else(of_file).filter(|_| of("slug").is_none())
    }
}

#[derive(Deserialize)]
struct Seeded {
    tools: Vec<Tool>,
}

/// A line of the seed starts with its slug, and ends with its tools.
fn slug_of(line: &str) -> Option<&str> {
    line.split('"').nth(3)
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::invalid("", why.to_string())
}

impl ControlPlane {
    pub async fn import_record(&self, importing: Importing) -> Result<Stored> {
        let (implied, entry) = (importing.implied_slug(), importing.entry);
        let mut listing = if entry.is_object() {
            Listing::deserialize(&entry).map_err(invalid)?
        } else {
            Listing::default()
        };
        let has_own_slug = implied.is_none();
        listing.slug = implied.unwrap_or_else(|| slug(&listing.slug));
        if listing.slug.is_empty() {
            return Err(invalid("it has no `slug` or `title`"));
        }
        if let (Some(source), Some(license)) = (entry["source"].as_str(), entry["license"].as_str())
        {
            listing.attribution = Some(format!("{source} ({license})"));
        }
        let digest = digest(&entry.to_string());
        match self.stored_digest(&listing.slug).await? {
            Some((stored, _)) if stored == digest => return Ok(Stored::Unchanged),
            Some((_, RecordSource::Published | RecordSource::Registry)) if !has_own_slug => {
                return Err(invalid(format!(
                    "the catalog already has `{}`; give it a `slug` of its own, or that one to replace it",
                    listing.slug
                )));
            }
            _ => {}
        }
        let definitions = tools_in(vec![entry.clone()]).map_err(invalid)?;
        if definitions.len() > self.settings.limits.discovery.max_tools {
            return Err(invalid(format!(
                "it is over the limit of {} tools",
                self.settings.limits.discovery.max_tools
            )));
        }
        let mut tools = self.compute_for_operator(move || Tool::rate_all(&definitions)).await?;
        // A rating that was made with the whole definition at hand can't be bettered without it.
        for (tool, given) in tools.iter_mut().zip(entry["tools"].as_array().into_iter().flatten()) {
            if let Some(given) =
                Tool::deserialize(given).ok().filter(|given| given.name == tool.name)
                && (tool.description.is_empty() || given.is_poisoned_elsewhere())
            {
                tool.rating = given.rating;
            }
        }
        self.store_entry(listing, &entry, tools, RecordSource::Import, &digest, None)
            .await
            .map(|()| Stored::Written)
    }

    async fn store_entry(
        &self,
        listing: Listing,
        entry: &Value,
        tools: Vec<Tool>,
        source: RecordSource,
        digest: &str,
        rank: Option<i32>,
    ) -> Result<()> {
        let url = entry["remote_url"].as_str().map(parse_url).transpose()?.and_then(public_url);
        let versions = Vec::<String>::deserialize(&entry["protocol_versions"]).unwrap_or_default();
        // A file's word isn't evidence, so nothing from one is ever verified.
        let observed = Observed {
            url: url.as_ref(),
            server_info: entry.get("server_info"),
            capabilities: entry.get("server_capabilities"),
            protocol_versions: &versions,
            ..Observed::default()
        };
        let auth = AuthPosture::deserialize(&entry["auth"]).unwrap_or(AuthPosture::Unknown);
        self.store_record(
            &listing.summary(source, &observed, auth, Some(&tools)),
            tools,
            digest,
            rank,
        )
        .await
    }

    /// Never replaces a record that came from elsewhere.
    pub(crate) async fn seed_catalog(&self) -> Result<Next> {
        let stored = sqlx::query!(
            "select slug, digest, source from catalog_servers where slug = any($1)",
            &Vec::from_iter(SEED.lines().filter_map(slug_of).map(str::to_owned))
        );
        let stored = stored.fetch_all(self.database.across_tenants()).await?;
        let seed_digest = digest(SEED);
        for (line, rank) in SEED.lines().zip(1..) {
            let known = stored.iter().find(|row| Some(&*row.slug) == slug_of(line));
            if known.is_none_or(|row| {
                row.source == RecordSource::Seed.as_str() && row.digest != seed_digest
            }) {
                let Seeded { tools } = serde_json::from_str(line)?;
                let entry: Value = serde_json::from_str(&format!(
                    "{}}}",
                    line.split(r#","tools":["#).next().unwrap_or_default()
                ))?;
                self.store_entry(
                    Listing::deserialize(&entry)?,
                    &entry,
                    tools,
                    RecordSource::Seed,
                    &seed_digest,
                    Some(rank),
                )
                .await?;
            }
        }
        self.rate_old_records().await
    }
}

/// A new release may rate the same input differently.
fn digest(input: &str) -> String {
    fingerprint(format!("{} {} {input}", env!("CARGO_PKG_VERSION"), rater_digest()).as_bytes())
}

#[cfg(test)]
#[test]
fn the_seed_is_rated_by_todays_rater() {
    let mark = format!(r#""rater":"{}""#, rater_digest());
    assert!(SEED.lines().all(|line| line.contains(&mark)), "run scripts/seed-catalog");
}
