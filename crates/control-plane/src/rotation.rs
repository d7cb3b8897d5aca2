//! Moving everything that is sealed to the newest keys, while the service runs.

use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, PgConnection};
use toolgate_core::seal::Keyring;

use crate::{ControlPlane, Result, Settings};

const ROWS_AT_ONCE: usize = 500;

struct Column {
    table: &'static str,
    name: &'static str,
    /// What its values are sealed to, in SQL.
    context: &'static str,
}

const fn column(table: &'static str, name: &'static str, context: &'static str) -> Column {
    Column { table, name, context }
}

const UNDER_STORAGE_KEYS: [Column; 13] = [
    column("own_providers", "sealed_secret", "'provider', uuid_send(org_id), textsend(issuer)"),
    column("log_streams", "sealed_target", "'stream', uuid_send(id)"),
    column("checks", "sealed_entry", "'check', uuid_send(id)"),
    column(
        "servers",
        "sealed_headers",
        "'headers', uuid_send(org_id), uuid_send(id), textsend(substring(url from '^[a-z]+://[^/]+'))",
    ),
    column("servers", "sealed_url", "'url', uuid_send(id), textsend(url)"),
    column("connections", "sealed_tokens", "'tokens', uuid_send(id)"),
    column("retired_tokens", "sealed_tokens", "'tokens', uuid_send(connection_id)"),
    column(
        "upstream_clients",
        "sealed_client",
        "textsend('client ' || issuer), uuid_send(server_id)",
    ),
    column("upstream_sign_ins", "sealed_attempt", "'attempt', uuid_send(user_id)"),
    column("channels", "sealed_target", "'channel', uuid_send(id)"),
    column("mails", "sealed_body", "'mail', uuid_send(id)"),
    column("approvals", "sealed_arguments", "'approval', uuid_send(id)"),
    column("calls", "sealed_values", "'values', uuid_send(id)"),
];
/// The witness comes first, so that no new log is sealed with the old key behind the rotation.
const UNDER_AUDIT_KEYS: [Column; 2] = [
    column("audit_witness", "seal", "'witness'"),
    column(
        "log_heads",
        "seal",
        "textsend(format('head %s %s %s %s', org_id, log, seq, encode(hash, 'hex')))",
    ),
];

/// Of one table's sealed values.
pub struct Resealed {
    pub table: &'static str,
    pub moved: u64,
    /// No configured key opens these, so they are left as they are.
    pub unreadable: u64,
}

/// A row's place, its value and that value's context.
type Row = (String, Vec<u8>, Vec<Vec<u8>>);

fn columns(settings: &Settings) -> impl Iterator<Item = (&'static Column, &Keyring)> {
    UNDER_STORAGE_KEYS
        .iter()
        .map(|column| (column, &settings.storage_keys))
        .chain(UNDER_AUDIT_KEYS.iter().map(|column| (column, &settings.audit_keys)))
}

fn open(keys: &Keyring, (_, sealed, context): &Row) -> Option<Vec<u8>> {
    keys.open(&Vec::from_iter(context.iter().map(Vec::as_slice)), sealed).ok()
}

impl Column {
    fn select(&self, rest: &str) -> AssertSqlSafe<String> {
        let Self { table, name, context } = self;
        AssertSqlSafe(format!(
            "select ctid::text, {name}, array[{context}]::bytea[] from {table} where {name} is not null {rest}"
        ))
    }
}

/// What the keys make of a sample of each key version in each table. The call log is too large to look through.
#[derive(Default)]
pub(crate) struct Sample {
    pub opens_any: bool,
    /// The tables where they fail.
    pub unreadable: Vec<&'static str>,
}

async fn sample(
    db: &mut PgConnection,
    columns: impl Iterator<Item = (&'static Column, &Keyring)>,
) -> sqlx::Result<Sample> {
    let mut found = Sample::default();
    for (column @ Column { table, name, .. }, keys) in columns {
        if *table == "calls" || found.unreadable.contains(table) {
            continue;
        }
        let sample = column.select(&format!(
            "and ctid in (select distinct on (substr({name}, 1, 2)) ctid from {table})"
        ));
        let rows: Vec<Row> = sqlx::query_as(sample).fetch_all(&mut *db).await?;
        let opened = rows.iter().filter_map(|row| open(keys, row)).count();
        found.opens_any |= opened > 0;
        found.unreadable.extend((opened < rows.len()).then_some(*table));
    }
    Ok(found)
}

impl ControlPlane {
    /// Gives how many rows it met. One that changed meanwhile is left for the next pass.
    async fn reseal(&self, column: &Column, keys: &Keyring, tally: &mut Resealed) -> Result<u64> {
        let pool = self.database.across_tenants();
        let Column { table, name, .. } = column;
        let mut met = 0;
        let stale =
            sqlx::query_as::<_, Row>(column.select(&format!("and substr({name}, 1, 2) <> $1")))
                .bind(keys.current_version());
        let mut batches = stale.fetch(pool).try_chunks(ROWS_AT_ONCE);
        tally.unreadable = 0;
        while let Some(rows) = batches.next().await {
            let mut db = pool.acquire().await?;
            for row in rows.map_err(|failure| failure.1)? {
                met += 1;
                let Some(plain) = open(keys, &row) else {
                    tally.unreadable += 1;
                    continue;
                };
                let update = sqlx::query(AssertSqlSafe(format!(
                    "update {table} set {name} = $3 where ctid = $1::tid and {name} = $2"
                )));
                let sealed = keys.seal(&Vec::from_iter(row.2.iter().map(Vec::as_slice)), &plain);
                tally.moved += update
                    .bind(&row.0)
                    .bind(&row.1)
                    .bind(sealed)
                    .execute(&mut *db)
                    .await?
                    .rows_affected();
            }
        }
        Ok(met)
    }

    /// Safe to interrupt, and to run again.
    pub async fn rotate_keys(&self) -> Result<Vec<Resealed>> {
        let mut all: Vec<Resealed> = Vec::new();
        for (column, keys) in columns(&self.settings) {
            let mut tally = Resealed { table: column.table, moved: 0, unreadable: 0 };
            while self.reseal(column, keys, &mut tally).await? > tally.unreadable {}
            if let Some(earlier) = all.pop_if(|earlier| earlier.table == tally.table) {
                tally.moved += earlier.moved;
                tally.unreadable += earlier.unreadable;
            }
            all.push(tally);
        }
        // Publishing seals them afresh for gateways.
        let queueing = sqlx::query_scalar!(
            "with queued as (
                 insert into outbox (org_id, kind, subject_id, is_urgent)
                 select org_id, 'server', id, false from servers union all select org_id, 'connection', id, false from connections
                 union all select org_id, 'organization', org_id, false from checks returning org_id
             )
             select distinct org_id from queued"
        );
        for org in queueing.fetch_all(self.database.across_tenants()).await? {
            self.publish_pending(org.into()).await?;
        }
        Ok(all)
    }

    pub async fn tables_with_unreadable_secrets(&self) -> Result<Vec<&'static str>> {
        let mut db = self.database.across_tenants().acquire().await?;
        Ok(sample(&mut db, columns(&self.settings)).await?.unreadable)
    }

    pub(crate) async fn try_storage_keys(&self, db: &mut PgConnection) -> sqlx::Result<Sample> {
        sample(db, UNDER_STORAGE_KEYS.iter().map(|column| (column, &self.settings.storage_keys)))
            .await
    }
}
