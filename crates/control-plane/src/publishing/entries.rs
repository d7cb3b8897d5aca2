//! Organizations, grants, policies, servers, toolboxes and passes as gateways read them.

use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, PolicyId, ServerId};
use toolgate_core::text::cause_chain;
use toolgate_core::token::TokenHash;
use toolgate_ledger::{
    BaselineEntry, Entry, GrantEntry, OrganizationEntry, PassEntry, PolicyEntry, Publication,
    Ruled, ServerEntry, ToolboxEntry,
};
use toolgate_mcp::MODERN_VERSION;
use toolgate_mcp::eras::Eras;
use toolgate_policy::Person;
use uuid::Uuid;

use super::Subject;
use crate::database::Transaction;
use crate::policies::{load_baseline, load_checks};
use crate::servers::{Endpoint, published_offer, published_tools};
use crate::{ControlPlane, Error, Result};

#[derive(Default)]
pub(super) struct Publications {
    pub entries: Vec<Publication>,
    pub rulings: Vec<Ruled>,
    /// Those whose credentials this replica's keys don't open.
    pub unopened: Vec<Uuid>,
}

impl ControlPlane {
    /// An entry is read from several tables, which must agree on its version.
    pub(crate) async fn snapshot(&self) -> Result<Transaction> {
        Ok(self
            .database
            .across_tenants()
            .begin_with("begin isolation level repeatable read read only")
            .await?)
    }

    /// What these ids stand for now, under versions that none had before the last restore.
    pub(super) async fn publications(
        &self,
        db: &mut PgConnection,
        subject: Subject,
        ids: &[Uuid],
    ) -> Result<Publications> {
        let mut all = self.stored_publications(db, subject, ids).await?;
        // Gateways report a connection's version back, and cache it only with its grant.
        if !matches!(subject, Subject::Connection) {
            let restored =
                sqlx::query_scalar!("select max(at) from restores").fetch_one(db).await?;
            let base = restored.map_or(0, |at| at.timestamp_millis());
            all.entries.iter_mut().for_each(|entry| entry.version += base);
        }
        Ok(all)
    }

    async fn stored_publications(
        &self,
        db: &mut PgConnection,
        subject: Subject,
        ids: &[Uuid],
    ) -> Result<Publications> {
        let entries = match subject {
            Subject::Organization => return self.organization_publications(db, ids).await,
            Subject::Server => return self.server_publications(db, ids).await,
            Subject::Policy => policy_publications(db, ids).await?,
            Subject::Toolbox => self.toolbox_publications(db, ids).await?,
            Subject::Connection => self.connection_publications(db, ids).await?,
            Subject::Grant => grant_publications(db, ids).await?,
            Subject::Pass => pass_publications(db, ids, self.settings.has_passwords).await?,
            Subject::Approval => {
                return Ok(Publications {
                    rulings: crate::approvals::rulings(db, ids).await?,
                    ..Publications::default()
                });
            }
        };
        Ok(Publications { entries, ..Publications::default() })
    }

    async fn organization_publications(
        &self,
        db: &mut PgConnection,
        ids: &[Uuid],
    ) -> Result<Publications> {
        let mut all = Publications::default();
        for row in sqlx::query!(
            "select id, version, deleted_at from organizations where id = any($1)",
            ids
        )
        .fetch_all(&mut *db)
        .await?
        {
            let org = OrgId(row.id);
            let Some(checks) = load_checks(db, org, &self.settings.storage_keys).await? else {
                all.unopened.push(row.id);
                continue;
            };
            let baseline = load_baseline(db, row.id, None).await?.map(|saved| BaselineEntry {
                is_shadow: saved.mode == crate::grants::Mode::Shadow.as_str(),
                policy: PolicyEntry {
                    version: saved.version,
                    text: saved.text.unwrap_or_default(),
                },
            });
            let entry = Entry::Organization(OrganizationEntry::new(
                org,
                baseline,
                crate::pauses::published_pauses(db, row.id).await?,
                &checks,
                &self.settings.publish_keys,
            ));
            all.entries.push(Publication {
                id: row.id,
                version: row.version,
                entry: row.deleted_at.is_none().then_some(entry),
            });
        }
        Ok(all)
    }

    async fn toolbox_publications(
        &self,
        db: &mut PgConnection,
        ids: &[Uuid],
    ) -> Result<Vec<Publication>> {
        let rows = sqlx::query!(
            r#"select id, version, name, listing as "listing!", deleted_at from servers where id = any($1)"#,
            ids
        );
        let mut all = Vec::new();
        for row in rows.fetch_all(&mut *db).await? {
            let entry = Entry::Toolbox(ToolboxEntry {
                name: row.name,
                listing: row.listing.parse()?,
                members: crate::toolboxes::load_members(db, row.id.into()).await?,
                max_tools: self.settings.limits.toolbox_tools,
            });
            all.push(Publication {
                id: row.id,
                version: row.version,
                entry: row.deleted_at.is_none().then_some(entry),
            });
        }
        Ok(all)
    }

    async fn server_publications(
        &self,
        db: &mut PgConnection,
        ids: &[Uuid],
    ) -> Result<Publications> {
        let rows = sqlx::query!("select id, org_id, version, url, sealed_url, sealed_headers, on_change, auth = 'local' and pinned_at is null as \"awaits_first_list!\", record_arguments, connection_mode, deleted_at, protocol_versions, refuses_legacy, pass_headers, user_header from servers where id = any($1) and listing is null", ids)
            .fetch_all(&mut *db)
            .await?;
        let mut all = Publications::default();
        for row in rows {
            let id = ServerId(row.id);
            let org = OrgId(row.org_id);
            let settings = &self.settings;
            let entry = match Endpoint::open(
                &settings.storage_keys,
                org,
                id,
                &crate::servers::StoredUrl { masked: row.url, sealed: row.sealed_url },
                row.sealed_headers.as_deref(),
            ) {
                _ if row.deleted_at.is_some() => None,
                Ok(Endpoint { url, headers }) => {
                    let mut tools =
                        published_tools(db, id, &row.on_change, row.record_arguments).await?;
                    tools.awaits_first_list = row.awaits_first_list;
                    let connections = row.connection_mode.map(|mode| mode.parse()).transpose()?;
                    let mut entry = ServerEntry::new(
                        id,
                        url,
                        &headers,
                        tools,
                        connections,
                        &settings.publish_keys,
                    );
                    entry.eras = match row.protocol_versions.first() {
                        Some(used) if used.as_str() < MODERN_VERSION => Eras::Legacy,
                        _ if row.refuses_legacy => Eras::Modern,
                        _ => Eras::Both,
                    };
                    (entry.pass_headers, entry.user_header) = (row.pass_headers, row.user_header);
                    entry.offer = published_offer(db, id).await?.map(Box::new);
                    Some(Entry::Server(entry))
                }
                Err(error) => {
                    tracing::debug!(error = cause_chain(&error), "a server can't be published");
                    all.unopened.push(row.id);
                    continue;
                }
            };
            all.entries.push(Publication { id: row.id, version: row.version, entry });
        }
        Ok(all)
    }
}

async fn policy_publications(db: &mut PgConnection, ids: &[Uuid]) -> Result<Vec<Publication>> {
    let rows = sqlx::query!(
        r#"select p.id, p.version, p.version + use_changes + (deleted_at is not null)::int as "published_version!",
               case when is_used and deleted_at is null then v.text end as text
           from policies p join policy_versions v on v.policy_id = p.id and v.version = p.version where p.id = any($1)"#,
        ids,
    )
    .fetch_all(db)
    .await?;
    let publications = rows.into_iter().map(|row| Publication {
        id: row.id,
        version: row.published_version,
        entry: row.text.map(|text| Entry::Policy(PolicyEntry { version: row.version, text })),
    });
    Ok(publications.collect())
}

async fn grant_publications(db: &mut PgConnection, ids: &[Uuid]) -> Result<Vec<Publication>> {
    let rows = sqlx::query!(
        "select id, org_id, version, server_id, policy_id, token_hash, mode, expires_at, revoked_at from grants where id = any($1)",
        ids,
    )
    .fetch_all(db)
    .await?;
    rows.into_iter()
        .map(|row| {
            let grant = GrantEntry {
                org: row.org_id.into(),
                server: row.server_id.into(),
                policy: row.policy_id.map(PolicyId),
                token_hash: token_hash(row.token_hash)?,
                expires_at: row.expires_at,
                is_shadow: row.mode == crate::grants::Mode::Shadow.as_str(),
            };
            Ok(Publication {
                id: row.id,
                version: row.version,
                entry: row.revoked_at.is_none().then_some(Entry::Grant(grant)),
            })
        })
        .collect()
}

fn token_hash(stored: Option<Vec<u8>>) -> Result<Option<TokenHash>> {
    stored.map(|hash| hash[..].try_into().map(TokenHash).map_err(Error::internal)).transpose()
}

async fn pass_publications(
    db: &mut PgConnection,
    ids: &[Uuid],
    has_passwords: bool,
) -> Result<Vec<Publication>> {
    let rows = sqlx::query!(
        "select id, version, name, grant_id, user_id, token_hash, least(expires_at, access_until(org_id, user_id, $2)) as expires_at, revoked_at, narrowing,
                group_names(org_id, user_id) as groups,
                (select email from users where id = p.user_id), (select role from memberships where (org_id, user_id) = (p.org_id, p.user_id))
         from passes p where id = any($1)",
        ids,
        has_passwords,
    );
    let publications = rows.fetch_all(db).await?.into_iter().map(|row| {
        let pass = PassEntry {
            grant: row.grant_id.into(),
            user: row.user_id.into(),
            name: row.name,
            person: Person {
                email: row.email,
                role: row.role,
                groups: row.groups.unwrap_or_default(),
            },
            narrowing: crate::oauth::read_narrowing(row.narrowing)?,
            token_hash: token_hash(row.token_hash)?,
            expires_at: row.expires_at,
        };
        Ok(Publication {
            id: row.id,
            version: row.version,
            entry: row.revoked_at.is_none().then_some(Entry::Pass(pass)),
        })
    });
    publications.collect()
}
