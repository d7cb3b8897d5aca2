-- For an account with no password, the organization's own provider vouches too, and SCIM does so with no end.
-- With passwords off that doesn't outweigh the operator's provider, which is how an operator shuts someone out.
create or replace function vouched_until(org uuid, person uuid, has_passwords boolean) returns timestamptz language sql stable
return (
    select case
        when m.granted_by is not null then coalesce(operators.until, 'epoch')
        when operators.until is not null and not has_passwords then operators.until
        when operators.until is null and (u.password_hash <> '' or u.home_org is not null) then null
        when own.user_id is not null and exists (select from directory d where (d.org_id, d.user_id) = (org, person) and attributes is not null) then null
        else greatest(operators.until, own.vouched_until, 'epoch')
    end
    from memberships m join users u on u.id = m.user_id
        left join own_identities own on (own.org_id, own.user_id) = (org, person),
        lateral (select max(i.vouched_until) from identities i where i.user_id = person and i.issuer = coalesce(m.granted_by, i.issuer)) operators (until)
    where m.org_id = org and m.user_id = person and (m.granted_by is not null or u.password_hash = '' or not has_passwords)
);
