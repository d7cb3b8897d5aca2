alter table policies no force row level security;
alter table grants no force row level security;

-- Only a policy that a grant uses is published. Its entry's version also rises when that changes.
alter table policies add is_used boolean not null default false, add use_changes bigint not null default 0;
update policies set is_used = true where id in (select policy_id from grants where revoked_at is null);

alter table policies force row level security;
alter table grants force row level security;

create index on policy_versions (org_id, created_at);

-- An urgent row ends someone's access, and is published apart from the others.
alter table outbox add is_urgent boolean not null default true;

-- Each row says what kind of thing it names.
alter table outbox add kind text check (kind in ('server', 'policy', 'connection', 'grant', 'pass', 'approval'));
do $$
declare
    tables text[] := array['outbox', 'servers', 'policies', 'connections', 'grants', 'passes'];
    name text;
begin
    foreach name in array tables loop
        execute format('alter table %I no force row level security', name);
    end loop;
    update outbox set kind = case
        when subject_id in (select id from servers) then 'server'
        when subject_id in (select id from policies) then 'policy'
        when subject_id in (select id from connections) then 'connection'
        when subject_id in (select id from grants) then 'grant'
        when subject_id in (select id from passes) then 'pass'
        else 'approval'
    end;
    foreach name in array tables loop
        execute format('alter table %I force row level security', name);
    end loop;
end $$;
alter table outbox alter kind set not null;

-- A drop that waits for its lock holds up every query behind it. So it isn't even tried during a
-- long read, each of which shares this lock, and otherwise waits only briefly.
create or replace function drop_call_partitions(before date) returns void
language plpgsql security definer set search_path = public, pg_temp set lock_timeout = '200ms' as $$
declare
    child regclass;
begin
    for child in
        select inhrelid::regclass from pg_inherits
        where inhparent in ('decisions'::regclass, 'outcomes'::regclass)
            and to_date(right(inhrelid::regclass::text, 8), 'YYYYMMDD') < before
    loop
        perform pg_advisory_xact_lock(hashtext('toolgate partitions'));
        if not pg_try_advisory_xact_lock(hashtext('toolgate scans')) then
            raise lock_not_available using message = 'a day of the log can''t be dropped while it is being read';
        end if;
        execute format('drop table %s', child);
    end loop;
end $$;
