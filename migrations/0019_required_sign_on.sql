-- Once a provider is required, members with an account of their own have until then to go through it.
alter table own_providers add grace_until timestamptz not null default now();

-- When a person's clients, tokens and machines lapse. With SCIM the provider says when someone leaves, so there they don't.
create or replace function access_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return least(vouched_until(org, person, has_passwords), (
    select greatest(i.vouched_until, case when u.home_org is null then p.grace_until end)
    from own_providers p join users u on u.id = person left join own_identities i on (i.org_id, i.user_id) = (org, person)
    where p.org_id = org and (p.is_required or u.home_org is not null)
      and not exists (select from directory d where d.org_id = org and d.user_id = person and attributes is not null)
));
