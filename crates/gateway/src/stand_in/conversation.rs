//! One request of a client's, as its server's era has it, with what the server says and asks on the way.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use memchr::memmem::Finder;
use toolgate_core::effort;
use toolgate_core::json::{Json, quote, with_members};
use toolgate_engine::{Context, Failure, Ledger, refusal_of_question};
use toolgate_mcp::eras::{self, Client, LogLevel};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{self, Fault};
use toolgate_mcp::{Message, Method, headers, meta};

use super::mail::{Inbox, Letter};
use super::party::Party;
use super::reader::{Heard, Initiated, Reader, Response};
use super::sessions::{Session, new_id};
use super::{Setback, WORK_TIME, watch_lists, with_message};

static TASK: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""task""#));

pub(super) struct Wish {
    /// As JSON.
    pub id: String,
    pub method: Method,
    pub body: Bytes,
    pub progress_token: Option<String>,
}

/// What the client is to hear of.
pub(super) enum Turn {
    /// A notification, or a legacy server's question.
    Initiated(Initiated),
    /// The tool has run, though the error that follows looks as if it had been turned away.
    Activity,
    /// A modern server's `input_required`.
    Questions(Bytes),
    /// In the client's era, and under the id of its first request.
    Response(Bytes),
}

/// Dropping it before its response cancels the request.
pub(super) struct Conversation {
    pub party: Party,
    pub wish: Wish,
    /// At a legacy server.
    pub session: Option<Arc<Session>>,
    /// What the server knows the request by, until it has answered.
    open_id: Option<String>,
    heard: BoxStream<'static, Result<Heard, Setback>>,
    /// What the server says on the session's own stream, for a client that has no such stream.
    aside: Option<Inbox>,
    /// Likewise, of this call's progress.
    progress: Option<Inbox>,
    level: Option<Option<LogLevel>>,
    first: Option<Turn>,
    /// The server has said something that the client didn't get.
    has_begun_unseen: bool,
    last: Option<Turn>,
}

/// The request's id, and a later round's `inputResponses` and `requestState`.
type Round = (String, Option<String>, Option<String>);

fn for_modern(
    message: &Message<'_>,
    (client, context, (id, answers, state)): &(Arc<Client>, Arc<Context>, Round),
) -> (HeaderMap, Bytes) {
    let params = eras::modern_params(message.params_json, client);
    let params = with_members(
        Json::edited(&params),
        &[("inputResponses", answers.as_deref()), ("requestState", state.as_deref())],
    );
    (
        headers::of_modern(message, context.header_arguments(message.tool())),
        rpc::request(id, &message.method_name, params).into(),
    )
}

fn for_client(
    message: &Bytes,
    (id, method, client_is_modern, server_is_modern): &(String, Method, bool, bool),
) -> Bytes {
    let Some(reply) =
        effort::spend(message.len() * 2).then(|| Reply::read_all(message).pop()).flatten()
    else {
        return Bytes::new();
    };
    Bytes::from(match (client_is_modern, server_is_modern) {
        (true, false) => eras::modern_response(&reply, id, *method),
        (false, true) => eras::legacy_response(&reply, id, *method),
        _ => eras::under_id(&reply, id),
    })
}

impl Conversation {
    /// Goes as far as the first thing that the client is to hear.
    pub async fn begin(party: Party, wish: Wish) -> Result<Self, Setback> {
        let heard = stream::empty().boxed();
        let mut own = Self {
            party,
            wish,
            session: None,
            open_id: None,
            heard,
            aside: None,
            progress: None,
            level: None,
            first: None,
            has_begun_unseen: false,
            last: None,
        };
        if own.party.server_is_modern() {
            watch_lists(&own.party.ledger).await;
            own.send_round((own.wish.id.clone(), None, None)).await?;
            own.first = Some(own.next().await?);
            return Ok(own);
        }
        own.send_in_session().await?;
        let first = match (own.next().await, own.session.clone()) {
            (Err(Setback::SessionLost), Some(lost)) => {
                own.open_id = None;
                Box::pin(own.party.forget(&lost)).await?;
                Box::pin(own.send_in_session()).await?;
                Box::pin(own.next()).await
            }
            (first, _) => first,
        };
        own.first = Some(first.inspect_err(|setback| {
            own.open_id.take_if(|_| !matches!(setback, Setback::Failed(_))).map_or((), drop)
        })?);
        Ok(own)
    }

    pub fn whole_response(&self) -> Option<Bytes> {
        if let Some(Turn::Response(response)) = &self.first { Some(response.clone()) } else { None }
    }

    fn send(&mut self, mut all: HeaderMap, id: String, body: Bytes) {
        all.extend(self.party.trace.clone());
        let (ledger, own) = (self.party.ledger.clone(), id.clone());
        let opening =
            stream::once(async move { Reader::open(&ledger, all, Some(&own), Some(body)).await });
        let read = |reader| {
            stream::try_unfold(reader, async |mut reader: Box<Reader>| {
                Ok(reader.next().await?.map(|heard| (heard, reader)))
            })
        };
        (self.heard, self.open_id) = (opening.map_ok(read).try_flatten().boxed(), Some(id));
    }

    /// A modern client is asked only in the result of a method that may take rounds.
    fn can_ask(&self) -> bool {
        !self.party.is_modern || self.wish.method.may_take_rounds()
    }

    async fn send_in_session(&mut self) -> Result<(), Setback> {
        let party = &self.party;
        let session = party.session().await?;
        let is_shared = party.client.session.is_none() && session.stored.id.is_some();
        if is_shared && (party.client.takes_questions() || party.level.is_some()) {
            let aside = party.inbox(party.inbox_name(), false);
            if !self.can_ask() {
                aside.give_way();
            }
            self.aside = Some(aside);
        }
        let token = self.wish.progress_token.as_ref().filter(|_| is_shared);
        self.progress = token.map(|token| party.inbox(party.progress_inbox_name(token), false));
        // Clients that share a session may use the same ids.
        let id = if is_shared { new_id() } else { self.wish.id.clone() };
        let may_ask_for_task = TASK.find(&self.wish.body).is_some();
        let body = match is_shared || party.is_modern || may_ask_for_task {
            true => {
                let rewrite = |message: &Message<'_>, id: &String| {
                    rpc::request(id, &message.method_name, eras::legacy_params(message))
                };
                with_message(party.ledger.context(), &self.wish.body, id.clone(), rewrite)
                    .await?
                    .into()
            }
            false => self.wish.body.clone(),
        };
        // The call has its own to pass on.
        let mut all = session.stored.headers();
        session.stored.passed.iter().for_each(|(name, _)| drop(all.remove(name)));
        self.send(all, id, body);
        self.session = Some(session);
        Ok(())
    }

    /// To a modern server.
    pub async fn send_round(&mut self, round: Round) -> Result<(), Setback> {
        let (context, id) = (self.party.ledger.context(), round.0.clone());
        let (all, body) = with_message(
            context,
            &self.wish.body,
            (self.party.client.clone(), context.clone(), round),
            for_modern,
        )
        .await?;
        self.send(all, id, body);
        Ok(())
    }

    async fn conclude(
        &mut self,
        Response { message, wants_input, .. }: Response,
    ) -> Result<Turn, Setback> {
        let (is_modern, server_is_modern) = (self.party.is_modern, self.party.server_is_modern());
        let has_own_id = self.open_id.take().as_ref() == Some(&self.wish.id);
        if wants_input && server_is_modern {
            return Ok(Turn::Questions(message));
        } else if has_own_id && is_modern == server_is_modern {
            return Ok(Turn::Response(message));
        }
        let terms = (self.wish.id.clone(), self.wish.method, is_modern, server_is_modern);
        Ok(Turn::Response(
            self.party
                .ledger
                .context()
                .tenant
                .run(WORK_TIME, (&message, &terms), for_client)
                .await?,
        ))
    }

    async fn is_wanted(&mut self, said: &Initiated) -> bool {
        if said.method == "notifications/message" && self.level.is_none() {
            self.level = Some(self.party.recall_level().await.ok().flatten());
        }
        let session = self.session.as_ref().map(|session| &session.stored);
        if let Some((id, session)) = said.id.as_ref().zip(session)
            && !self.can_ask()
            && self.party.client.takes(&said.method)
        {
            let refusal = Fault::new(rpc::METHOD_NOT_FOUND, "The client can't be asked this now.");
            self.party.tell_later(session.clone(), Some(refusal.reply(id, None)));
            return false;
        }
        self.party.is_for_client(said, session)
            && self.party.wants_log(said, self.level.flatten())
            // A modern client hears of anything else only where it listens.
            && (!self.party.is_modern || said.id.is_some() || matches!(&*said.method, "notifications/message" | "notifications/progress"))
    }

    pub async fn next(&mut self) -> Result<Turn, Setback> {
        if let Some(turn) = self.first.take().or_else(|| self.last.take()) {
            return Ok(turn);
        }
        loop {
            let heard = tokio::select! {
                biased;
                heard = self.heard.try_next() => Ok(heard?.ok_or_else(Failure::no_response)?),
                Some(letter) = OptionFuture::from(self.progress.as_mut().map(Inbox::next)) => Err(letter),
                Some(letter) = OptionFuture::from(self.aside.as_mut().map(Inbox::next)) => Err(letter),
            };
            let said = match heard {
                Ok(Heard::Response(response))
                    if self.has_begun_unseen
                        && matches!(
                            response.error_code,
                            Some(rpc::INVALID_REQUEST | rpc::METHOD_NOT_FOUND)
                        ) =>
                {
                    self.last = Some(Box::pin(self.conclude(response)).await?);
                    return Ok(Turn::Activity);
                }
                Ok(Heard::Response(response)) => return self.conclude(response).await,
                Ok(Heard::Initiated(said)) if !meta::is_of_any_call(said.params()) => said,
                Ok(Heard::Initiated(said)) | Err(Letter::Said(_, said)) => {
                    let Some(text) = Box::pin(self.party.screened(&said)).await else {
                        if let Some((id, session)) = said.id.as_ref().zip(self.session.as_ref()) {
                            self.party
                                .tell_later(session.stored.clone(), Some(refusal_of_question(id)));
                        }
                        continue;
                    };
                    let params = Reply::read_all(&text).pop().map(|own| own.payload_json.raw());
                    Initiated { params: params.unwrap_or("{}").to_owned(), ..said }
                }
                Err(_) => continue,
            };
            if Box::pin(self.is_wanted(&said)).await {
                return Ok(Turn::Initiated(said));
            }
            self.has_begun_unseen = true;
        }
    }
}

/// Each `inputRequests` entry of a modern server's result, by its key, and its `requestState`.
pub(super) fn questions_in(message: &[u8]) -> (Vec<(String, Initiated)>, Option<String>) {
    let Some(reply) = Reply::read_all(message).pop() else { return Default::default() };
    let asked = reply.payload.get("inputRequests").and_then(Json::members).into_iter().flatten();
    let questions = asked.map(|entry| {
        let method =
            entry.value.get("method").and_then(Json::as_str).unwrap_or_default().into_owned();
        let params = entry.value.get("params").unwrap_or(Json::EMPTY_OBJECT).raw().to_owned();
        (quote(&entry.key), Initiated { id: None, method, params })
    });
    (questions.collect(), reply.payload.present("requestState").map(|state| state.raw().to_owned()))
}

impl Drop for Conversation {
    /// A modern server takes the closed connection for that.
    fn drop(&mut self) {
        // Without a session, the id could be another caller's.
        let session = self.session.as_ref().filter(|session| session.stored.id.is_some());
        if let Some((id, session)) = self.open_id.as_ref().zip(session) {
            self.party.tell_later(session.stored.clone(), Some(rpc::cancellation(id)));
        }
    }
}
