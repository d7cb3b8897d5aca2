alter table grants add mode text not null default 'enforce';
alter table servers add record_arguments boolean not null default false;

create table approvals (
    id uuid primary key,
    org_id uuid not null,
    grant_id uuid not null,
    digest text not null,
    tool text not null,
    tool_key text not null,
    sealed_arguments bytea not null,
    rule text,
    reason text not null,
    two_person boolean not null,
    -- The member who called, or who made the token that did.
    caller_id uuid,
    -- It only moves forward: pending, then approved or rejected, then used or voided.
    state text not null default 'pending',
    note text,
    decided_by text,
    decided_at timestamptz,
    created_at timestamptz not null default now(),
    expires_at timestamptz not null,
    foreign key (org_id, grant_id) references grants (org_id, id) on delete cascade
);
create index on approvals (org_id, id);
create index on approvals (org_id, expires_at);
call isolate('approvals', 'select, update (state, note, decided_by, decided_at)');

create table channels (
    id uuid primary key,
    org_id uuid not null references organizations on delete cascade,
    kind text not null,
    -- What may be shown of its address.
    label text not null,
    -- JSON: its address, and a webhook's secret.
    sealed_target bytea not null,
    events text[] not null,
    unique (org_id, id)
);
call isolate('channels', 'select, insert, delete');

-- The outbox of notices, and then their log.
create table deliveries (
    id uuid primary key,
    org_id uuid not null,
    channel_id uuid not null,
    event text not null,
    -- The same notice goes to a channel once.
    key text not null,
    summary text not null,
    -- The page that it is about, within the organization.
    path text not null,
    -- JSON.
    data text not null,
    state text not null default 'pending',
    attempts integer not null default 0,
    error text,
    created_at timestamptz not null default now(),
    due_at timestamptz not null default now(),
    unique (channel_id, key),
    foreign key (org_id, channel_id) references channels (org_id, id) on delete cascade
);
create index on deliveries (org_id, id);
create index on deliveries (due_at) where state = 'pending';
call isolate('deliveries', 'select, insert');
