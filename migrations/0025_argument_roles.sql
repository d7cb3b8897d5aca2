-- A rating now says which arguments name files and destinations, so a job rates the stored tools again.
alter table servers no force row level security;
update servers set needs_rating = true;
alter table servers force row level security;
