-- A restore winds versions back, so gateways could take a new entry for one that they have cached
-- under the same number. The time of the last restore is added to the versions that are published.
create table restores (at timestamptz primary key default clock_timestamp());
alter table restores enable row level security;
alter table restores force row level security;
create policy jobs on restores to toolgate_jobs using (true);
grant select, insert, update, delete on restores to toolgate_jobs;
