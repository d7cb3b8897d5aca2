//! Pauses, marks and holds on changed tools outlast a restore, since the tokens that they hold back do.

use serde_json::Value;
use sqlx::PgConnection;

/// As the database that is being replaced has them.
pub(super) struct Restraints {
    pauses: Value,
    marks: Value,
    holds: Value,
}

impl Restraints {
    pub async fn read(db: &mut PgConnection) -> sqlx::Result<Self> {
        let reading = sqlx::query_as!(
            Self,
            r#"select (select coalesce(json_agg(p), '[]') from pauses p) as "pauses!",
                      (select coalesce(json_agg(m), '[]') from marks m where until > now()) as "marks!",
                      (select coalesce(json_agg(c), '[]') from tool_changes c where is_blocking) as "holds!""#
        );
        reading.fetch_one(db).await
    }

    pub async fn put_back(self, db: &mut PgConnection) -> sqlx::Result<()> {
        sqlx::query!(
            "with paused as (
                 insert into pauses select p.* from jsonb_populate_recordset(null::pauses, $1) p join organizations o on o.id = p.org_id
                 where kind in ('organization', 'member') or subject_id in (select id from grants union all select id from servers)
                 on conflict do nothing
             ), held as (
                 insert into tool_changes select c.* from jsonb_populate_recordset(null::tool_changes, $3) c join servers s on s.id = c.server_id
                 where s.deleted_at is null on conflict do nothing
             )
             insert into marks as old select m.* from jsonb_populate_recordset(null::marks, $2) m join organizations o on o.id = m.org_id
             on conflict (org_id, holder_id, name, label) do update set call_id = excluded.call_id, at = excluded.at, until = excluded.until
             where old.until < excluded.until",
            self.pauses,
            self.marks,
            self.holds,
        )
        .execute(db)
        .await
        .map(drop)
    }
}
