//! Restoring a backup in one transaction, so that a failure leaves the database as it was.

use std::io::BufRead;

use sqlx::migrate::Migrate;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use toolgate_core::ids::Shard;

use super::credentials::{self, Revived, Rotating, Tokens};
use super::restraints::Restraints;
use super::{BackupError, END_OF_ROWS, FORMAT, Manifest, Table, quoted};
use crate::change::Deed;
use crate::database::{connect, migrator};
use crate::rotation::Sample;
use crate::{Actor, ControlPlane};

const CHUNK_BYTES: usize = 1 << 20;
const DEADLOCK_DETECTED: &str = "40P01";

pub struct Restored {
    /// `None` for a database that was put back by other means.
    pub manifest: Option<Manifest>,
    /// What the backup has that may have been revoked since.
    pub revived: Vec<Revived>,
    /// The tables with secrets that no storage key opens.
    pub unreadable: Vec<&'static str>,
}

/// Runs a statement for each of the owner's tables. `%s` is the table.
async fn for_each_table(
    db: &mut PgConnection,
    condition: &str,
    statement: &str,
) -> sqlx::Result<()> {
    let block = format!(
        "do $$ declare tbl text; begin
             for tbl in select oid::regclass::text from pg_class
                 where relnamespace = 'public'::regnamespace and relkind in ('r', 'p') and not relispartition and relowner = current_user::regrole and {condition}
             loop execute format('{statement}', tbl); end loop;
         end $$"
    );
    sqlx::raw_sql(AssertSqlSafe(block)).execute(db).await.map(drop)
}

/// A control plane that is running takes its locks in other orders, and Postgres may end either side.
async fn lock_everything(db: &mut PgConnection) -> sqlx::Result<()> {
    loop {
        let mut attempt = db.begin().await?;
        match for_each_table(&mut attempt, "true", "lock table %s").await {
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(DEADLOCK_DETECTED) =>
            {
                attempt.rollback().await?
            }
            outcome => return outcome.and(attempt.commit().await),
        }
    }
}

/// Row-level security hides every row from the owner too, until the transaction forces it again.
async fn force_row_security(db: &mut PgConnection, is_forced: bool) -> sqlx::Result<()> {
    let statement = format!(
        "alter table %s {} row level security",
        if is_forced { "force" } else { "no force" }
    );
    for_each_table(db, "relrowsecurity", &statement).await
}

async fn drop_everything(db: &mut PgConnection) -> sqlx::Result<()> {
    for_each_table(db, "true", "drop table if exists %s cascade").await?;
    let block = "do $$ declare routine text; begin
                     for routine in select oid::regprocedure::text from pg_proc where pronamespace = 'public'::regnamespace and proowner = current_user::regrole
                     loop execute format('drop routine if exists %s cascade', routine); end loop;
                 end $$";
    sqlx::raw_sql(block).execute(db).await.map(drop)
}

async fn load(
    db: &mut PgConnection,
    table: &Table,
    backup: &mut impl BufRead,
) -> Result<(), BackupError> {
    let name = quoted(&table.name);
    // A migration may have filled it.
    sqlx::raw_sql(AssertSqlSafe(format!("delete from {name}"))).execute(&mut *db).await?;
    let mut copy =
        db.copy_in_raw(&format!("copy {name} ({}) from stdin", table.column_list())).await?;
    let mut chunk = Vec::new();
    loop {
        let start = chunk.len();
        let is_last = backup.read_until(b'\n', &mut chunk)? == 0 || chunk[start..] == *END_OF_ROWS;
        if is_last || chunk.len() > CHUNK_BYTES {
            copy.send(&chunk[..if is_last { start } else { chunk.len() }]).await?;
            chunk.clear();
        }
        if is_last {
            break;
        }
    }
    table.check_count(copy.finish().await? as i64)?;
    let numbering = sqlx::query_scalar!(
        r#"select attname::text as "name!" from pg_attribute where attrelid = $1::text::regclass and attidentity <> ''"#,
        name
    );
    for column in numbering.fetch_all(&mut *db).await? {
        let statement = format!(
            "select setval(pg_get_serial_sequence($1, $2), max({})) from {name}",
            quoted(&column)
        );
        sqlx::query(AssertSqlSafe(statement)).bind(&name).bind(&column).execute(&mut *db).await?;
    }
    Ok(())
}

async fn load_all(
    db: &mut PgConnection,
    backup: &mut impl BufRead,
) -> Result<Manifest, BackupError> {
    let mut line = Vec::new();
    backup.read_until(b'\n', &mut line)?;
    let manifest = serde_json::from_slice::<Manifest>(&line)
        .ok()
        .filter(|manifest| manifest.format == FORMAT)
        .ok_or(BackupError::Foreign)?;
    if !migrator().version_exists(manifest.migration) {
        return Err(BackupError::TooNew);
    }
    drop_everything(db).await?;
    migrator().run_to(manifest.migration, &mut *db).await?;
    sqlx::query!("select from unnest($1::date[]) as day, add_call_partitions(day)", &manifest.days)
        .execute(&mut *db)
        .await?;
    force_row_security(db, false).await?;
    for table in &manifest.tables {
        load(db, table, backup).await?;
    }
    // Reading to the end has the file's checksum checked.
    std::io::copy(backup, &mut std::io::sink())?;
    force_row_security(db, true).await?;
    Ok(manifest)
}

pub struct Choices {
    /// Whether a database that is in use may be replaced.
    pub replaces: bool,
    pub tokens: Tokens,
    /// The key that sealed the backup's logs is lost for good.
    pub abandons_audit_key: bool,
}

impl ControlPlane {
    /// With no backup, it finishes a restore that was made by other means, such as a provider's snapshot.
    pub async fn restore(
        &self,
        owner_url: &str,
        backup: Option<&mut impl BufRead>,
        Choices { replaces, tokens, abandons_audit_key }: Choices,
    ) -> Result<Restored, BackupError> {
        let mut connection = connect(owner_url).await?;
        // A replica that starts takes this before any table, too. It ends with the connection.
        connection.lock().await.map_err(sqlx::Error::from)?;
        let mut db = connection.begin().await?;
        lock_everything(&mut db).await?;
        let mut manifest = None;
        let (mut still_good, mut carried, mut unreadable_before) = (Vec::new(), None, None);
        if let Some(backup) = backup {
            if sqlx::query_scalar!("select to_regclass('organizations') is not null")
                .fetch_one(&mut *db)
                .await?
                == Some(true)
            {
                migrator().run(&mut *db).await?;
                force_row_security(&mut db, false).await?;
                let count =
                    sqlx::query_scalar!(r#"select count(*) as "count!" from organizations"#)
                        .fetch_one(&mut *db)
                        .await?;
                if count > 0 && !replaces {
                    return Err(BackupError::Occupied(count));
                } else if count > 0 {
                    unreadable_before = Some(self.try_storage_keys(&mut db).await?.unreadable);
                }
                still_good = credentials::all(&mut db).await?;
                carried = Some((Rotating::read(&mut db).await?, Restraints::read(&mut db).await?));
            }
            manifest = Some(load_all(&mut db, backup).await?);
        }
        migrator().run(&mut *db).await?;
        force_row_security(&mut db, false).await?;
        if let Some((rotating, restraints)) = carried {
            rotating.put_back(&mut db).await?;
            restraints.put_back(&mut db).await?;
        }
        let Sample { opens_any, unreadable } = self.try_storage_keys(&mut db).await?;
        // A leftover under a key that was lost long ago is no reason to refuse.
        let is_loss =
            |before: Vec<_>| unreadable.iter().any(|table| !opens_any || !before.contains(table));
        if unreadable_before.is_some_and(is_loss) {
            return Err(BackupError::WrongStorageKeys(unreadable));
        }
        // Their tools may have changed since the backup.
        sqlx::query!("update servers set needs_refresh = true where deleted_at is null and listing is null and auth <> 'local'")
            .execute(&mut *db)
            .await?;
        let revived = credentials::settle(&mut db, &still_good, tokens).await?;
        sqlx::query!("insert into restores default values").execute(&mut *db).await?;
        if abandons_audit_key {
            self.abandon_seals_in(&mut db).await?;
        }
        let orgs = sqlx::query_scalar!("select id from organizations where deleted_at is null")
            .fetch_all(&mut *db)
            .await?;
        for org in orgs {
            let ended =
                revived.iter().filter(|found| found.org_id == Some(org) && found.is_ended).count();
            let summary = format!(
                "The database was put back to a backup, so later changes are undone. Tokens and keys that were ended: {ended}"
            );
            Deed::new("organization.restored", org, summary)
                .log(&mut db, &self.settings.audit_keys, &Actor::system(org.into()))
                .await
                .map_err(|error| match error {
                    crate::Error::WrongAuditKeys => BackupError::WrongAuditKeys,
                    other => other.into(),
                })?;
        }
        force_row_security(&mut db, true).await?;
        // Redis holds later versions, which no publication could replace. Failing here undoes the restore.
        for shard in Shard::all() {
            self.settings.ledger.forget_published(shard).await.map_err(crate::Error::from)?;
        }
        db.commit().await?;
        Ok(Restored { manifest, revived, unreadable })
    }
}
