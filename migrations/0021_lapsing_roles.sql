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
