//! Inserting a batch's decisions and outcomes, column by column.

use sqlx::PgConnection;
use toolgate_journal::{Rows, Stored};

pub(super) fn column<'r, Row, T>(rows: &'r [Row], value: impl Fn(&'r Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

/// Postgres fills an array that ends early with nulls.
fn sparse<'r, Row, T>(rows: &'r [Row], value: impl Fn(&'r Row) -> Option<T>) -> Vec<Option<T>> {
    let last = rows.iter().rposition(|row| value(row).is_some());
    column(&rows[..last.map_or(0, |last| last + 1)], value)
}

pub(super) async fn insert(db: &mut PgConnection, batch: &Rows<'_>) -> sqlx::Result<()> {
    if !batch.decisions.is_empty() {
        super::shapes::insert_new(db, &batch.shapes).await?;
        insert_calls(db, batch).await?;
    }
    if !batch.apart.is_empty() {
        insert_outcomes(db, batch).await?;
    }
    crate::streams::queue_calls(db, &batch.decisions, &batch.outcomes).await
}

async fn insert_calls(db: &mut PgConnection, batch: &Rows<'_>) -> sqlx::Result<()> {
    let mut all = Vec::from_iter(batch.decisions.iter().zip(&batch.stored));
    // An organization's calls then share pages, of the table and of its index.
    all.sort_by_key(|(row, _)| row.org);
    let (rows, stored) = (&column(&all, |(row, _)| *row), &column(&all, |(_, stored)| *stored));
    let outcome = |row: &Stored| row.ending.map(|ending| &batch.outcomes[ending.place]);
    // In a select list, arrays are read side by side without being copied to a table first.
    sqlx::query!(
        "insert into calls (at, seq, shape_id, org_id, id, duration_us, outcome_after_ms, outcome_after_seq, status, outcome,
                            hash, amounts, continues, approval_id, session, finds, sealed_values)
         select unnest($1::timestamptz[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::uuid[]), unnest($5::uuid[]),
             unnest($6::integer[]), unnest($7::smallint[]), unnest($8::smallint[]), unnest($9::smallint[]), unnest($10::text[]),
             unnest($11::bytea[]), unnest($12::text[]), unnest($13::uuid[]), unnest($14::uuid[]),
             unnest($15::text[]), unnest($16::text[]), unnest($17::bytea[])",
        &column(rows, |row| row.entry.at),
        &column(rows, |row| row.seq),
        &column(stored, |row| row.shape_id),
        &column(rows, |row| row.org.0),
        &column(rows, |row| row.entry.id),
        &column(stored, |row| row.ending.map(|ending| ending.duration_us)) as _,
        &column(stored, |row| row.ending.map(|ending| ending.after_ms)) as _,
        &column(stored, |row| row.ending.map(|ending| ending.after_seq)) as _,
        &column(stored, |row| outcome(row)?.entry.upstream_status) as _,
        &column(stored, |row| Some(outcome(row)?.entry.outcome)) as _,
        &column(rows, |row| &row.hash[..]) as _,
        &column(stored, |row| row.amounts.as_deref()) as _,
        &sparse(rows, |row| row.entry.continues) as _,
        &sparse(rows, |row| row.entry.approval_id) as _,
        &sparse(rows, |row| row.entry.session) as _,
        &sparse(rows, |row| row.entry.finds.as_deref()) as _,
        &sparse(stored, |row| row.sealed_values.as_deref()) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

async fn insert_outcomes(db: &mut PgConnection, batch: &Rows<'_>) -> sqlx::Result<()> {
    let rows = &column(&batch.apart, |place| &batch.outcomes[*place]);
    sqlx::query!(
        "insert into outcomes (org_id, at, seq, id, duration_us, status, outcome, refunds, hash, finds)
         select * from unnest($1::uuid[], $2::timestamptz[], $3::bigint[], $4::uuid[], $5::bigint[], $6::smallint[], $7::text[], $8::text[], $9::bytea[], $10::text[])",
        &column(rows, |row| row.org.0),
        &column(rows, |row| row.entry.at),
        &column(rows, |row| row.seq),
        &column(rows, |row| row.entry.id),
        &column(rows, |row| row.entry.duration_us),
        &column(rows, |row| row.entry.upstream_status) as _,
        &column(rows, |row| row.entry.outcome) as _,
        &column(rows, |row| row.entry.refunds.as_deref()) as _,
        &column(rows, |row| &row.hash[..]) as _,
        &column(rows, |row| row.entry.finds.as_deref()) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}
