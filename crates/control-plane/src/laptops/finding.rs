//! Which of the organization's servers an entry in someone's config stands for, and their way to it.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::ids::{GrantId, ServerId};
use toolgate_core::masking::without_secrets;
use toolgate_core::seal::Keyring;
use toolgate_core::token::fingerprint;
use url::Url;
use utoipa::ToSchema;

use crate::grants::Grant;
use crate::servers::{StoredUrl, parse_url};
use crate::{Action, Actor, ControlPlane, Result};

#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WantedServer {
    pub name: String,
    /// For a remote server. A key in its query is left out, and any other value, or part of its path, may be given as its fingerprint.
    pub url: Option<String>,
    /// For a local one, such as `npm:@playwright/mcp`. Where either side names none, the name decides.
    pub package: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FoundServer {
    /// A team URL that is open to you: the server's own, or else a toolbox's.
    pub grant: Option<Grant>,
    /// For a member, null unless there is such a URL.
    pub server_id: Option<ServerId>,
}

fn address_of(url: &Url) -> String {
    let mut url = without_secrets(url);
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    url.into()
}

fn is_same_address(own: &str, wanted: &str) -> bool {
    let parts = |address| Vec::from_iter(str::split(address, ['/', '?', '&', '=']));
    let (own, wanted) = (parts(own), parts(wanted));
    own.len() == wanted.len()
        && own
            .iter()
            .zip(wanted)
            .all(|(own, wanted)| *own == wanted || fingerprint(own.as_bytes()) == wanted)
}

impl WantedServer {
    /// Oldest first.
    pub(super) async fn matches(
        &self,
        db: &mut PgConnection,
        keys: &Keyring,
    ) -> Result<Vec<ServerId>> {
        let address = self.url.as_deref().map(parse_url).transpose()?.as_ref().map(address_of);
        let listing = sqlx::query!(
            r#"select id, name, url, sealed_url, package, auth = 'local' as "is_local!" from servers where deleted_at is null and listing is null order by id"#
        );
        let mut all = listing.fetch_all(db).await?;
        all.retain(|server| match (&address, self.package.as_ref().zip(server.package.as_ref())) {
            (Some(address), _) => {
                let stored =
                    StoredUrl { masked: server.url.clone(), sealed: server.sealed_url.clone() };
                let url = stored.open_or_masked(keys, server.id.into());
                url.parse().is_ok_and(|url| is_same_address(&address_of(&url), address))
            }
            (None, Some((wanted, own))) => server.is_local && wanted.eq_ignore_ascii_case(own),
            (None, None) => {
                server.is_local && server.name.to_lowercase() == self.name.trim().to_lowercase()
            }
        });
        Ok(all.into_iter().map(|server| server.id.into()).collect())
    }
}

impl ControlPlane {
    pub async fn find_server(&self, actor: &Actor, wanted: &WantedServer) -> Result<FoundServer> {
        let mut db = self.authorize(actor, Action::ReadOwn).await?;
        let servers = wanted.matches(&mut db, &self.settings.storage_keys).await?;
        // One that names the person or their group was meant for them.
        let finding = sqlx::query!(
            r#"select g.id, open.server_id as "server_id!" from servers_open_to($1) open join grants g on g.id = grant_id
               where open.server_id = any($2) and policy_id is not null order by mode = 'shadow', toolbox_id is not null, members is null and groups is null, g.id limit 1"#,
            actor.user.0,
            &Vec::from_iter(servers.iter().map(|id| id.0)),
        );
        Ok(match finding.fetch_optional(&mut *db).await? {
            Some(open) => FoundServer {
                grant: Some(self.visible_grant(&mut db, actor, GrantId(open.id)).await?),
                server_id: Some(open.server_id.into()),
            },
            None => FoundServer {
                grant: None,
                server_id: servers.first().copied().filter(|_| db.sees_all_rows),
            },
        })
    }
}
