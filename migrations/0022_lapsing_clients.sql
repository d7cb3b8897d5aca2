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

-- A reset with passwords off leaves an account with neither a password nor an identity. Nobody vouches for it until it links one.
create or replace function vouched_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return (
    select coalesce(
        (select max(i.vouched_until) from identities i where i.user_id = person and i.issuer = coalesce(m.granted_by, i.issuer)),
        case
            when m.granted_by is not null then 'epoch'::timestamptz
            when u.password_hash = '' and u.home_org is null
                then coalesce((select i.vouched_until from own_identities i where (i.org_id, i.user_id) = (org, person)), 'epoch')
        end
    )
    from memberships m join users u on u.id = m.user_id
    where m.org_id = org and m.user_id = person and (m.granted_by is not null or u.password_hash = '' or not has_passwords)
);
