//! Adding, editing and removing a stream, and how far behind each is.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, LogStreamId};
use toolgate_egress::SendError;
use toolgate_ledger::header_lines;
use url::Url;
use utoipa::ToSchema;
use uuid::Uuid;

use super::StreamFormat;
use super::send::Collector;
use crate::change::Deed;
use crate::connections::is_secure;
use crate::quota::Quota;
use crate::servers::{Credential, parse_headers, parse_url};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, input};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLogStream {
    pub name: String,
    /// Stored encrypted, and only its host is shown again. With no path, it gets its format's usual one.
    pub url: String,
    pub format: StreamFormat,
    /// Such as `Authorization`. Stored encrypted, and never shown again.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub headers: Option<BTreeMap<String, SecretString>>,
}

/// What is left out stays as it is, and so does the stream's place in the log.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LogStreamEdit {
    pub name: Option<String>,
    /// Moving to another origin discards the stored headers.
    pub url: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub headers: Option<BTreeMap<String, SecretString>>,
    /// With no header named, it goes where the stored one is.
    #[serde(skip)]
    pub credential: Option<Credential>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct LogStream {
    pub id: LogStreamId,
    pub name: String,
    pub format: StreamFormat,
    pub host: String,
    /// How many events the collector is yet to take, and the time of the oldest.
    pub behind: i64,
    pub behind_since: Option<DateTime>,
    pub delivered_at: Option<DateTime>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub created_by: String,
}

async fn streams(
    db: &mut PgConnection,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<LogStream>> {
    let listing = sqlx::query!(
        r#"select id, name, format, label, delivered_at, error, created_by,
                  coalesce((select max(last_seq) - calls_seq from stream_batches where last_seq > calls_seq), 0)
                      + (select seq - activity_seq from log_heads where log = 'activity') as "behind!",
                  least((select first_at from stream_batches where last_seq > calls_seq order by last_seq limit 1),
                        (select at from activity where seq > activity_seq order by seq limit 1)) as behind_since
           from log_streams where id between $1 and $2 order by id desc limit $3"#,
        from,
        to,
        rows,
    );
    let all = listing.fetch_all(db).await?.into_iter().map(|row| {
        Ok(LogStream {
            id: row.id.into(),
            name: row.name,
            format: row.format.parse()?,
            host: row.label,
            behind: row.behind,
            behind_since: row.behind_since,
            delivered_at: row.delivered_at,
            error: row.error,
            created_by: row.created_by,
        })
    });
    all.collect()
}

async fn load_stream(db: &mut PgConnection, id: LogStreamId) -> Result<LogStream> {
    streams(db, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("log stream"))
}

impl ControlPlane {
    /// A collector may be down when it is added, so only an address that could never be dialled is refused.
    async fn collector_url(&self, text: &str, format: StreamFormat) -> Result<Url> {
        let mut url = parse_url(text)?;
        if !is_secure(&url) {
            return Err(Error::invalid(
                "url",
                "`url` must be https, since the log names people and what they did.",
            ));
        } else if let Err(SendError::Blocked(why)) = self.settings.egress.vet(&url).await {
            return Err(Error::invalid("url", format!("`url` can't be used: {why}.")));
        } else if url.path() == "/" {
            url.set_path(format.usual_path());
        }
        Ok(url)
    }

    fn seal_collector(&self, id: LogStreamId, collector: &Collector) -> Result<Vec<u8>> {
        Ok(self
            .settings
            .storage_keys
            .seal(&[b"stream", id.0.as_bytes()], &serde_json::to_vec(collector)?))
    }

    /// It gets what happens from now on, beginning with its own making.
    pub async fn create_stream(&self, actor: &Actor, new: NewLogStream) -> Result<LogStream> {
        actor.require(Action::ManageStreams)?;
        let name = input::name("name", &new.name)?;
        let collector = Collector {
            url: self.collector_url(&new.url, new.format).await?,
            headers: header_lines::write(&parse_headers(&new.headers.unwrap_or_default())?),
        };
        let id: LogStreamId = ids::generate();
        let mut change = self.change(actor, Action::ManageStreams).await?;
        sqlx::query!(
            "insert into log_streams (id, org_id, name, format, label, sealed_target, created_by, calls_seq, activity_seq)
             values ($1, $2, $3, $4, $5, $6, $7, (select seq from log_heads where log = 'calls'), (select seq from log_heads where log = 'activity'))",
            id.0,
            actor.org.0,
            name,
            new.format.as_str(),
            collector.url.authority(),
            self.seal_collector(id, &collector)?,
            actor.email,
        )
        .execute(change.db())
        .await?;
        Quota::LogStreams.check(change.db()).await?;
        let stream = load_stream(change.db(), id).await?;
        let deed = Deed::new(
            "log_stream.created",
            id.0,
            format!("Added the log stream {name}, to {}", stream.host),
        );
        Ok(change.commit(deed, stream).await?.value)
    }

    pub async fn edit_stream(
        &self,
        actor: &Actor,
        id: LogStreamId,
        edit: LogStreamEdit,
    ) -> Result<LogStream> {
        let loading =
            sqlx::query!("select format, sealed_target from log_streams where id = $1", id.0);
        let stored = loading
            .fetch_optional(&mut *self.authorize(actor, Action::ManageStreams).await?)
            .await?;
        let stored = stored.ok_or(Error::NotFound("log stream"))?;
        let mut collector = self.open_collector(id.0, &stored.sealed_target)?;
        let read = |lines: &[u8]| header_lines::read(lines).unwrap_or_default();
        let stored_headers = read(&collector.headers);
        if let Some(text) = &edit.url {
            let url = self.collector_url(text, stored.format.parse()?).await?;
            let headers =
                if url.origin() == collector.url.origin() { collector.headers } else { Vec::new() };
            collector = Collector { url, headers };
        }
        if let Some(headers) = &edit.headers {
            collector.headers = header_lines::write(&parse_headers(headers)?);
        } else if let Some(given) = edit.credential.clone() {
            let header = match (given.header, Vec::from_iter(stored_headers.keys()).as_slice()) {
                (None, [only]) => Some(only.to_string()),
                (None, [_, _, ..])
                    if given.credential.is_some()
                        && !stored_headers.contains_key("authorization") =>
                {
                    return Err(Error::invalid(
                        "header",
                        "The stream has several headers. Say which one the credential goes in.",
                    ));
                }
                (header, _) => header,
            };
            let given = Credential { header, ..given };
            collector.headers = header_lines::write(&given.applied_to(&read(&collector.headers))?);
        }
        let mut change = self.change(actor, Action::ManageStreams).await?;
        sqlx::query!(
            "update log_streams set name = coalesce($2, name), label = $3, sealed_target = $4 where id = $1",
            id.0,
            input::optional_name("name", &edit.name)?,
            collector.url.authority(),
            self.seal_collector(id, &collector)?,
        )
        .execute(change.db())
        .await?;
        let stream = load_stream(change.db(), id).await?;
        let parts = Deed::parts(&[
            ("name", edit.name.is_some()),
            ("URL", edit.url.is_some()),
            ("headers", edit.headers.is_some() || edit.credential.is_some()),
        ]);
        let deed = Deed::new(
            "log_stream.edited",
            id.0,
            format!("Edited the log stream {}, to {}{parts}", stream.name, stream.host),
        );
        Ok(change.commit(deed, stream).await?.value)
    }

    pub async fn stream(&self, actor: &Actor, id: LogStreamId) -> Result<LogStream> {
        load_stream(&mut *self.authorize(actor, Action::ManageStreams).await?, id).await
    }

    pub async fn list_streams(&self, actor: &Actor, page: &PageRequest) -> Result<Page<LogStream>> {
        let mut db = self.authorize(actor, Action::ManageStreams).await?;
        page.page(
            streams(&mut db, page.ids()?, page.rows()?).await?.into_iter().map(Ok),
            |stream| stream.id,
        )
    }

    pub async fn delete_stream(&self, actor: &Actor, id: LogStreamId) -> Result<()> {
        let mut change = self.change(actor, Action::ManageStreams).await?;
        let stream = load_stream(change.db(), id).await?;
        sqlx::query!(
            "with stream as (delete from log_streams where id = $1)
             delete from stream_batches where not exists (select from log_streams where id <> $1 and calls_seq < last_seq)",
            id.0
        )
        .execute(change.db())
        .await?;
        change
            .commit(
                Deed::new(
                    "log_stream.deleted",
                    id.0,
                    format!("Removed the log stream {}", stream.name),
                ),
                (),
            )
            .await
            .map(drop)
    }
}
