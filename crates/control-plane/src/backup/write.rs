//! Writing a backup from one snapshot, while the service runs.

use std::io::Write;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection};
use toolgate_core::clock;

use super::{BackupError, END_OF_ROWS, FORMAT, Manifest, Table, quoted};
use crate::ControlPlane;
use crate::database::connect;

/// With their counts, each after those that it refers to.
async fn tables(db: &mut PgConnection) -> sqlx::Result<Vec<Table>> {
    let listing = sqlx::query!(
        r#"with recursive depths (oid, depth) as (
               select oid, 0 from pg_class
               where relnamespace = 'public'::regnamespace and relkind in ('r', 'p') and relpersistence = 'p' and not relispartition
                   and relname <> '_sqlx_migrations' and relowner = (select relowner from pg_class where oid = 'organizations'::regclass)
               union
               select conrelid, depth + 1 from pg_constraint join depths on confrelid = depths.oid where contype = 'f' and conrelid <> confrelid
           )
           select oid::regclass::text as "name!",
               array(select attname::text from pg_attribute where attrelid = oid and attnum > 0 and not attisdropped and attgenerated = '' order by attnum) as "columns!"
           from depths group by oid order by max(depth), 1"#
    );
    let mut tables = Vec::new();
    for row in listing.fetch_all(&mut *db).await? {
        let counting = sqlx::query_scalar(AssertSqlSafe(format!(
            "select count(*) from {}",
            quoted(&row.name)
        )));
        tables.push(Table {
            rows: counting.fetch_one(&mut *db).await?,
            name: row.name,
            columns: row.columns,
        });
    }
    Ok(tables)
}

impl ControlPlane {
    /// The jobs role reads the rows, since it alone sees them all. Only the owner can say which migrations have run.
    pub async fn back_up(
        &self,
        owner_url: &str,
        out: &mut impl Write,
    ) -> Result<Manifest, BackupError> {
        let last_migration =
            sqlx::query_scalar("select max(version) from _sqlx_migrations where success");
        let migration = last_migration.fetch_one(&mut connect(owner_url).await?).await?;
        let mut db = self.snapshot().await?;
        let tables = tables(&mut db).await?;
        let days = sqlx::query_scalar!(
            r#"select to_date(right(inhrelid::regclass::text, 8), 'YYYYMMDD') as "day!" from pg_inherits where inhparent = 'outcomes'::regclass"#
        );
        let manifest = Manifest {
            format: FORMAT.to_owned(),
            taken_at: clock::now(),
            migration,
            days: days.fetch_all(&mut *db).await?,
            tables,
        };
        writeln!(out, "{}", serde_json::json!(manifest))?;
        for table in &manifest.tables {
            let statement = format!(
                "copy (select {} from {}) to stdout",
                table.column_list(),
                quoted(&table.name)
            );
            let mut chunks = db.copy_out_raw(&statement).await?;
            let mut rows = 0;
            while let Some(chunk) = chunks.try_next().await? {
                rows += chunk.iter().filter(|byte| **byte == b'\n').count() as i64;
                out.write_all(&chunk)?;
            }
            table.check_count(rows)?;
            out.write_all(END_OF_ROWS)?;
        }
        Ok(manifest)
    }
}
