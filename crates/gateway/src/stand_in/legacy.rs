//! A conversation as a legacy client hears it. It is asked on the call's stream, and its answer may
//! land on any replica, so the question's id says where that has to go.

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use toolgate_core::ids::ServerId;
use toolgate_core::json::{Json, quote, with_members};
use toolgate_core::token::random_secret;
use toolgate_engine::refusal_of_question;
use toolgate_engine::{Failure, Frame, Ledger};
use toolgate_mcp::Message;

use super::conversation::{Conversation, Turn, questions_in};
use super::mail::Letter;
use super::party::Party;
use super::reader::Initiated;
use super::sessions::{Stored, new_id};
use super::{Answer, Frames, Setback, with_message};

/// Later rounds aren't charged, so there has to be an end to them.
const MAX_ROUNDS: usize = 32;

/// What the id of a question stands for.
#[derive(Serialize, Deserialize)]
enum Asker {
    /// A legacy server, in this session and under this id.
    Server(ServerId, Stored, String),
    /// The replica that waits at this inbox, for a modern one.
    Replica(String),
}

impl Party {
    fn question_id(&self, asker: &Asker) -> String {
        quote(&self.seal(&self.name("question"), asker))
    }

    /// `id` is as the client would have got it.
    pub fn refuse_question(&self, id: &str) {
        let asker = Json::edited(id).as_str().and_then(|id| self.open(&self.name("question"), &id));
        if let Some(Asker::Server(_, session, id)) = asker {
            self.tell_later(session, Some(refusal_of_question(&id)));
        }
    }

    /// A legacy server's question, or its withdrawal, under an id that no other server's has.
    pub fn for_legacy_client(&self, mut said: Initiated, session: &Stored) -> Initiated {
        let id_for = |id: &str| {
            self.question_id(&Asker::Server(
                self.ledger.route.server.id,
                session.clone(),
                id.to_owned(),
            ))
        };
        said.id = said.id.as_deref().map(id_for);
        if let Some(id) =
            said.params().get("requestId").filter(|_| said.method == "notifications/cancelled")
        {
            said.params = with_members(said.params(), &[("requestId", Some(&id_for(id.raw())))]);
        }
        said
    }
}

async fn say(frames: &Frames, message: impl Into<Bytes>) {
    let _ = frames.send(Ok(Frame::message(message))).await;
}

/// Asks what a modern server wants to know, one thing at a time. Gives the `inputResponses`.
async fn ask(
    party: &Party,
    questions: Vec<(String, Initiated)>,
    frames: &Frames,
) -> Result<Option<String>, Failure> {
    let mut answers = Vec::new();
    for (key, question) in questions {
        let method = toolgate_core::text::printable(&question.method, 60).into_owned();
        if !party.client.takes(&question.method) {
            return Err(Failure::new(format!(
                "The server asks for `{method}`, which this client doesn't offer."
            )));
        }
        let name = party.name(&random_secret());
        let mut inbox = party.inbox(name.clone(), false);
        let params = match question.params().get("mode").and_then(Json::as_str).as_deref() {
            Some("url") if question.params().get("elicitationId").is_none() => {
                with_members(question.params(), &[("elicitationId", Some(&new_id()))])
            }
            _ => question.params.clone(),
        };
        say(
            frames,
            Initiated { id: Some(party.question_id(&Asker::Replica(name))), params, ..question }
                .text(),
        )
        .await;
        let patience = party.ledger.gateway.limits.upstream_silence;
        match timeout(patience, inbox.next()).await {
            Ok(Letter::Answer(Some(result))) => answers.push(format!("{key}:{result}")),
            Ok(_) => {
                return Err(Failure::new(format!(
                    "The client answered the server's `{method}` with an error."
                )));
            }
            Err(_) => {
                return Err(Failure::new(format!(
                    "The client did not answer `{method}` within the limit of {} s.",
                    patience.as_secs()
                )));
            }
        }
    }
    Ok((!answers.is_empty()).then(|| format!("{{{}}}", answers.join(","))))
}

async fn follow(conversation: &mut Conversation, frames: &Frames) -> Result<Bytes, Failure> {
    let mut rounds = 0;
    loop {
        match conversation.next().await.map_err(Setback::midway)? {
            Turn::Response(response) => return Ok(response),
            Turn::Activity => drop(frames.send(Ok(Frame::Activity)).await),
            Turn::Initiated(said) => match &conversation.session {
                Some(session) => {
                    say(frames, conversation.party.for_legacy_client(said, &session.stored).text())
                        .await
                }
                None => say(frames, said.text()).await,
            },
            Turn::Questions(_) if rounds == MAX_ROUNDS => {
                return Err(Failure::new(format!(
                    "The call has reached the limit of {MAX_ROUNDS} rounds."
                )));
            }
            Turn::Questions(result) => {
                rounds += 1;
                let _ = frames.send(Ok(Frame::Activity)).await;
                let (questions, state) = questions_in(&result);
                let answers = ask(&conversation.party, questions, frames).await?;
                conversation
                    .send_round((new_id(), answers, state))
                    .await
                    .map_err(Setback::midway)?;
            }
        }
    }
}

pub(super) async fn relay(mut conversation: Conversation, frames: Frames) {
    tokio::select! {
        response = follow(&mut conversation, &frames) => drop(frames.send(response.map(Frame::message)).await),
        () = frames.closed() => {}
    }
}

/// A server ignores an answer to nothing, and so does the gateway.
pub(super) async fn take_answer(party: &Party, body: &Bytes) -> Result<Answer, Setback> {
    let read = |answer: &Message<'_>, (): &()| {
        let result = Json::edited(answer.text).get("result").map(|result| result.raw().to_owned());
        (answer.id.and_then(Json::as_str).map(String::from), result, answer.text.to_owned())
    };
    let (id, result, whole) = with_message(party.ledger.context(), body, (), read).await?;
    match id.and_then(|id| party.open(&party.name("question"), &id)) {
        Some(Asker::Replica(inbox)) if !party.post(&inbox, &Letter::Answer(result)).await => {
            return Err(Setback::not_sent("The answer could not be handed on. Try again shortly."));
        }
        Some(Asker::Server(server, session, id)) => {
            let mut asking = party.at_servers().into_iter().filter(|at| !at.is_paused());
            if let Some(asking) = asking.find(|at| at.ledger.route.server.id == server) {
                asking
                    .answer(&session, with_members(Json::edited(&whole), &[("id", Some(&id))]))
                    .await?;
            }
        }
        Some(Asker::Replica(_)) | None => {}
    }
    Ok(Answer::status(StatusCode::ACCEPTED))
}

/// Cancellations are dealt with before this, and only one other is news to a server.
pub(super) fn take_notification(party: Party, method: &str) -> Answer {
    if method == "notifications/roots/list_changed" {
        let message = json!({"jsonrpc": "2.0", "method": method}).to_string();
        tokio::spawn(async move { party.tell_all(Some(message)).await.ok() });
    }
    Answer::status(StatusCode::ACCEPTED)
}
