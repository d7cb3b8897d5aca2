-- A URL may hold a key, so `url` now has such parts masked, and `sealed_url` has the whole.
-- Postgres has no keys, so a job seals the ones that are stored.
alter table servers add sealed_url bytea, add has_plain_url boolean not null default true;
alter table servers alter has_plain_url set default false;
