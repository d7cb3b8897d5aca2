-- Where a role rests on the provider's groups, only the provider's word keeps its clients going: the
-- day that requiring sign-on gives everyone else would bring a lapsed role back.
create or replace function access_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return least(vouched_until(org, person, has_passwords), (
    select case
        when exists (
            select from memberships m where (m.org_id, m.user_id) = (org, person) and m.role <> role_without_claim(org, person, coalesce(m.own_role, m.role))
        ) then coalesce(i.vouched_until, 'epoch')
        when u.home_org is not null then i.vouched_until
        when p.is_required then greatest(i.vouched_until, p.grace_until)
    end
    from own_providers p join users u on u.id = person left join own_identities i on (i.org_id, i.user_id) = (org, person)
    where p.org_id = org and not exists (select from directory d where d.org_id = org and d.user_id = person and attributes is not null)
));
