//! Asking a server for its tools, and storing what came of it.

use std::collections::HashSet;

use serde_json::json;
use toolgate_client::{AuthPosture, Discovery, DiscoveryError, DiscoveryLimits, discover_fully};
use toolgate_core::ids::ServerId;
use toolgate_core::pin::Pinned;
use toolgate_core::pin::Sighting;
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_core::word_enum;
use toolgate_egress::SendError;
use toolgate_workload::{Owner, Turn};

use super::endpoint::Endpoint;
use super::pinning::{Noticed, observe};
use crate::change::Change;
use crate::notices::Notice;
use crate::{ControlPlane, Error, Result};
use toolgate_risk::Showing;

word_enum! {
    /// How the last contact with a server went.
    pub enum Health {
        Ok = "ok",
        Unreachable = "unreachable",
        /// Its address is one that the gateway may not dial.
        Blocked = "blocked",
        /// It wants a credential, or refused the one that it was given.
        Unauthorized = "unauthorized",
        /// It answers, but not as MCP requires or not within the limits.
        Error = "error",
    }
}

pub(crate) struct Survey {
    pub discovery: Result<Discovery, DiscoveryError>,
    pub auth: AuthPosture,
    /// For a long list, while it is in memory.
    _turn: Option<Turn>,
}

/// A list is fetched within this first, and a longer one again once it has its turn.
const SHORT_LIST_BYTES: usize = 2 << 20;

impl Health {
    fn of(error: &DiscoveryError) -> Self {
        match error {
            DiscoveryError::Send(SendError::Blocked(_)) => Self::Blocked,
            DiscoveryError::Send(_) | DiscoveryError::Timeout(_) => Self::Unreachable,
            DiscoveryError::Unauthorized { .. } => Self::Unauthorized,
            _ => Self::Error,
        }
    }
}

impl ControlPlane {
    /// Slow, so never called inside a transaction.
    pub(crate) async fn survey(&self, owner: Owner, endpoint: &Endpoint) -> Result<Survey> {
        let turn = self.queues.discoveries.turn(owner).await?;
        let mut bare = Endpoint { headers: Default::default(), ..endpoint.clone() };
        // A key may be in the query.
        bare.url.set_query(None);
        let plane = self.clone();
        let uri = endpoint.uri()?;
        let bare_uri = bare.uri()?;
        let headers = endpoint.headers.clone();
        let caller = std::sync::Arc::new(());
        let is_awaited = std::sync::Arc::downgrade(&caller);
        // In a task of its own, so that its sessions are closed even if the caller leaves.
        let surveying = tokio::spawn(async move {
            let egress = &plane.settings.egress;
            let limits = plane.settings.limits.discovery;
            let _turn = turn;
            let short =
                DiscoveryLimits { max_bytes: limits.max_bytes.min(SHORT_LIST_BYTES), ..limits };
            let (discovery, long_turn) = match discover_fully(egress, &uri, &headers, short).await {
                Err(DiscoveryError::TooManyBytes(bytes)) if bytes < limits.max_bytes => {
                    let turn = plane.queues.long_lists.turn(owner).await?;
                    if is_awaited.strong_count() == 0 {
                        return Err(Error::internal("the caller has left"));
                    }
                    (discover_fully(egress, &uri, &headers, limits).await, Some(turn))
                }
                discovery => (discovery, None),
            };
            let auth = match &discovery {
                outcome if headers.is_empty() && uri == bare_uri => {
                    AuthPosture::of(outcome.as_ref(), egress, &uri, limits).await
                }
                Ok(_) | Err(DiscoveryError::Unauthorized { .. }) => {
                    AuthPosture::probe(egress, &bare_uri, limits).await
                }
                Err(_) => AuthPosture::Unknown,
            };
            Ok(Survey { discovery, auth, _turn: long_turn })
        });
        surveying.await.map_err(Error::internal)?
    }

    /// What stands in for discovery, for a local server that comes with its tools.
    pub(super) fn reported(&self, tools: Option<Vec<ToolDefinition>>) -> Result<Option<Survey>> {
        let (Some(tools), most) = (tools, self.settings.limits.discovery.max_tools) else {
            return Ok(None);
        };
        if tools.len() > most
            || tools.iter().map(ToolDefinition::name).collect::<HashSet<_>>().len() < tools.len()
        {
            return Err(Error::invalid(
                "tools",
                format!("`tools` takes up to {most} tools, each with a name of its own."),
            ));
        }
        let tools = tools
            .iter()
            .map(|tool| ToolDefinition::read(tool.json().raw()))
            .collect::<Result<_, _>>();
        let tools = tools.map_err(|why| Error::invalid("tools", format!("In `tools`, {why}.")))?;
        Ok(Some(Survey {
            _turn: None,
            discovery: Ok(Discovery { tools, ..Discovery::default() }),
            auth: AuthPosture::Local,
        }))
    }

    /// The same for a registered server, with its connected account if it has one.
    pub(super) async fn survey_connected(
        &self,
        owner: Owner,
        id: ServerId,
        endpoint: &Endpoint,
    ) -> Result<Survey> {
        let mut endpoint = endpoint.clone();
        let used = self.authorize_discovery(id, &mut endpoint).await?;
        let survey = self.survey(owner, &endpoint).await?;
        let (Some((connection, version)), Err(DiscoveryError::Unauthorized { status, challenge })) =
            (used, &survey.discovery)
        else {
            return Ok(survey);
        };
        if challenge.wants_scope {
            self.want_scope(connection, challenge.scope.as_deref().unwrap_or_default()).await?;
        } else if *status == http::StatusCode::UNAUTHORIZED {
            self.renew(connection, version).await.map_err(Error::internal)?;
            if self
                .authorize_discovery(id, &mut endpoint)
                .await?
                .is_some_and(|renewed| Some(renewed) != used)
            {
                return self.survey(owner, &endpoint).await;
            }
        }
        Ok(survey)
    }

    /// A failure leaves the tools that were known as they are.
    pub(super) async fn store_survey(
        &self,
        change: &mut Change<'_>,
        id: ServerId,
        survey: Survey,
    ) -> Result<Noticed> {
        let failure = survey.discovery.as_ref().err();
        let found = survey.discovery.as_ref().ok();
        if failure.map(Health::of) == Some(Health::Unauthorized) {
            let working = sqlx::query_scalar!(
                "select name from servers where id = $1 and health <> 'unauthorized' and pinned_at is not null and connection_mode is null",
                id.0
            );
            if let Some(name) = working.fetch_optional(change.db()).await? {
                let org = change.org();
                Notice::credential_failing(id, &name).queue(change.db(), org).await?;
            }
        }
        let storing = sqlx::query_scalar!(
            r#"update servers s set checked_at = now(), health = $2, problem = $3, auth = coalesce(nullif($4, 'unknown'), s.auth),
                   warnings = coalesce($5, s.warnings), protocol_versions = coalesce($6, s.protocol_versions),
                   self_description = coalesce($7, s.self_description), resources = coalesce($8, s.resources),
                   refuses_legacy = coalesce($9, s.refuses_legacy)
               from servers old where s.id = $1 and old.id = $1
               returning (s.protocol_versions, s.refuses_legacy) <> (old.protocol_versions, old.refuses_legacy)
                   or (s.self_description, s.resources) is distinct from (old.self_description, old.resources)
                       and exists (select from toolbox_members where server_id = $1) as "is_news!""#,
            id.0,
            failure.map_or(Health::Ok, Health::of).as_str(),
            failure.map(|error| printable(&error.to_string(), 500).into_owned()),
            survey.auth.as_str(),
            found.map(|found| &found.warnings[..]),
            found.map(|found| &found.protocol_versions[..]),
            found.map(|found| {
                json!({"serverInfo": found.server_info, "capabilities": found.capabilities})
                    .to_string()
            }),
            found
                .and_then(|found| found.resources.as_ref())
                .map(serde_json::to_string)
                .transpose()?,
            found.and_then(|found| found.refuses_legacy),
        );
        if storing.fetch_one(change.db()).await? {
            super::republish(change, id).await?;
        }
        let Ok(found) = survey.discovery else { return Ok(Noticed::default()) };
        let mut noticed = Noticed::default();
        let max_tools = self.settings.limits.discovery.max_tools;
        // Tools come last, since they end a server's first showing.
        let lists = [
            (Pinned::Instructions, Some(Vec::from_iter(found.instructions))),
            (Pinned::Prompt, found.prompts),
            (Pinned::Tool, Some(found.tools)),
        ];
        for (kind, list) in lists {
            let Some(list) = list else { continue };
            let sightings =
                list.into_iter().map(|tool| Sighting { kind, tool, is_held: false }).collect();
            noticed +=
                observe(change, id, Showing { kind, sightings, is_whole: true, max_tools }).await?;
        }
        Ok(noticed)
    }
}
