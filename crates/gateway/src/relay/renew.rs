//! When a server refuses its OAuth token. A 401 means that the request didn't run, so it may be sent once more.

use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use tokio::time::{sleep, timeout};
use toolgate_ledger::Trouble;
use toolgate_mcp::challenge::Challenge;

use super::whole::discard;
use super::{Exchange, Failure, UpstreamResponse};
use crate::rules::Ending;

const PATIENCE: Duration = Duration::from_secs(6);
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Exchange {
    async fn report(&self, wanted_scope: Option<String>) -> Option<Trouble> {
        let connection = self.route.connection.as_ref()?;
        let trouble =
            Trouble { connection: connection.id, version: connection.version, wanted_scope };
        self.gateway
            .routes
            .ledger
            .report_trouble(self.route.grant.org.shard(), &trouble)
            .await
            .ok()
            .map(|()| trouble)
    }

    /// Waits for the connection's next version, and moves to it.
    async fn renew(&mut self) -> Option<()> {
        let (trouble, routes) = (self.report(None).await?, &self.gateway.routes);
        while routes
            .ledger
            .versions(self.route.grant.org.shard(), &[trouble.connection.0])
            .await
            .ok()?
            == [trouble.version]
        {
            sleep(LOOK_EVERY).await;
        }
        let route =
            routes.reload(self.route.rules.identity.grant, self.route.credential).await.ok()?;
        // The call was admitted for the server as it was.
        self.route = Some(route).filter(|route| route.upstream.uri == self.route.upstream.uri)?;
        Some(())
    }

    pub(super) async fn send_renewing(
        &mut self,
        request: &Parts,
    ) -> Result<UpstreamResponse, Failure> {
        let mut response = self.send(request).await?;
        if self.route.connection.is_none() {
            return Ok(response);
        }
        if self.status == StatusCode::UNAUTHORIZED
            && timeout(PATIENCE, Box::pin(self.renew())).await == Ok(Some(()))
        {
            if self.route.lacks_connection() {
                return Err(Failure(
                    Ending::REJECTED,
                    self.gateway.connect_advice(&self.route, "is no longer connected"),
                ));
            }
            discard(response);
            // Whatever becomes of the second attempt, the first one's status says nothing of it.
            self.status = StatusCode::OK;
            response = Box::pin(self.send(request)).await?;
        }
        match Challenge::of(response.headers()) {
            Challenge { wants_scope: true, scope, .. } if self.status == StatusCode::FORBIDDEN => {
                Box::pin(self.report(Some(scope.unwrap_or_default()))).await;
                self.status = StatusCode::OK;
                Err(Failure(
                    Ending::REJECTED,
                    self.gateway.connect_advice(&self.route, "needs more access for this"),
                ))
            }
            _ => Ok(response),
        }
    }
}
