-- Runs as toolgate_owner. The roles toolgate_tenant and toolgate_jobs must already exist.

-- After a transaction the setting is '', not NULL.
create function current_org() returns uuid language sql stable
    return nullif(current_setting('app.org_id', true), '')::uuid;

-- The tenant role sees one organization's rows; the jobs role sees all.
create procedure isolate(tbl regclass, tenant_rights text, org_column name default 'org_id')
language plpgsql as $$
begin
    execute format('alter table %s enable row level security, force row level security', tbl);
    execute format('create policy tenant on %s to toolgate_tenant using (%I = (select current_org()))', tbl, org_column);
    execute format('create policy jobs on %s to toolgate_jobs using (true)', tbl);
    execute format('grant select, insert, update, delete on %s to toolgate_jobs', tbl);
    if tenant_rights <> '' then
        execute format('grant %s on %s to toolgate_tenant', tenant_rights, tbl);
    end if;
end $$;
revoke execute on procedure isolate from public;

create table organizations (
    id uuid primary key,
    name text not null,
    shard smallint not null,
    created_at timestamptz not null default now()
);
create index on organizations (shard, id);
call isolate('organizations', 'select, update (name)', 'id');

create table users (
    id uuid primary key,
    email text not null unique,
    password_hash text not null,
    created_at timestamptz not null default now()
);

create table memberships (
    org_id uuid not null references organizations on delete cascade,
    user_id uuid not null references users,
    role text not null check (role in ('viewer', 'policy_manager', 'admin')),
    created_at timestamptz not null default now(),
    primary key (org_id, user_id)
);
create index on memberships (user_id);
call isolate('memberships', 'select, insert, update, delete');

-- A person belongs to no one organization. A tenant sees its members' addresses, and no more.
alter table users enable row level security, force row level security;
create policy tenant on users to toolgate_tenant
    using (exists (select from memberships where user_id = users.id));
create policy jobs on users to toolgate_jobs using (true);
grant select (id, email) on users to toolgate_tenant;
grant select, insert, update, delete on users to toolgate_jobs;

create table api_keys (
    id uuid primary key,
    org_id uuid not null,
    user_id uuid not null,
    name text not null,
    role text not null check (role in ('viewer', 'policy_manager', 'admin')),
    token_hash bytea not null unique,
    hint text not null,
    created_at timestamptz not null default now(),
    expires_at timestamptz,
    last_used_at timestamptz,
    foreign key (org_id, user_id) references memberships on delete cascade
);
create index on api_keys (org_id, id);
call isolate('api_keys', 'select, insert, delete');

create table activity (
    id uuid primary key,
    org_id uuid not null references organizations on delete cascade,
    at timestamptz not null default now(),
    actor text not null,
    user_id uuid,
    api_key_id uuid,
    action text not null,
    subject_id uuid not null,
    summary text not null,
    seq bigint not null,
    hash bytea not null,
    unique (org_id, seq)
);
create index on activity (org_id, id);
call isolate('activity', 'select, insert');
