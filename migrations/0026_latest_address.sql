-- A pause follows the address that someone had when they last left.
grant update (email) on former_members to toolgate_tenant;
