//! Writing records. Only the operator's commands and the jobs do.

use std::cmp::Reverse;

use toolgate_core::ids::ServerId;
use toolgate_core::text::printable;
use toolgate_risk::Tool;

use super::record::{RecordSource, RecordSummary, slug};
use super::search::terms;
use crate::servers::load_server;
use crate::{ControlPlane, Error, Result};

/// Seeds rank by their place in their file, below this.
const UNRANKED: i32 = 1000;

impl ControlPlane {
    /// The digest that a record was stored with.
    pub(super) async fn stored_digest(&self, slug: &str) -> Result<Option<(String, RecordSource)>> {
        let row = sqlx::query!("select digest, source from catalog_servers where slug = $1", slug);
        row.fetch_optional(self.database.across_tenants())
            .await?
            .map(|row| Ok((row.digest, row.source.parse()?)))
            .transpose()
    }

    pub(super) async fn store_record(
        &self,
        summary: &RecordSummary,
        mut tools: Vec<Tool>,
        digest: &str,
        rank: Option<i32>,
    ) -> Result<()> {
        tools.sort_by_key(|tool| {
            Reverse((tool.rating.is_poisoned(), tool.rating.category, tool.rating.blast_radius))
        });
        let names = format!("{} {}", summary.name, summary.slug).to_lowercase();
        let about = summary
            .description
            .iter()
            .chain(summary.package.iter().map(|package| &package.name))
            .chain(&summary.registry_name);
        let searched = about
            .chain(tools.iter().map(|tool| &tool.name))
            .map(|text| printable(text, 400))
            .collect::<Vec<_>>()
            .join(" ");
        let is_chosen = matches!(summary.source, RecordSource::Published | RecordSource::Import);
        sqlx::query!(
            "insert into catalog_servers (slug, digest, source, remote_url, rank, names, terms, search_text, record, tools)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             on conflict (slug) do update set digest = $2, source = $3, remote_url = $4, rank = least($5, catalog_servers.rank),
                 names = $6, terms = $7, search_text = $8, record = $9, tools = $10, updated_at = now(),
                 is_removed = catalog_servers.is_removed and not $11",
            summary.slug,
            digest,
            summary.source.as_str(),
            summary.remote_url,
            rank.unwrap_or(UNRANKED + i32::from(tools.is_empty())),
            names,
            &terms(&names),
            searched.to_lowercase(),
            serde_json::to_string(summary)?,
            serde_json::to_string(&tools)?,
            is_chosen,
        )
        .execute(self.database.across_tenants())
        .await?;
        Ok(())
    }

    /// Copies a tenant's server into the catalog, without its headers or its URL's query. Gives its slug.
    pub async fn publish_server(&self, id: ServerId, chosen_slug: Option<&str>) -> Result<String> {
        let server = load_server(&mut *self.database.across_tenants().acquire().await?, id).await?;
        let slug = slug(chosen_slug.unwrap_or(&server.summary.name));
        match self.stored_digest(&slug).await? {
            _ if slug.is_empty() => {
                return Err(Error::invalid("slug", "A slug needs a letter or a digit."));
            }
            Some((_, source)) if source != RecordSource::Published && chosen_slug.is_none() => {
                return Err(Error::Conflict(format!(
                    "The catalog already has `{slug}`. Choose a slug, or name that one to replace it."
                )));
            }
            _ => {}
        }
        let summary = RecordSummary {
            slug: slug.clone(),
            name: server.summary.name,
            description: None,
            source: RecordSource::Published,
            registry_name: None,
            repository: None,
            attribution: None,
            remote_url: server.summary.url.split('?').next().map(str::to_owned),
            package: None,
            grade: server.summary.grade,
            tool_count: server.tools.len(),
            profile: server.profile,
            updated_at: toolgate_core::clock::now(),
        };
        self.store_record(
            &summary,
            server.tools.into_iter().map(|tool| tool.tool).collect(),
            "",
            Some(0),
        )
        .await?;
        Ok(slug)
    }

    pub async fn remove_record(&self, slug: &str) -> Result<()> {
        let removing = sqlx::query!(
            "update catalog_servers set is_removed = true, digest = '', updated_at = now() where slug = $1 and not is_removed",
            slug
        );
        match removing.execute(self.database.across_tenants()).await?.rows_affected() {
            0 => Err(Error::NotFound("server in the catalog")),
            _ => Ok(()),
        }
    }
}
