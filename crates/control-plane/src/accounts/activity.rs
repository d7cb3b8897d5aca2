//! Reading the activity log. Changes write it as they commit.

use serde::{Deserialize, Serialize};
use toolgate_core::clock::DateTime;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{Action, Actor, ControlPlane, Page, PageRequest, Result};

#[derive(Debug, Serialize, ToSchema)]
pub struct Activity {
    pub id: Uuid,
    pub at: DateTime,
    /// The email address of whoever made the change.
    pub actor: String,
    /// The key that they used, if any.
    pub api_key_id: Option<Uuid>,
    /// Such as `grant.revoked`.
    pub action: String,
    pub subject_id: Uuid,
    pub summary: String,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActivityFilter {
    /// One such as `grant.revoked`, or several with commas between them.
    pub action: Option<String>,
}

impl ControlPlane {
    pub async fn list_activity(
        &self,
        actor: &Actor,
        filter: &ActivityFilter,
        page: &PageRequest,
    ) -> Result<Page<Activity>> {
        let rows = sqlx::query_as!(
            Activity,
            "select id, at, actor, api_key_id, action, subject_id, summary from activity
             where id < $1 and ($3::text is null or action = any(string_to_array($3, ','))) order by id desc limit $2",
            page.before()?,
            page.rows()?,
            filter.action.as_ref().map(|actions| actions.replace([' ', '\0'], "")),
        )
        .fetch_all(&mut *self.authorize(actor, Action::Read).await?)
        .await?;
        page.page(rows.into_iter().map(Ok), |activity| activity.id)
    }
}
