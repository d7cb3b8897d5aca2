-- The last stream entry of each shard that is stored.
create table drain_positions (
    shard smallint primary key,
    millis bigint not null default 0,
    sequence bigint not null default 0
);
insert into drain_positions (shard) select generate_series(0, 15);
grant select, update on drain_positions to toolgate_jobs;

-- The end of each hash chain: an organization's `calls`, where decisions and outcomes share one
-- sequence of numbers, and its `activity`.
create table log_heads (
    org_id uuid not null references organizations on delete cascade,
    log text not null,
    seq bigint not null default 0,
    hash bytea not null default decode(repeat('00', 32), 'hex'),
    -- Made with a key that Postgres never has, so a chain that is rewritten here can't be signed.
    seal bytea,
    -- The last record that is past its retention.
    dropped_seq bigint not null default 0,
    dropped_hash bytea not null default decode(repeat('00', 32), 'hex'),
    primary key (org_id, log)
) with (fillfactor = 70);
call isolate('log_heads', 'select, update (seq, hash, seal)');

-- Each day's last record of calls, which the chain starts from once that day is dropped.
create table log_days (
    org_id uuid not null references organizations on delete cascade,
    day date not null,
    seq bigint not null,
    hash bytea not null,
    primary key (org_id, day)
) with (fillfactor = 70);
call isolate('log_days', '');

create table decisions (
    org_id uuid not null,
    at timestamptz not null,
    seq bigint not null,
    id uuid not null,
    grant_id uuid not null,
    server_id uuid not null,
    policy_id uuid,
    policy_version bigint,
    continues uuid,
    method text not null,
    tool text,
    decision text not null,
    code text,
    rule text,
    -- JSON: the names of the arguments, and the charges.
    arguments text,
    charges text,
    session text,
    approval_id uuid,
    is_shadow boolean not null default false,
    sealed_values bytea,
    hash bytea not null
) partition by range (at);
create index on decisions (org_id, at, seq);
create index on decisions (grant_id, at, seq);
create index on decisions (org_id, decision, at, seq) where decision <> 'allow';
create index on decisions (server_id, at, seq);
create index on decisions (org_id, tool, at, seq) where tool is not null;
create index on decisions (org_id, method, at, seq) where method <> 'tools/call';
create index on decisions (org_id, code, at, seq) where code is not null;
call isolate('decisions', 'select');

-- By its own time, like a decision, so that dropping a day takes only the start of a chain.
create table outcomes (
    org_id uuid not null,
    seq bigint not null,
    id uuid not null,
    at timestamptz not null,
    duration_us bigint not null,
    status smallint,
    outcome text not null,
    refunds text,
    hash bytea not null
) partition by range (at);
create index on outcomes (org_id, id);
call isolate('outcomes', 'select');

revoke update on decisions, outcomes from toolgate_jobs;
-- For rotating keys. The chain doesn't cover it.
grant update (sealed_values) on decisions to toolgate_jobs;

create table call_rollups (
    org_id uuid not null references organizations on delete cascade,
    minute timestamptz not null,
    grant_id uuid not null,
    -- Empty for anything but a tool call, and for refusals that were only counted.
    tool text not null,
    decision text not null,
    calls bigint not null,
    last_at timestamptz not null,
    primary key (org_id, minute, grant_id, tool, decision)
) with (fillfactor = 70);
create index on call_rollups (grant_id, minute);
call isolate('call_rollups', 'select');

-- The same for each server, by the hour and by the day, for longer charts. It leaves out what was
-- allowed and is no tool call.
create table server_rollups (
    org_id uuid not null references organizations on delete cascade,
    hours smallint not null,
    start timestamptz not null,
    server_id uuid not null,
    tool text not null,
    decision text not null,
    calls bigint not null,
    primary key (org_id, hours, start, server_id, tool, decision)
) with (fillfactor = 70);
call isolate('server_rollups', 'select');

-- How long tool calls took, by the minute and by the hour.
create table latency_rollups (
    org_id uuid not null references organizations on delete cascade,
    minutes smallint not null,
    start timestamptz not null,
    -- Four to each doubling of the microseconds.
    band smallint not null,
    calls bigint not null,
    primary key (org_id, minutes, start, band)
) with (fillfactor = 70);
call isolate('latency_rollups', 'select');

-- Each counter as the log has it, to rebuild Redis from.
create table counter_totals (
    org_id uuid not null references organizations on delete cascade,
    key bytea not null,
    window_code bigint not null,
    since_ms bigint not null,
    used bigint not null,
    ends_at timestamptz not null,
    -- As of the last call that was charged to it.
    max bigint,
    grant_id uuid,
    primary key (org_id, key)
) with (fillfactor = 70);
call isolate('counter_totals', 'select');

-- Records that could not be read or stored, for the operator.
create table set_aside_records (
    id bigint generated always as identity primary key,
    shard smallint not null,
    at timestamptz not null default now(),
    reason text not null,
    record bytea not null
);
alter table set_aside_records enable row level security, force row level security;
create policy jobs on set_aside_records to toolgate_jobs using (true);
grant select, insert, delete on set_aside_records to toolgate_jobs;

-- The jobs role owns nothing, so it makes and drops partitions through these two functions.
create function add_call_partitions(day date) returns void
language plpgsql security definer set search_path = public, pg_temp set lock_timeout = '5s' as $$
declare
    parent text;
    child text;
begin
    perform pg_advisory_xact_lock(hashtext('toolgate partitions'));
    foreach parent in array array['decisions', 'outcomes'] loop
        child := parent || '_' || to_char(day, 'YYYYMMDD');
        continue when to_regclass(child) is not null;
        -- Attaching, unlike creating in place, lets readers and writers go on.
        execute format('create table %I (like %I)', child, parent);
        execute format('alter table %I enable row level security, force row level security', child);
        execute format('alter table %I attach partition %I for values from (%L) to (%L)', parent, child,
            day::timestamp at time zone 'UTC', (day + 1)::timestamp at time zone 'UTC');
    end loop;
end $$;

create function drop_call_partitions(before date) returns void
language plpgsql security definer set search_path = public, pg_temp set lock_timeout = '2s' as $$
declare
    child regclass;
begin
    perform pg_advisory_xact_lock(hashtext('toolgate partitions'));
    for child in
        select inhrelid::regclass from pg_inherits
        where inhparent in ('decisions'::regclass, 'outcomes'::regclass)
            and to_date(right(inhrelid::regclass::text, 8), 'YYYYMMDD') < before
    loop
        execute format('drop table %s', child);
    end loop;
end $$;

revoke execute on function add_call_partitions, drop_call_partitions from public;
grant execute on function add_call_partitions, drop_call_partitions to toolgate_jobs;
