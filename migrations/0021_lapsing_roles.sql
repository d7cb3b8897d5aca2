-- A membership that a provider gave lapses too once no identity there is linked, as after a password reset.
create or replace function vouched_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return (
    select coalesce(
        (select max(i.vouched_until) from identities i where i.user_id = person and i.issuer = coalesce(m.granted_by, i.issuer)),
        case when m.granted_by is not null then 'epoch'::timestamptz end
    )
    from memberships m join users u on u.id = m.user_id
    where m.org_id = org and m.user_id = person and (m.granted_by is not null or u.password_hash = '' or not has_passwords)
);

-- The role that a person has apart from the groups that the organization's provider names at sign-in.
create function role_without_claim(org uuid, person uuid, own text) returns text language sql stable
return (
    select role from (
        select own union all
        select role from group_members m join groups on id = group_id where m.org_id = org and user_id = person and kept_by <> 'sign_on'
    ) roles (role)
    order by array_position(array['admin', 'policy_manager', 'viewer', 'member'], role) limit 1
);

-- Clients act with their person's role, so they lapse too where that rests on the provider's groups.
create or replace function access_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return least(vouched_until(org, person, has_passwords), (
    select greatest(i.vouched_until, case when u.home_org is null then p.grace_until end)
    from own_providers p join users u on u.id = person left join own_identities i on (i.org_id, i.user_id) = (org, person)
    where p.org_id = org and (p.is_required or u.home_org is not null or exists (
        select from memberships m where (m.org_id, m.user_id) = (org, person) and m.role <> role_without_claim(org, person, coalesce(m.own_role, m.role))
    )) and not exists (select from directory d where d.org_id = org and d.user_id = person and attributes is not null)
));
