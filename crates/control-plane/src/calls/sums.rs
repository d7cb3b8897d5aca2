//! Adding sums to the rollups, the counters' totals and the ends of the days.

use sqlx::PgConnection;
use toolgate_core::clock::from_millis;
use toolgate_journal::Sums;
use toolgate_policy::Window;

pub(super) async fn store(db: &mut PgConnection, sums: &Sums<'_>) -> sqlx::Result<()> {
    if !sums.rollups.is_empty() {
        store_rollups(db, sums).await?;
    }
    if !sums.latency.is_empty() {
        store_latency(db, sums).await?;
    }
    if !sums.counters.is_empty() {
        store_counters(db, sums).await?;
    }
    if !sums.days.is_empty() {
        store_days(db, sums).await?;
    }
    Ok(())
}

async fn store_days(db: &mut PgConnection, sums: &Sums<'_>) -> sqlx::Result<()> {
    let days = &sums.days;
    sqlx::query!(
        "insert into log_days (org_id, day, seq, hash) select * from unnest($1::uuid[], $2::date[], $3::bigint[], $4::bytea[])
         on conflict (org_id, day) do update set seq = excluded.seq, hash = excluded.hash",
        &Vec::from_iter(days.keys().map(|(org, _)| org.0)),
        &Vec::from_iter(days.keys().map(|(_, day_ms)| from_millis(*day_ms).date_naive())),
        &Vec::from_iter(days.values().map(|(seq, _)| *seq)),
        &Vec::from_iter(days.values().map(|(_, hash)| &hash[..])) as _,
    )
    .execute(db)
    .await
    .map(drop)
}

async fn store_rollups(db: &mut PgConnection, sums: &Sums<'_>) -> sqlx::Result<()> {
    let slices = || sums.rollups.keys();
    let tallies = || sums.rollups.values();
    sqlx::query!(
        "with new (org_id, minute, grant_id, tool, decision, calls, last_at) as (
             select * from unnest($1::uuid[], $2::timestamptz[], $3::uuid[], $4::text[], $5::text[], $6::bigint[], $7::timestamptz[])
         ), hours as (
             insert into server_rollups as r (org_id, hours, start, server_id, tool, decision, calls)
             select new.org_id, hours, date_bin(hours * interval '1 hour', minute, 'epoch'), server_id, tool, decision, sum(calls)
             from new join grants on grants.id = grant_id, unnest('{1,24}'::smallint[]) as hours
             where tool <> '' or decision <> 'allow' group by 1, 2, 3, 4, 5, 6
             on conflict (org_id, hours, start, server_id, tool, decision) do update set calls = r.calls + excluded.calls
         )
         insert into call_rollups as r (org_id, minute, grant_id, tool, decision, calls, last_at) table new
         on conflict (org_id, minute, grant_id, tool, decision)
         do update set calls = r.calls + excluded.calls, last_at = greatest(r.last_at, excluded.last_at)",
        &Vec::from_iter(slices().map(|slice| slice.org.0)),
        &Vec::from_iter(slices().map(|slice| from_millis(slice.minute_ms))),
        &Vec::from_iter(slices().map(|slice| slice.grant.0)),
        &Vec::from_iter(slices().map(|slice| slice.tool)) as _,
        &Vec::from_iter(slices().map(|slice| slice.decision)) as _,
        &Vec::from_iter(tallies().map(|tally| tally.calls)),
        &Vec::from_iter(tallies().map(|tally| from_millis(tally.last_ms))),
    )
    .execute(db)
    .await
    .map(drop)
}

async fn store_latency(db: &mut PgConnection, sums: &Sums<'_>) -> sqlx::Result<()> {
    sqlx::query!(
        "insert into latency_rollups as r (org_id, minutes, start, bands, calls)
         select org_id, minutes, start, array_agg(band), array_agg(calls)
         from unnest($1::uuid[], $2::smallint[], $3::timestamptz[], $4::smallint[], $5::bigint[]) as new (org_id, minutes, start, band, calls)
         group by 1, 2, 3
         on conflict (org_id, minutes, start) do update set (bands, calls) = (
             select array_agg(band), array_agg(total) from (
                 select band, sum(part)::bigint as total
                 from (select unnest(r.bands || excluded.bands) as band, unnest(r.calls || excluded.calls) as part) parts group by 1
             ) added
         )",
        &Vec::from_iter(sums.latency.keys().map(|(org, ..)| org.0)),
        &Vec::from_iter(sums.latency.keys().map(|(_, minutes, ..)| *minutes)),
        &Vec::from_iter(sums.latency.keys().map(|(.., start_ms, _)| from_millis(*start_ms))),
        &Vec::from_iter(sums.latency.keys().map(|(.., band)| *band)),
        &Vec::from_iter(sums.latency.values().copied()),
    )
    .execute(db)
    .await
    .map(drop)
}

async fn store_counters(db: &mut PgConnection, sums: &Sums<'_>) -> sqlx::Result<()> {
    let owners = || sums.counters.keys();
    let deltas = || sums.counters.values();
    sqlx::query!(
        "insert into counter_totals as t (org_id, key, window_code, since_ms, used, ends_at, grant_id, max, part_ms)
         select * from unnest($1::uuid[], $2::bytea[], $3::bigint[], $4::bigint[], $5::bigint[], $6::timestamptz[], $7::uuid[], $8::bigint[], $9::bigint[])
         on conflict (org_id, key, part_ms) do update set since_ms = excluded.since_ms, ends_at = excluded.ends_at,
             grant_id = coalesce(excluded.grant_id, t.grant_id), max = coalesce(excluded.max, t.max),
             used = excluded.used + case when t.since_ms = excluded.since_ms then t.used else 0 end
         where t.since_ms <= excluded.since_ms",
        &Vec::from_iter(owners().map(|(org, ..)| org.0)),
        &Vec::from_iter(owners().map(|(_, key, _)| key.as_bytes())) as _,
        &Vec::from_iter(deltas().map(|delta| i64::from(delta.window))),
        &Vec::from_iter(deltas().map(|delta| delta.since_ms)),
        &Vec::from_iter(deltas().map(|delta| delta.amount)),
        &Vec::from_iter(deltas().map(|delta| from_millis(Window::from_code(delta.window).period(delta.since_ms).end))),
        &Vec::from_iter(deltas().map(|delta| delta.charged_by.map(|(grant, _)| grant.0))) as _,
        &Vec::from_iter(deltas().map(|delta| delta.charged_by.map(|(_, max)| max))) as _,
        &Vec::from_iter(owners().map(|(.., part_ms)| *part_ms)),
    )
    .execute(&mut *db)
    .await?;
    for (org, key, since_ms) in &sums.resets {
        sqlx::query!(
            "delete from counter_totals where org_id = $1 and key = $2 and since_ms < $3",
            org.0,
            key.as_bytes(),
            since_ms
        )
        .execute(&mut *db)
        .await?;
    }
    Ok(())
}
