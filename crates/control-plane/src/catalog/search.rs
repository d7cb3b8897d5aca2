//! Reading the catalog, which anyone may do.

use std::net::IpAddr;

use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_risk::{Tool, policy_for};
use utoipa::IntoParams;

use super::record::{Record, RecordSummary};
use crate::throttle::network;
use crate::{ControlPlane, Error, Page, PageRequest, Result};

/// A shorter word is too near to too many others.
const FUZZY_CHARS: std::ops::RangeInclusive<usize> = 4..=30;
const STEM_CHARS: usize = 7;
const QUERY_WORDS: usize = 8;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CatalogQuery {
    /// Words to look for in names, descriptions and tool names. A server's name may have a typo.
    pub q: Option<String>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Each word, and each with one letter left out. Two words share a term if they differ by a letter
/// that is missing, added, wrong or swapped with the next, or if both are long and start alike.
pub(super) fn terms(text: &str) -> Vec<String> {
    let variants = |word: &str| {
        let cuts = word.char_indices().filter(|_| FUZZY_CHARS.contains(&word.chars().count()));
        cuts.map(|(at, c)| [&word[..at], &word[at + c.len_utf8()..]].concat())
            .chain([word.to_owned()])
            .chain(word.char_indices().nth(STEM_CHARS).map(|(at, _)| format!("{}*", &word[..at])))
            .collect::<Vec<_>>()
    };
    words(text).flat_map(variants).collect()
}

fn record(summary: &str, tools: &str) -> Result<Record> {
    let tools: Vec<Tool> = serde_json::from_str(tools)?;
    Ok(Record {
        summary: serde_json::from_str(summary)?,
        recommended_policy: policy_for(&tools),
        tools,
    })
}

/// The registry's record of whatever is at this URL, if there is one. Anyone can list any URL, so
/// one that is verified comes first.
pub(crate) async fn listing_of(db: &mut PgConnection, url: &str) -> Result<Option<RecordSummary>> {
    let rows = sqlx::query_scalar!(
        "select record from catalog_servers where remote_url = $1 and source = 'registry' and not is_removed limit 50",
        url
    );
    let records = rows
        .fetch_all(db)
        .await?
        .iter()
        .map(|record| serde_json::from_str(record))
        .collect::<Result<Vec<RecordSummary>, _>>()?;
    Ok(records.into_iter().max_by_key(|record| record.profile.identity.verified))
}

impl ControlPlane {
    pub async fn throttle_catalog(&self, client: IpAddr) -> Result<()> {
        self.throttle(
            &format!("catalog {}", network(client)),
            60,
            self.settings.limits.catalog_requests,
        )
        .await
    }

    /// Best match first; with no query, the best known first.
    pub async fn search_catalog(
        &self,
        query: &CatalogQuery,
        page: &PageRequest,
    ) -> Result<Page<RecordSummary>> {
        let text = query.q.as_deref().unwrap_or_default().to_lowercase();
        let start = i64::from(page.cursor::<u32>()?.unwrap_or(0));
        let wanted: Vec<String> = words(&text).take(QUERY_WORDS).map(str::to_owned).collect();
        if wanted.is_empty() && !text.trim().is_empty() {
            return Ok(Page { items: Vec::new(), next_cursor: None });
        }
        let rows = sqlx::query_scalar!(
            "select record from catalog_servers, lateral (
                 select min(score) as worst, sum(score) as total from unnest($1::text[], $2::text[]) as wanted (word, variants), lateral (
                     select case when word = any(terms) and strpos(names, word) > 0 then 8 when strpos(names, word) > 0 then 6
                         when terms && string_to_array(variants, ' ') then 3 when strpos(search_text, word) > 0 then 2 else 0 end
                 ) as scored (score)
             ) as found
             where not is_removed and coalesce(worst > 0, true) order by total desc, rank, slug offset $3 limit $4",
            &wanted,
            &Vec::from_iter(wanted.iter().map(|word| terms(word).join(" "))),
            start,
            page.rows()?,
        )
        .fetch_all(self.database.across_tenants())
        .await?;
        let end = start + page.rows()? - 1;
        page.page(rows.iter().map(|record| Ok(serde_json::from_str(record)?)), |_| end)
    }

    pub async fn record(&self, slug: &str) -> Result<Record> {
        let row = sqlx::query!(
            "select record, tools from catalog_servers where slug = $1 and not is_removed",
            slug.replace('\0', "")
        );
        let row = row
            .fetch_optional(self.database.across_tenants())
            .await?
            .ok_or(Error::NotFound("server in the catalog"))?;
        record(&row.record, &row.tools)
    }

    /// A few whole records, in order of slug; none once there are no more.
    pub async fn records_after(&self, slug: &str) -> Result<Vec<Record>> {
        let rows = sqlx::query!(
            "select record, tools from catalog_servers where slug > $1 and not is_removed order by slug limit 20",
            slug
        );
        rows.fetch_all(self.database.across_tenants())
            .await?
            .iter()
            .map(|row| record(&row.record, &row.tools))
            .collect()
    }

    /// Changes whenever any record does.
    pub async fn catalog_version(&self) -> Result<String> {
        let query = sqlx::query_scalar!(
            r#"select concat(count(*), '-', sum(extract(epoch from updated_at))) as "version!" from catalog_servers"#
        );
        Ok(query.fetch_one(self.database.across_tenants()).await?)
    }
}
