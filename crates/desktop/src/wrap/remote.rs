//! Judging by a gateway. It gets each request, the list of tools and how each call ended, and never a result.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::future::OptionFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use toolgate_core::json::Json;
use toolgate_egress::{Egress, ResponseBody};
use toolgate_engine::confirmation::{self, Question};
use toolgate_engine::delegated::{
    ADMIT, ENDED, FORMS, Inspected, MARK, NO_FORMS, OFFERS, Permission, Receipt, Report, Ruling,
    SETTLE, STEP, Withheld,
};
use toolgate_engine::ledger::{Ending, Refund};
use toolgate_engine::{Failure, ListChange, Refused, Released, Summary};
use toolgate_host::files::say;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR, INVALID_PARAMS};
use toolgate_mcp::{Message, Method, headers, sse};
use url::Url;

use super::judge::Judge;
use super::pipes::{OpenRequest, Pipes, lock};

const RETRY_SECONDS: [u64; 6] = [1, 2, 4, 8, 15, 30];
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// The gateway's streams are kept alive more often than this.
const SILENCE: Duration = Duration::from_secs(25);
const RECONNECT_AFTER: Duration = Duration::from_secs(3);
const EVENT_BYTES: usize = 32 << 20;

struct Gateway {
    egress: Egress,
    uri: Uri,
    headers: HeaderMap,
}

pub(super) struct RemoteJudge {
    gateway: Arc<Gateway>,
    /// The last one, which says what the client must not be told.
    permission: Mutex<Option<Arc<Permission>>>,
    /// The grant is revoked or paused.
    is_ended: watch::Sender<bool>,
    /// The server's own `requestState` stays on this machine, under the one that the client was given.
    own_states: Mutex<HashMap<String, Option<String>>>,
    reports: TaskTracker,
}

/// Dropping it reports the call as cancelled.
struct LentPermit<'a> {
    judge: &'a RemoteJudge,
    sealed: Option<String>,
    method: Method,
    inspected: Inspected,
}

async fn whole(response: Response<ResponseBody>) -> anyhow::Result<Bytes> {
    Ok(timeout(ANSWER_TIME, response.into_body().collect()).await??.to_bytes())
}

/// The data of the next events that have any.
async fn next_events(
    body: &mut ResponseBody,
    reader: &mut sse::Reader,
) -> anyhow::Result<Vec<Vec<u8>>> {
    loop {
        let chunk = timeout(SILENCE, body.frame())
            .await?
            .context("its stream ended")??
            .into_data()
            .unwrap_or_default();
        let data =
            Vec::from_iter(reader.push(&chunk).into_iter().filter_map(|item| {
                if let sse::Item::Event(event) = item { event.data } else { None }
            }));
        if !data.is_empty() {
            return Ok(data);
        }
    }
}

impl Gateway {
    async fn send(
        &self,
        step: HeaderValue,
        body: Option<String>,
    ) -> anyhow::Result<Response<ResponseBody>> {
        self.send_offering(step, body, false).await
    }

    async fn send_offering(
        &self,
        step: HeaderValue,
        body: Option<String>,
        offers_forms: bool,
    ) -> anyhow::Result<Response<ResponseBody>> {
        let mut all = self.headers.clone();
        let method = if body.is_some() { http::Method::POST } else { http::Method::GET };
        all.insert(STEP, step);
        all.insert(OFFERS, if offers_forms { FORMS } else { NO_FORMS });
        Ok(timeout(
            ANSWER_TIME,
            self.egress.send(method, self.uri.clone(), all, body.unwrap_or_default().into()),
        )
        .await
        .context("it did not answer in time")??)
    }

    /// The ruling that ends a wait for approval. On the way the gateway may have a form for the client.
    async fn await_ruling(
        &self,
        events: &mut ResponseBody,
        pipes: &Pipes,
    ) -> anyhow::Result<Vec<u8>> {
        let mut reader = sse::Reader::new(EVENT_BYTES);
        let mut asking = None;
        loop {
            tokio::select! {
                Some(answer) = OptionFuture::from(asking.as_mut()) => {
                    asking = None;
                    self.send(ADMIT, Some(answer)).await?;
                }
                messages = next_events(events, &mut reader) => for message in messages? {
                    if let Some(question) = Question::read(&message) {
                        let id = question.id.clone();
                        asking = Some(Box::pin(async move { pipes.ask(question).await.message(&id) }));
                    } else if Reply::read_all(&message).iter().all(Reply::is_response) {
                        return Ok(message);
                    } else {
                        asking = None;
                    }
                },
            }
        }
    }

    /// The error is that the gateway gave no ruling.
    async fn ask(
        &self,
        request: &Message<'_>,
        open: &mut OpenRequest<'_>,
    ) -> anyhow::Result<Ruling> {
        let offers_forms = open.pipes.state().offers_forms;
        let mut response =
            self.send_offering(ADMIT, Some(request.text.to_owned()), offers_forms).await?;
        let status = response.status();
        let body = if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            open.give_up_turn();
            self.await_ruling(response.body_mut(), open.pipes).await?.into()
        } else {
            whole(response).await?
        };
        match Ruling::read(status, &body, request.id.map_or("null", Json::raw)) {
            Some(ruling) => Ok(ruling),
            None if status.is_client_error() => {
                bail!("what is at that address answered HTTP {status}, so check the proxy URL")
            }
            None => bail!("it answered HTTP {status}"),
        }
    }

    /// Sets the marks that a message's finds lead to, and otherwise withholds it.
    async fn commit(&self, mut inspected: Inspected) -> Inspected {
        if let Some(marks) = inspected.marks.take()
            && !self
                .send(MARK, Some(marks))
                .await
                .is_ok_and(|response| response.status() == StatusCode::OK)
        {
            inspected.withheld = Some(Withheld::unreadable(
                "What inspection found sets a mark, and that could not be recorded.",
            ));
        }
        inspected
    }

    async fn report(&self, report: &Report) -> anyhow::Result<Receipt> {
        let response = self.send(SETTLE, Some(serde_json::to_string(report)?)).await?;
        let status = response.status();
        let body = whole(response).await?;
        match serde_json::from_slice::<Value>(&body)?["error"]["message"].as_str() {
            None if status == StatusCode::OK => Ok(serde_json::from_slice(&body)?),
            words => bail!("{}", words.unwrap_or(status.as_str())),
        }
    }
}

impl RemoteJudge {
    pub fn new(egress: Egress, url: &Url, token: &str) -> anyhow::Result<Self> {
        let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .context("the token has a character that no token has")?;
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, bearer),
            (CONTENT_TYPE, headers::JSON),
            (ACCEPT, headers::ACCEPT_BOTH),
            (USER_AGENT, headers::USER_AGENT),
        ]);
        Ok(Self {
            gateway: Arc::new(Gateway { egress, uri: url.as_str().parse()?, headers }),
            permission: Mutex::default(),
            is_ended: watch::Sender::new(false),
            own_states: Mutex::default(),
            reports: TaskTracker::new(),
        })
    }

    /// The task ends after the first try. A permit is settled once, however often it is reported.
    fn report_in_background(&self, report: Report) -> tokio::task::JoinHandle<()> {
        let (gateway, retries) = (self.gateway.clone(), self.reports.clone());
        self.reports.spawn(async move {
            let Err(error) = gateway.report(&report).await else { return };
            say(format_args!(
                "a call's outcome was not recorded, and is sent again for a minute: {error}"
            ));
            retries.spawn(async move {
                for seconds in RETRY_SECONDS {
                    sleep(Duration::from_secs(seconds)).await;
                    if gateway.report(&report).await.is_ok() {
                        return;
                    }
                }
            });
        })
    }

    /// Steps 5 to 7.
    async fn carry_out(
        &self,
        mut permit: LentPermit<'_>,
        permission: &Permission,
        request: &Message<'_>,
        message: String,
        open: &mut OpenRequest<'_>,
    ) -> Result<Released, String> {
        let answer = async {
            open.write(message).await?;
            let mut is_ended = self.is_ended.subscribe();
            tokio::select! {
                text = open.read() => text,
                true = async { is_ended.wait_for(|is_ended| *is_ended).await.is_ok() }, if request.method.may_take_rounds() => {
                    Err(Failure(Ending::CANCELLED, "The grant was revoked or paused.".to_owned()))
                }
            }
        };
        let plan = &permission.for_response;
        let text = match answer.await {
            Ok(text) => text,
            Err(Failure(Ending::WITHHELD, why)) if plan.is_enforced() => {
                permit.settle(Ending::WITHHELD, None).await?;
                return Ok(plan.withhold(Withheld::unreadable(&why), Summary::of(request)));
            }
            Err(Failure(Ending::WITHHELD, why)) => {
                return permit.settle(Ending::FAILED, None).await.and(Err(why));
            }
            Err(Failure(ending, why)) => return permit.settle(ending, None).await.and(Err(why)),
        };
        const MALFORMED: &str = "The server's reply is not JSON-RPC.";
        let inspected = plan.inspect(&Reply::read_all(text.as_bytes()).pop().ok_or(MALFORMED)?);
        permit.inspected = self.gateway.commit(inspected).await;
        if let Some(withheld) = permit.inspected.withheld.take() {
            permit.settle(Ending::WITHHELD, None).await?;
            return Ok(plan.withhold(withheld, Summary::of(request)));
        }
        let text = permit.inspected.redacted.take().unwrap_or(text);
        let reply = Reply::read_all(text.as_bytes()).pop().ok_or(MALFORMED)?;
        let mut receipt = permit.settle(Ending::of(&reply, open.has_begun()), Some(&reply)).await?;
        receipt.request_state.take_if(|_| !permit.method.may_take_rounds());
        if let Some(given) = &receipt.request_state {
            lock(&self.own_states).insert(
                given.clone(),
                reply.payload.present("requestState").map(|own| own.raw().to_owned()),
            );
        }
        Ok(receipt.release(&reply))
    }
}

impl LentPermit<'_> {
    async fn settle(
        &mut self,
        ending: Ending,
        reply: Option<&Reply<'_>>,
    ) -> Result<Receipt, String> {
        let Some(sealed) = self.sealed.take() else {
            return Ok(reply.map(Receipt::without_instructions).unwrap_or_default());
        };
        let mut report = Report::new(sealed, self.method, ending, reply);
        report.finds = std::mem::take(&mut self.inspected.finds);
        if report.changes_reply() {
            let reporting = self.judge.gateway.report(&report).await;
            return reporting.map_err(|error| {
                format!("Toolgate's gateway could not pass the server's reply: {error}")
            });
        }
        let reporting = self.judge.report_in_background(report);
        // The client's next call may need what this one gives back.
        if ending.1 != Refund::Nothing {
            let _ = reporting.await;
        }
        Ok(Receipt::default())
    }
}

impl Drop for LentPermit<'_> {
    fn drop(&mut self) {
        if let Some(sealed) = self.sealed.take() {
            self.judge.report_in_background(Report::new(
                sealed,
                self.method,
                Ending::CANCELLED,
                None,
            ));
        }
    }
}

impl Judge for RemoteJudge {
    async fn serve(&self, request: &Message<'_>, open: &mut OpenRequest<'_>) -> Released {
        let fault =
            |code, why: &str| Released::fault(&Fault::new(code, why), request.id.map(Json::raw));
        let given = request
            .request_state()
            .filter(|state| !confirmation::is_ours(*state))
            .map(|state| state.as_str().unwrap_or_default());
        if given.as_ref().is_some_and(|given| !lock(&self.own_states).contains_key(&**given)) {
            return fault(
                INVALID_PARAMS,
                "The `requestState` is unknown or used up. Make the call again without it.",
            );
        }
        let permission = match self.gateway.ask(request, open).await {
            Ok(Ruling::Permitted(permission)) => {
                // A pause permits no call.
                self.is_ended
                    .send_modify(|is_ended| *is_ended &= !request.method.may_take_rounds());
                Some(lock(&self.permission).insert(permission.into()).clone())
            }
            Ok(Ruling::Refused(reply)) => return reply,
            // A handshake runs nothing, so it needs no permit while the gateway is away, and the client stays connected.
            Err(_)
                if matches!(
                    request.method,
                    Method::Initialize | Method::Discover | Method::Ping
                ) =>
            {
                None
            }
            Err(error) => {
                let why = format!(
                    "Toolgate's gateway can't be reached, so nothing was sent: {error}. Try again shortly."
                );
                return Refused::unavailable(Summary::of(request), why).reply();
            }
        };
        let own_state = given.and_then(|given| lock(&self.own_states).remove(&*given)).flatten();
        let sealed = permission.as_ref().map(|permission| permission.permit.clone());
        let permit = LentPermit {
            judge: self,
            sealed,
            method: request.method,
            inspected: Inspected::default(),
        };
        let permission = permission.unwrap_or_default();
        let Some(message) = permission.for_server(request, own_state.as_deref()) else {
            return fault(
                INTERNAL_ERROR,
                "The arguments could not be changed as the policy says, so nothing was sent.",
            );
        };
        self.carry_out(permit, &permission, request, message, open)
            .await
            .unwrap_or_else(|why| fault(INTERNAL_ERROR, &why))
    }

    async fn relay(&self, method: &str, message: String) -> Option<Released> {
        let permission = lock(&self.permission).clone();
        let Some(permission) = permission.filter(|_| !*self.is_ended.borrow()) else {
            // Until the gateway has said what to look for, only what holds no text passes.
            let is_bare =
                method == "ping" || method == "roots/list" || method.ends_with("/list_changed");
            return Permission::default().release(method, message).filter(|_| is_bare);
        };
        let inspected = permission.for_others.inspect(&Reply::read_all(message.as_bytes()).pop()?);
        let Inspected { redacted, withheld: None, .. } = self.gateway.commit(inspected).await
        else {
            return None;
        };
        permission.release(method, redacted.unwrap_or(message))
    }

    async fn watch(&self, changes: mpsc::Sender<ListChange>) {
        let mut has_missed = false;
        loop {
            match self.gateway.send(ADMIT, None).await {
                Ok(mut stream) if stream.status() == StatusCode::OK => {
                    self.is_ended.send_replace(false);
                    if has_missed {
                        let _ = changes.send(ListChange::Tools).await;
                    }
                    let mut reader = sse::Reader::new(EVENT_BYTES);
                    while let Ok(methods) = next_events(stream.body_mut(), &mut reader).await {
                        if methods.iter().any(|method| method == ENDED.as_bytes()) {
                            self.is_ended.send_replace(true);
                        }
                        for change in ListChange::ALL.into_iter().filter(|change| {
                            methods.iter().any(|method| method == change.method().as_bytes())
                        }) {
                            let _ = changes.send(change).await;
                        }
                    }
                }
                // The token or the URL is wrong, which asking again won't mend.
                Ok(refusal)
                    if refusal.status().is_client_error()
                        && refusal.status() != StatusCode::TOO_MANY_REQUESTS =>
                {
                    self.is_ended.send_replace(true);
                    std::future::pending().await
                }
                _ => {}
            }
            has_missed = true;
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn flush(&self) {
        self.reports.close();
        self.reports.wait().await;
    }
}
