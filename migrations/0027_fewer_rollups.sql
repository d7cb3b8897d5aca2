-- One row for an organization's minute or hour, in place of one for each of its bands.
alter table latency_rollups no force row level security;
create table gathered as
select org_id, minutes, start, array_agg(band) as bands, array_agg(calls) as calls from latency_rollups group by 1, 2, 3;
drop table latency_rollups;

-- How long tool calls took, by the minute and by the hour.
create table latency_rollups (
    org_id uuid not null,
    minutes smallint not null,
    start timestamptz not null,
    -- Four to each doubling of the microseconds, and how many calls fell into each of these.
    bands smallint[] not null,
    calls bigint[] not null,
    primary key (org_id, minutes, start)
) with (fillfactor = 70);
insert into latency_rollups table gathered;
drop table gathered;
call isolate('latency_rollups', 'select');

-- Each new row paid for a look-up. An organization's own row is never deleted, and a job purges these.
alter table call_rollups drop constraint call_rollups_org_id_fkey;
alter table server_rollups drop constraint server_rollups_org_id_fkey;
