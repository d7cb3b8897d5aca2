//! Writing records. Only the operator's commands and the jobs do.

use std::cmp::Reverse;

use toolgate_core::ids::ServerId;
use toolgate_core::masking::has_path_key;
use toolgate_risk::model::rater_digest;
use toolgate_risk::{Source, Summary, Tool};

use url::Url;

use super::index;
use super::record::{RecordSource, RecordSummary, slug, today};
use crate::jobs::Next;
use crate::{ControlPlane, Error, Result};

/// Seeds rank by their place in their file, below this.
pub(super) const UNRANKED: i32 = 1000;

/// Only tools whose descriptions were kept can be rated again, and an admin's corrections stay.
fn rated_again(tools: Vec<Tool>) -> Vec<Tool> {
    let definitions: Option<Vec<_>> = tools.iter().map(Tool::definition).collect();
    let Some(definitions) = definitions else { return tools };
    let newer = |(old, new): (Tool, Tool)| {
        let is_corrected =
            old.rating.evidence.iter().any(|evidence| evidence.source == Source::Override);
        let lost_description = old.description.is_empty()
            && old.rating.evidence.iter().any(|evidence| evidence.source == Source::Description);
        if is_corrected || lost_description || old.is_poisoned_elsewhere() { old } else { new }
    };
    tools.into_iter().zip(Tool::rate_all(&definitions)).map(newer).collect()
}

/// An admin's reason for a correction is their organization's own.
fn without_reasons(mut tool: Tool) -> Tool {
    let of_category = tool.rating.evidence.iter_mut().map(|own| (own.source, &mut own.quote));
    let of_traits = tool.rating.trait_evidence.iter_mut().map(|own| (own.source, &mut own.quote));
    of_category
        .chain(of_traits)
        .filter(|(source, _)| *source == Source::Override)
        .for_each(|(_, quote)| quote.clear());
    tool
}

/// Without its query, and `None` where its path may hold a key.
pub(super) fn public_url(mut url: Url) -> Option<Url> {
    url.set_query(None);
    Some(url).filter(|url| !has_path_key(url))
}

impl ControlPlane {
    /// Brings a few of the records that an earlier release stored up to date.
    pub(super) async fn rate_old_records(&self) -> Result<Next> {
        let rows = sqlx::query!(
            "select record, tools, digest, rank from catalog_servers where (rater < $1 or rater > $1) and not is_removed limit 100",
            rater_digest(),
        );
        let rows = rows.fetch_all(self.database.across_tenants()).await?;
        for row in &rows {
            let (mut record, tools): (RecordSummary, Vec<Tool>) =
                (serde_json::from_str(&row.record)?, serde_json::from_str(&row.tools)?);
            let tools = self.compute_for_operator(move || rated_again(tools)).await?;
            let summary = Summary::of(&tools);
            record.grade = summary.grade;
            record.profile.findings = summary.findings;
            record.profile.capabilities.tools_by_category = summary.tools_by_category;
            self.store_record(
                &record,
                tools,
                &row.digest,
                Some(row.rank).filter(|rank| *rank < UNRANKED),
            )
            .await?;
        }
        Ok(if rows.is_empty() { Next::Later } else { Next::Now })
    }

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
        let doubts =
            [!summary.profile.identity.verified, tools.is_empty(), summary.deprecated.is_some()];
        let is_chosen = matches!(summary.source, RecordSource::Published | RecordSource::Import);
        sqlx::query!(
            "insert into catalog_servers (slug, digest, source, remote_url, rank, search, rater, record, tools)
             values ($1, $2, $3, $4, $5, $6::text::tsvector, $7, $8, $9)
             on conflict (slug) do update set digest = $2, source = $3, remote_url = $4,
                 rank = case when catalog_servers.rank < $11 and $3 <> 'seed' then least($5, catalog_servers.rank) else $5 end,
                 search = excluded.search, rater = $7, record = $8, tools = $9, updated_at = now(),
                 is_removed = catalog_servers.is_removed and not $10",
            summary.slug,
            digest,
            summary.source.as_str(),
            summary.remote_url,
            rank.unwrap_or(UNRANKED + doubts.map(i32::from).iter().sum::<i32>()),
            index::document(summary, &tools),
            rater_digest(),
            serde_json::to_string(summary)?,
            serde_json::to_string(&tools)?,
            is_chosen,
            UNRANKED,
        )
        .execute(self.database.across_tenants())
        .await?;
        Ok(())
    }

    /// Copies a tenant's server into the catalog, without its credentials. Gives its slug.
    pub async fn publish_server(&self, id: ServerId, chosen_slug: Option<&str>) -> Result<String> {
        let server =
            self.load_server(&mut *self.database.across_tenants().acquire().await?, id).await?;
        let slug = slug(chosen_slug.unwrap_or(&server.summary.name));
        match self.stored_digest(&slug).await? {
            _ if slug.is_empty() => {
                return Err(Error::invalid("slug", "A slug needs a letter or a digit."));
            }
            Some((digest, _)) if digest != id.to_string() && chosen_slug.is_none() => {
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
            attribution: Some("A scan by this service".to_owned()),
            observed_on: Some(today()),
            deprecated: None,
            sse_only: false,
            remote_url: server.summary.url.parse().ok().and_then(public_url).map(String::from),
            package: None,
            grade: server.summary.grade,
            tool_count: server.tools.len(),
            profile: server.profile,
            updated_at: toolgate_core::clock::now(),
        };
        self.store_record(
            &summary,
            server.tools.into_iter().map(|tool| without_reasons(tool.tool)).collect(),
            &id.to_string(),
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
