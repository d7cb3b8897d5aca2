-- Null for an address that no mail has been shown to reach.
alter table users add verified_at timestamptz;

-- A deleted organization keeps its emptied row, and its tombstones, so that no old copy of Redis
-- can bring its grants back.
alter table organizations add deleted_at timestamptz, add is_purged boolean not null default false;

create index on organizations (id) where deleted_at is not null and not is_purged;

create table sessions (
    token_hash bytea primary key,
    user_id uuid not null references users on delete cascade,
    expires_at timestamptz not null
);
create index on sessions (user_id);
create index on sessions (expires_at);

create table password_resets (
    token_hash bytea primary key,
    user_id uuid not null references users on delete cascade,
    is_mailed boolean not null,
    expires_at timestamptz not null
);

-- No account exists until its address is verified, so nobody can take another's address first.
create table pending_sign_ups (
    token_hash bytea primary key,
    email text not null,
    password_hash text not null,
    organization text not null,
    -- The page that the person was heading for.
    next text,
    expires_at timestamptz not null
);

create table mails (
    id uuid primary key,
    recipient text not null,
    subject text not null,
    sealed_body bytea not null,
    attempts integer not null default 0,
    due_at timestamptz not null default now()
);

do $$
declare
    tbl text;
begin
    foreach tbl in array array['sessions', 'password_resets', 'pending_sign_ups', 'mails'] loop
        execute format('alter table %I enable row level security, force row level security', tbl);
        execute format('create policy jobs on %I to toolgate_jobs using (true)', tbl);
        execute format('grant select, insert, update, delete on %I to toolgate_jobs', tbl);
    end loop;
end $$;

create table invitations (
    id uuid primary key,
    org_id uuid not null references organizations on delete cascade,
    email text not null,
    role text not null check (role in ('viewer', 'policy_manager', 'admin')),
    token_hash bytea not null unique,
    is_mailed boolean not null,
    invited_by uuid not null,
    expires_at timestamptz not null,
    unique (org_id, email),
    -- Someone who is removed can't come back by an invitation of their own.
    foreign key (org_id, invited_by) references memberships on delete cascade
);
call isolate('invitations', 'select, insert, delete');
