-- A team's grant has no token. With no list of members, it is open to the whole organization.
alter table grants alter token_hash drop not null, add members uuid[];
alter table decisions add user_id uuid;
create index on decisions (org_id, user_id, at, seq) where user_id is not null;

-- One client of one member, on a team's grant. A revoked one keeps its row, as a tombstone.
create table passes (
    id uuid primary key,
    org_id uuid not null,
    grant_id uuid not null,
    user_id uuid not null,
    version bigint not null default 1,
    name text not null,
    -- One of these two: an OAuth client, or a personal token.
    client_id text,
    token_hash bytea,
    created_at timestamptz not null default now(),
    expires_at timestamptz,
    -- When its newest refresh token runs out.
    lapses_at timestamptz,
    revoked_at timestamptz,
    foreign key (org_id, grant_id) references grants (org_id, id) on delete cascade
);
create index on passes (org_id, user_id) where revoked_at is null;
call isolate('passes', 'select, insert, update');

create table oauth_clients (
    id text primary key,
    name text not null,
    redirect_uris text[] not null,
    secret_hash bytea,
    is_used boolean not null default false,
    created_at timestamptz not null default now()
);
create index on oauth_clients (created_at) where not is_used;

create table oauth_codes (
    code_hash bytea primary key,
    org_id uuid not null,
    grant_id uuid not null,
    user_id uuid not null,
    client_id text not null,
    client_name text not null,
    redirect_uri text not null,
    challenge text not null,
    -- Made with the code, so that using it twice can revoke what the first use gave.
    pass_id uuid not null,
    expires_at timestamptz not null,
    foreign key (org_id, user_id) references memberships on delete cascade
);
call isolate('oauth_codes', 'insert');

create table refresh_tokens (
    token_hash bytea primary key,
    pass_id uuid not null references passes on delete cascade,
    used_at timestamptz,
    expires_at timestamptz not null
);
create index on refresh_tokens (expires_at);

-- Null unless the server is reached with OAuth.
alter table servers add connection_mode text;

-- How we are known to a server's authorization server. No other issuer is ever shown it.
create table upstream_clients (
    org_id uuid not null,
    server_id uuid not null,
    issuer text not null,
    sealed_client bytea not null,
    primary key (server_id, issuer),
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade
);
call isolate('upstream_clients', 'select, insert, update, delete');

-- A sign-in at a server that has begun.
create table upstream_sign_ins (
    state_hash bytea primary key,
    org_id uuid not null,
    user_id uuid not null,
    sealed_attempt bytea not null,
    expires_at timestamptz not null,
    foreign key (org_id, user_id) references memberships on delete cascade
);
call isolate('upstream_sign_ins', 'insert');

-- An account at a server: the organization's, or one member's.
create table connections (
    id uuid primary key,
    org_id uuid not null,
    server_id uuid not null,
    user_id uuid,
    version bigint not null default 1,
    -- Null once it is broken or disconnected.
    sealed_tokens bytea,
    issuer text not null,
    -- Those that were asked for, and those that the server has wanted since.
    scopes text[] not null,
    problem text,
    connected_by text not null,
    connected_at timestamptz not null default now(),
    renew_at timestamptz,
    -- Set while a replica renews it, so that no other does.
    claimed_at timestamptz,
    foreign key (org_id, server_id) references servers (org_id, id) on delete cascade
);
create index on connections (server_id);
create index on connections (renew_at) where sealed_tokens is not null;
call isolate('connections', 'select, insert, update');

-- A person at a single sign-on provider.
create table identities (
    issuer text not null,
    subject text not null,
    user_id uuid not null references users on delete cascade,
    primary key (issuer, subject)
);
create index on identities (user_id);

-- The organization that was made for a provider whose settings only name one.
create table provider_organizations (
    issuer text not null,
    name text not null,
    organization_id uuid not null references organizations on delete cascade,
    primary key (issuer, name)
);

-- The issuer whose groups gave the role, and can take it away.
alter table memberships add granted_by text;

do $$
declare
    tbl text;
begin
    foreach tbl in array array['oauth_clients', 'refresh_tokens', 'identities', 'provider_organizations'] loop
        execute format('alter table %I enable row level security, force row level security', tbl);
        execute format('create policy jobs on %I to toolgate_jobs using (true)', tbl);
        execute format('grant select, insert, update, delete on %I to toolgate_jobs', tbl);
    end loop;
end $$;
