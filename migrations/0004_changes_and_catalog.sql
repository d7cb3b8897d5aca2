alter table servers
    add on_change text not null default 'hold_risky',
    add auth text not null default 'unknown',
    add protocol_versions text[] not null default '{}',
    -- Null until the first list of tools has been accepted.
    add pinned_at timestamptz,
    -- Set while a replica is checking it, so that no other does.
    add claimed_at timestamptz;
create index on servers (checked_at) where deleted_at is null;

alter table tools
    -- The digests of its accepted definitions, oldest first.
    add digests text[] not null default '{}',
    -- A tool that vanishes keeps its row, so that it can't come back changed as a new one.
    add is_listed boolean not null default true,
    add override_category text,
    add override_reason text;

create table tool_changes (
    id uuid primary key,
    org_id uuid not null,
    server_id uuid not null,
    key text not null,
    digest text not null,
    state text not null,
    -- JSON: the accepted definition at the time, the new one, its rating, and what makes it riskier.
    previous text,
    definition text not null,
    rating text not null,
    concerns text not null,
    seen_at timestamptz not null default now(),
    decided_by text,
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade
);
create index on tool_changes (server_id, id);
create unique index on tool_changes (server_id, key, digest) where state = 'held';
call isolate('tool_changes', 'select, insert, update, delete');

-- The catalog is public, and belongs to no tenant.
create table catalog_servers (
    slug text primary key,
    -- Whatever the record was made from, to tell whether that has changed.
    digest text not null,
    source text not null,
    remote_url text,
    -- Lower comes first.
    rank integer not null,
    -- A removed record stays, so that the next sync or upgrade doesn't bring it back.
    is_removed boolean not null default false,
    names text not null,
    -- Each word of its names, whole and with one letter left out.
    terms text[] not null,
    search_text text not null,
    -- JSON.
    record text not null,
    tools text not null,
    updated_at timestamptz not null default now()
);
create index on catalog_servers (rank, slug);
create index on catalog_servers using hash (remote_url);

create table catalog_syncs (
    registry text primary key,
    next_cursor text not null
);

do $$
declare
    tbl text;
begin
    foreach tbl in array array['catalog_servers', 'catalog_syncs'] loop
        execute format('alter table %I enable row level security, force row level security', tbl);
        execute format('create policy jobs on %I to toolgate_jobs using (true)', tbl);
        execute format('grant select, insert, update, delete on %I to toolgate_jobs', tbl);
    end loop;
end $$;
create policy tenant on catalog_servers for select to toolgate_tenant using (true);
grant select on catalog_servers to toolgate_tenant;
