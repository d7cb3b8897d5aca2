//! One request's way: admit, send, wait, conclude.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use toolgate_core::json::{Edits, Json, quote};
use toolgate_core::token::random_secret;
use toolgate_gateway::local::Receipt;
use toolgate_gateway::rules::{Ending, ListChange};
use toolgate_gateway::{MAX_ROUNDS, request_digest};
use toolgate_mcp::link::key_of;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST};
use toolgate_mcp::{Message, Method, meta};

use super::session::{Open, Session};
use super::{Judge, Limits, Turn};

const LISTING_TIME: Duration = Duration::from_secs(5);

/// What the `requestState` that a client was given stands for. The server's own stays on this machine.
pub(super) struct Round {
    request: String,
    answered: u32,
    /// As JSON text.
    own_state: Option<String>,
}

/// The reply for the client, which a cancelled request doesn't get.
type Outcome = Result<Option<String>, Fault>;

impl<J: Judge> Session<J> {
    pub async fn serve(&self, request: &Message<'_>, mut turn: Turn) {
        let tries_listing = || {
            self.listings_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        };
        if request.method == Method::CallTool && tries_listing() {
            let _ = timeout(LISTING_TIME, self.learn_tools(request)).await;
        }
        let outcome = self.exchange(request, &mut turn).await;
        if let Some(reply) = outcome
            .unwrap_or_else(|fault| Some(fault.reply(request.id.map_or("null", Json::raw), None)))
        {
            self.tell_client(reply).await;
        }
    }

    /// Ratings and pins come from the list, and a client needn't ask for one before it calls.
    async fn learn_tools(&self, call: &Message<'_>) -> Option<()> {
        let mut request = json!({"jsonrpc": "2.0", "id": format!("toolgate-{}", &random_secret()[..8]), "method": "tools/list", "params": {}});
        if let Some(version) = call.stated_version() {
            request["params"]["_meta"] =
                json!({meta::PROTOCOL_VERSION: version, meta::CLIENT_CAPABILITIES: {}});
        }
        loop {
            let text = request.to_string();
            let page = self
                .exchange(&Message::read(text.as_bytes(), Limits::MESSAGE_DEPTH).ok()?, &mut None)
                .await
                .ok()??;
            request["params"]["cursor"] =
                serde_json::from_str::<Value>(&page).ok()?["result"]["nextCursor"].as_str()?.into();
        }
    }

    async fn exchange(&self, request: &Message<'_>, turn: &mut Turn) -> Outcome {
        let (id, cancelled) = (request.id.unwrap_or(Json::NULL), CancellationToken::new());
        let wanted = ListChange::ALL.into_iter().filter(|change| change.is_asked_for_by(request));
        let listens =
            (request.method == Method::Listen).then(|| (id.raw().to_owned(), wanted.collect()));
        let key = key_of(id);
        // Otherwise one request's reply could pass through the other's filter.
        if self.state().open.contains_key(&key) {
            return Err(Fault::new(INVALID_REQUEST, "A request with this id is still open."));
        }
        self.state().open.insert(
            key.clone(),
            Open { answer: None, cancelled: cancelled.clone(), has_begun: false, listens },
        );
        // For the same reason, a list keeps its id until it is answered.
        let cancelled =
            if request.method.list_key().is_some() { CancellationToken::new() } else { cancelled };
        let outcome = self.admit_and_send(request, &key, turn, &cancelled).await;
        self.state().open.remove(&key);
        outcome
    }

    /// Gives the message as the server is to get it, and how many rounds came before it.
    fn open_round(&self, request: &Message<'_>) -> Result<(String, u32), Fault> {
        let (Some(given), state) = (request.request_state(), self.state()) else {
            return Ok((request.text.to_owned(), 0));
        };
        let round = given.as_str().and_then(|given| state.rounds.get(&*given)).filter(|round| {
            round.answered < MAX_ROUNDS && round.request == request_digest(request)
        });
        let round = round.ok_or_else(|| Fault::new(INVALID_PARAMS, "The `requestState` is unknown, used up or another call's. Make the call again without it."))?;
        let mut edits = Edits::new(request.text);
        match &round.own_state {
            Some(own) => edits.replace(given, own.clone()),
            None => edits.remove(request.params_json, &request.params, "requestState"),
        }
        Ok((edits.apply().unwrap_or_default(), round.answered))
    }

    async fn admit_and_send(
        &self,
        request: &Message<'_>,
        key: &str,
        turn: &mut Turn,
        cancelled: &CancellationToken,
    ) -> Outcome {
        let (text, earlier_rounds) = self.open_round(request)?;
        let permit = match cancelled
            .run_until_cancelled(self.judge.admit(request, turn))
            .await
            .transpose()
        {
            Ok(Some(permit)) => permit,
            Ok(None) => return Ok(None),
            Err(refusal) => return Ok(Some(refusal)),
        };
        request
            .request_state()
            .and_then(Json::as_str)
            .inspect(|given| drop(self.state().rounds.remove(&**given)));
        let (ending, why) =
            match cancelled.run_until_cancelled(self.send(request.method, key, text, turn)).await {
                Some(Ok(reply)) => {
                    return self.conclude(request, permit, &reply, earlier_rounds).await.map(Some);
                }
                Some(Err((ending, why))) => (ending, Some(why)),
                None => (Ending::CANCELLED, None),
            };
        let _ = self.judge.conclude(permit, ending, None).await;
        why.map_or(Ok(None), |why| Err(Fault::new(INTERNAL_ERROR, why)))
    }

    async fn send(
        &self,
        method: Method,
        key: &str,
        text: String,
        turn: &mut Turn,
    ) -> Result<String, (Ending, String)> {
        let (answer, answered) = oneshot::channel();
        let to_server = {
            let mut state = self.state();
            state.open.entry(key.to_owned()).or_default().answer = Some(answer);
            state.to_server.clone()
        };
        let ended = || (Ending::NOT_SENT, "The server has ended, so nothing was sent.".to_owned());
        to_server.ok_or_else(ended)?.send(text).await.map_err(|_| ended())?;
        turn.take();
        let silence = self.limits.upstream_silence_seconds;
        let falls_silent = async {
            while timeout(silence, self.spoke.notified()).await.is_ok() {}
            let seconds = silence.as_secs();
            format!(
                "The server was silent for the limit of {seconds} s, and may have acted on the request."
            )
        };
        let outcome = tokio::select! {
            outcome = answered => outcome.unwrap_or_else(|lost| Err(lost.to_string())),
            why = falls_silent, if method != Method::Listen => Err(why),
        };
        outcome.map_err(|why| (Ending::FAILED, why))
    }

    async fn conclude(
        &self,
        request: &Message<'_>,
        permit: J::Permit,
        text: &str,
        earlier_rounds: u32,
    ) -> Result<String, Fault> {
        let reply = Reply::read_all(text.as_bytes())
            .pop()
            .ok_or_else(|| Fault::new(INTERNAL_ERROR, "The server's reply is not JSON-RPC."))?;
        let key = key_of(request.id.unwrap_or(Json::NULL));
        let has_begun = self.state().open.get(&key).is_some_and(|open| open.has_begun);
        let receipt =
            self.judge.conclude(permit, Ending::of(&reply, has_begun), Some(&reply)).await;
        let Receipt { reply: filtered, request_state } =
            receipt.map_err(|why| Fault::new(INTERNAL_ERROR, why))?;
        let is_last_page = reply.payload.present("tools").is_some()
            && reply.payload.present("nextCursor").is_none();
        if request.method == Method::ListTools && is_last_page {
            self.listings_left.store(0, Relaxed);
        }
        let mut edits = Edits::new(reply.text);
        if let Some(state) = request_state.filter(|_| request.method.may_take_rounds()) {
            let own_state = reply.payload.present("requestState").map(|own| own.raw().to_owned());
            edits.set(&reply.payload, "requestState", quote(&state));
            self.state().rounds.insert(
                state,
                Round { request: request_digest(request), answered: earlier_rounds + 1, own_state },
            );
        }
        Ok(filtered.or(edits.apply()).unwrap_or_else(|| reply.text.to_owned()))
    }
}
