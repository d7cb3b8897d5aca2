-- Since when its renewals have failed.
alter table connections add failing_since timestamptz;
-- Its tokens are kept and tried again, but no call uses them.
alter table connections add is_suspended boolean not null default false;
