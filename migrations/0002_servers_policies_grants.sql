-- A deleted server, policy or grant keeps its row, so that its tombstone can be published again.
-- Text that a server wrote is kept as JSON in `text`, since `jsonb` can't hold \u0000.

create table servers (
    id uuid primary key,
    org_id uuid not null references organizations on delete cascade,
    version bigint not null default 1,
    name text not null,
    url text not null,
    header_names text[] not null,
    sealed_headers bytea,
    health text not null default 'ok',
    problem text,
    warnings text[] not null default '{}',
    -- What the server says of itself: {"info", "capabilities"}.
    self_description text,
    grade text,
    checked_at timestamptz not null default now(),
    created_at timestamptz not null default now(),
    deleted_at timestamptz,
    unique (org_id, id)
);
call isolate('servers', 'select, insert, update');

create table tools (
    org_id uuid not null,
    server_id uuid not null,
    -- A digest of the name, which may be of any length and hold any character.
    key text not null,
    position integer not null,
    definition text not null,
    rating text not null,
    primary key (server_id, key),
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade
);
call isolate('tools', 'select, insert, update, delete');

create table policies (
    id uuid primary key,
    org_id uuid not null,
    server_id uuid not null,
    name text not null,
    version bigint not null default 1,
    created_at timestamptz not null default now(),
    deleted_at timestamptz,
    unique (org_id, id),
    unique (org_id, server_id, id),
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade
);
call isolate('policies', 'select, insert, update');

create table policy_versions (
    org_id uuid not null,
    policy_id uuid not null,
    version bigint not null,
    -- As it was typed.
    text text not null,
    note text,
    author text not null,
    created_at timestamptz not null default now(),
    primary key (policy_id, version),
    foreign key (org_id, policy_id) references policies (org_id, id) on delete cascade
);
call isolate('policy_versions', 'select, insert');

create table grants (
    id uuid primary key,
    org_id uuid not null,
    server_id uuid not null,
    policy_id uuid,
    version bigint not null default 1,
    name text not null,
    token_hash bytea not null,
    token_hint text not null,
    -- Who was shown the current token.
    issued_by uuid,
    expires_at timestamptz,
    created_at timestamptz not null default now(),
    revoked_at timestamptz,
    unique (org_id, id),
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade,
    foreign key (org_id, server_id, policy_id) references policies (org_id, server_id, id)
);
create index on grants (server_id);
create index on grants (policy_id);
call isolate('grants', 'select, insert, update');

-- What has changed and may not be in Redis yet. Publishing reads the subject as it then stands.
create table outbox (
    id bigint generated always as identity primary key,
    org_id uuid not null references organizations on delete cascade,
    subject_id uuid not null,
    created_at timestamptz not null default now()
);
create index on outbox (org_id, id);
call isolate('outbox', 'insert');
