-- Prompts and a server's instructions are pinned as tools are.
alter table tools add kind text not null default 'tool', drop constraint tools_pkey, add primary key (server_id, kind, key);

-- Row-level security hides every row from the owner too, so it is lifted while rows are filled in.
alter table tool_changes no force row level security;
alter table servers no force row level security;
alter table tools no force row level security;
alter table activity no force row level security;
alter table memberships no force row level security;

-- `is_blocking`: the server still shows this definition, and nobody has accepted it.
alter table tool_changes add kind text not null default 'tool', add is_blocking boolean not null default false;
update tool_changes set is_blocking = true where state = 'held';
drop index tool_changes_server_id_key_digest_idx;
create unique index on tool_changes (server_id, kind, key, digest) where is_blocking;

-- Calls from before its URL or credential last changed say nothing of its health.
alter table servers add addressed_at timestamptz not null default '-infinity';
update servers set grade = null where not exists (select from tools where server_id = servers.id and is_listed);

-- The log goes on naming someone who has left.
create table former_members (
    org_id uuid not null references organizations on delete cascade,
    user_id uuid not null,
    email text not null,
    primary key (org_id, user_id)
);
insert into former_members
select distinct on (org_id, user_id) org_id, user_id, actor from activity
where user_id <> '00000000-0000-0000-0000-000000000000'
    and not exists (select from memberships m where (m.org_id, m.user_id) = (activity.org_id, activity.user_id))
order by org_id, user_id, seq desc;
call isolate('former_members', 'select, insert');

alter table tool_changes force row level security;
alter table servers force row level security;
alter table tools force row level security;
alter table activity force row level security;
alter table memberships force row level security;

-- How often it has been used or given back, so that an older event never overwrites a newer one.
alter table approvals add turn integer not null default 0;
create index on approvals (org_id, digest) where state = 'rejected';

-- Sealed with the audit key that is in use. A replica that can't open it has the wrong keys.
create table audit_witness (
    is_only_row boolean primary key default true check (is_only_row),
    seal bytea not null
);

-- Attempts to sign in and the like, counted for each window. A crash may forget them.
create unlogged table attempts (
    subject bytea not null,
    ends_at timestamptz not null,
    count integer not null,
    primary key (subject, ends_at)
);

do $$
declare
    tbl text;
begin
    foreach tbl in array array['audit_witness', 'attempts'] loop
        execute format('alter table %I enable row level security, force row level security', tbl);
        execute format('create policy jobs on %I to toolgate_jobs using (true)', tbl);
        execute format('grant select, insert, update, delete on %I to toolgate_jobs', tbl);
    end loop;
end $$;
create policy tenant on audit_witness for select to toolgate_tenant using (true);
grant select on audit_witness to toolgate_tenant;

-- Tokens of upstream accounts that were disconnected, until their issuer has been asked to revoke them.
create table retired_tokens (
    connection_id uuid not null,
    version bigint not null,
    org_id uuid not null references organizations on delete cascade,
    server_id uuid not null,
    connected_by text not null,
    sealed_tokens bytea not null,
    attempts integer not null default 0,
    due_at timestamptz not null default now(),
    primary key (connection_id, version)
);
call isolate('retired_tokens', 'select, insert, delete');

-- A trigger, since an account ends in many ways: with its person, its server or its organization.
create function retire_tokens() returns trigger language plpgsql as $$
begin
    insert into retired_tokens (connection_id, version, org_id, server_id, connected_by, sealed_tokens)
    values (old.id, old.version, old.org_id, old.server_id, old.connected_by, old.sealed_tokens);
    return new;
end $$;
create trigger retire_tokens after update of sealed_tokens on connections for each row
    when (old.sealed_tokens is not null and new.sealed_tokens is null) execute function retire_tokens();

-- A provider says nothing when it removes someone, so its word lasts only this long after a sign-in.
alter table identities add vouched_until timestamptz not null default now() + interval '1 day';

-- When a membership that rests on single sign-on lapses; null for any other.
create function vouched_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
    return (
        select max(i.vouched_until)
        from memberships m join users u on u.id = m.user_id
        join identities i on i.user_id = m.user_id and i.issuer = coalesce(m.granted_by, i.issuer)
        where m.org_id = org and m.user_id = person and (m.granted_by is not null or u.password_hash = '' or not has_passwords)
    );
