//! Listing the calls that match a filter, as far as the actor may see them.

use sqlx::PgConnection;

use toolgate_core::json::Json;

use super::view::{Call, CallFilter, Cursor, calls};
use crate::grants::require_grant;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result};

/// Values are encrypted, so finding one means reading them.
const CALLS_READ_AT_ONCE: i64 = 1000;
const READS_FOR_A_PAGE: usize = 10;

fn holds(value: Json<'_>, wanted: &str) -> bool {
    match (value.members(), value.elements()) {
        (Some(mut members), _) => members.any(|member| holds(member.value, wanted)),
        (_, Some(mut elements)) => elements.any(|element| holds(element, wanted)),
        _ => value.as_str().as_deref().unwrap_or(value.raw()).to_lowercase().contains(wanted),
    }
}

/// Fails where it names what the organization doesn't have.
async fn resolve(db: &mut PgConnection, filter: &mut CallFilter) -> Result<()> {
    if let Some(grant) = filter.grant_id {
        require_grant(db, grant).await?;
    }
    for id in
        [filter.server_id.map(|id| id.0), filter.toolbox_id.map(|id| id.0)].into_iter().flatten()
    {
        let known = sqlx::query_scalar!("select listing from servers where id = $1", id);
        // The overview names a toolbox as it does a server.
        if known
            .fetch_optional(&mut *db)
            .await?
            .ok_or(Error::NotFound("server or toolbox"))?
            .is_some()
        {
            filter.server_id.take_if(|server| server.0 == id);
            filter.toolbox_id = Some(id.into());
        }
    }
    Ok(())
}

impl ControlPlane {
    /// Gives the place to go on from, where there may be more.
    async fn find_calls(
        &self,
        db: &mut PgConnection,
        filter: &CallFilter,
        mut before: Option<Cursor>,
        most: usize,
    ) -> Result<(Vec<Call>, Option<Cursor>)> {
        let wanted = filter.value.as_ref().map(|value| value.trim().to_lowercase());
        let rows = if wanted.is_some() { CALLS_READ_AT_ONCE } else { most as i64 + 1 };
        let mut found = Vec::new();
        for _ in 0..READS_FOR_A_PAGE {
            let read = calls(db, &self.settings.storage_keys, filter, None, before, rows).await?;
            let is_last = (read.len() as i64) < rows;
            for call in read {
                if found.len() == most {
                    return Ok((found, before));
                }
                before = Some(call.cursor());
                let has = |wanted: &String| {
                    call.arguments.as_ref().is_some_and(|values| holds(Json::of(values), wanted))
                };
                if wanted.as_ref().is_none_or(has) {
                    found.push(call);
                }
            }
            if is_last {
                return Ok((found, None));
            }
        }
        Ok((found, before))
    }

    /// A member gets their own calls, whatever the filter.
    pub async fn list_calls(
        &self,
        actor: &Actor,
        filter: &CallFilter,
        page: &PageRequest,
    ) -> Result<Page<Call>> {
        let is_own = filter.user_id.is_none_or(|id| id == actor.user)
            && filter
                .user
                .as_ref()
                .is_none_or(|address| address.trim().to_lowercase() == actor.email);
        let mut db =
            self.authorize(actor, if is_own { Action::ReadOwn } else { Action::Read }).await?;
        let mut filter = filter.clone();
        let most = page.rows()? as usize - 1;
        if db.sees_all_rows {
            resolve(&mut db, &mut filter).await?;
            let (mut items, next) = self.find_calls(&mut db, &filter, page.cursor()?, most).await?;
            drop(db);
            self.add_causes(actor, &mut items).await;
            return Ok(Page { items, next_cursor: next.map(|cursor| cursor.to_string()) });
        }

        if let Some(grant) = filter.grant_id {
            require_grant(&mut db, grant).await?;
        }
        filter.user_id = Some(actor.user);
        // A cursor holds a call's place in the organization's log.
        let (keys, context) =
            (&self.settings.storage_keys, [b"cursor", &actor.user.0.as_bytes()[..]]);
        let opened = page.cursor.as_deref().filter(|sealed| !sealed.is_empty()).map(|sealed| {
            keys.open_text(&context, sealed)
                .ok()
                .and_then(|text| String::from_utf8(text).ok())
                .unwrap_or_else(|| "?".to_owned())
        });
        let before = PageRequest { cursor: opened, limit: None }.cursor()?;
        let (items, next) = self.find_calls(&mut db, &filter, before, most).await?;
        Ok(Page {
            items: items.into_iter().map(Call::for_member).collect(),
            next_cursor: next.map(|cursor| keys.seal_text(&context, cursor.to_string().as_bytes())),
        })
    }
}
