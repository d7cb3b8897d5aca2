//! The outside services that a policy's `check` can name.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::ids::{self, CheckId, OrgId};
use toolgate_core::seal::Keyring;
use toolgate_ledger::CheckEntry;
use utoipa::ToSchema;

use crate::change::Deed;
use crate::publishing::republish_organization;
use crate::quota::Quota;
use crate::servers::parse_url;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Saved};

const USUAL_TIMEOUT_MS: u32 = 5000;
const MAX_TIMEOUT_MS: u32 = 30_000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCheck {
    /// What policies call it: letters, digits, `_` and `-`.
    pub name: String,
    /// It is stored encrypted, and only its host is shown again.
    pub url: String,
    /// How long it has to answer: 5,000 unless given, and at most 30,000.
    pub timeout_ms: Option<u32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Check {
    pub id: CheckId,
    pub name: String,
    /// Its URL's host.
    pub label: String,
    pub timeout_ms: i32,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedCheck {
    #[serde(flatten)]
    pub check: Check,
    /// What its requests' signatures are checked with. Shown once.
    pub secret: String,
}

/// `None` if these keys don't open one of them.
pub(crate) async fn load_checks(
    db: &mut PgConnection,
    org: OrgId,
    keys: &Keyring,
) -> Result<Option<Vec<CheckEntry>>> {
    let rows = sqlx::query!("select id, sealed_entry from checks where org_id = $1", org.0)
        .fetch_all(db)
        .await?;
    Ok(rows
        .iter()
        .map(|row| {
            serde_json::from_slice(
                &keys.open(&[b"check", row.id.as_bytes()], &row.sealed_entry).ok()?,
            )
            .ok()
        })
        .collect())
}

impl ControlPlane {
    /// For warning of a check that this policy's text names and the organization lacks.
    pub(super) async fn check_names(&self, org: OrgId, text: &str) -> Result<Vec<String>> {
        if !text.contains("check") {
            return Ok(Vec::new());
        }
        let mut db = self.authorize(&Actor::system(org), Action::Read).await?;
        Ok(sqlx::query_scalar!("select name from checks").fetch_all(&mut *db).await?)
    }

    pub async fn register_check(&self, actor: &Actor, new: NewCheck) -> Result<Saved<IssuedCheck>> {
        let mut change = self.change(actor, Action::ManageChecks).await?;
        let name = new.name.trim().to_owned();
        if !toolgate_policy::is_label(&name) {
            return Err(Error::invalid(
                "name",
                "`name` can have only letters, digits, `_` and `-`, in at most 64 bytes.",
            ));
        }
        let url = parse_url(&new.url).map_err(|_| {
            Error::invalid(
                "url",
                "`url` must be an http or https URL with no user name or password.",
            )
        })?;
        let timeout_ms = new.timeout_ms.unwrap_or(USUAL_TIMEOUT_MS);
        if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
            return Err(Error::invalid(
                "timeout_ms",
                format!("`timeout_ms` must be from 1 to {MAX_TIMEOUT_MS}."),
            ));
        }
        let check = Check {
            id: ids::generate(),
            name: name.clone(),
            label: url.authority().to_owned(),
            timeout_ms: timeout_ms as i32,
        };
        let entry =
            CheckEntry { name, url, secret: toolgate_egress::signing::new_secret(), timeout_ms };
        let inserting = sqlx::query!(
            "insert into checks (id, org_id, name, label, timeout_ms, sealed_entry) values ($1, $2, $3, $4, $5, $6) on conflict do nothing",
            check.id.0,
            actor.org.0,
            check.name,
            check.label,
            check.timeout_ms,
            self.settings
                .storage_keys
                .seal(&[b"check", check.id.0.as_bytes()], &serde_json::to_vec(&entry)?),
        );
        if inserting.execute(change.db()).await?.rows_affected() == 0 {
            return Err(Error::Conflict(format!(
                "There is already a check named {}. Remove it first.",
                check.name
            )));
        }
        Quota::Checks.check(change.db()).await?;
        republish_organization(&mut change).await?;
        let deed = Deed::new(
            "check.registered",
            check.id.0,
            format!("Registered the check {} at {}", check.name, check.label),
        );
        change.commit(deed, IssuedCheck { check, secret: entry.secret }).await
    }

    pub async fn list_checks(&self, actor: &Actor, page: &PageRequest) -> Result<Page<Check>> {
        let listing = sqlx::query_as!(
            Check,
            "select id, name, label, timeout_ms from checks where id < $1 order by id desc limit $2",
            page.before()?,
            page.rows()?
        );
        let checks = listing.fetch_all(&mut *self.authorize(actor, Action::Read).await?).await?;
        page.page(checks.into_iter().map(Ok), |check| check.id)
    }

    /// What a policy would have it check is refused from the next call on.
    pub async fn delete_check(&self, actor: &Actor, id: CheckId) -> Result<Saved<()>> {
        let mut change = self.change(actor, Action::ManageChecks).await?;
        let deleting = sqlx::query_scalar!("delete from checks where id = $1 returning name", id.0);
        let name = deleting.fetch_optional(change.db()).await?.ok_or(Error::NotFound("check"))?;
        republish_organization(&mut change).await?;
        change
            .commit(Deed::new("check.deleted", id.0, format!("Removed the check {name}")), ())
            .await
    }
}
