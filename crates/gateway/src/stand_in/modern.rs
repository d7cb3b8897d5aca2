//! A legacy server's conversation as a modern client hears it. A question ends the client's request, while
//! this replica keeps the server's. The next round may land on any replica, and the two then exchange letters.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use toolgate_core::json::Json;
use toolgate_core::token::random_secret;
use toolgate_engine::{Failure, Frame};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::{eras, rpc};

use super::conversation::{Conversation, Turn};
use super::mail::{Inbox, Letter};
use super::party::Party;
use super::reader::Initiated;
use super::sessions::Stored;
use super::{Answer, Frames, Setback};

const KEY: &str = "question";
/// The replica that has the server's request says this often that it still does.
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(2);
const GONE_AFTER: Duration = Duration::from_secs(8);

/// The client's current request.
enum Round {
    Here(Frames),
    /// Its id, the inbox for it, and where it says that it has left.
    Elsewhere(String, String, Box<Inbox>),
}

impl Round {
    async fn send(&self, party: &Party, letter: Letter) {
        match (self, letter) {
            (Self::Elsewhere(_, inbox, _), letter) => {
                if !party.post(inbox, &letter).await && matches!(letter, Letter::Response(_)) {
                    party
                        .post(
                            inbox,
                            &Letter::Failed(
                                "The tool ran, but its result could not be handed on.".to_owned(),
                            ),
                        )
                        .await;
                }
            }
            (Self::Here(frames), Letter::Message(text) | Letter::Response(text)) => {
                drop(frames.send(Ok(Frame::message(text))).await)
            }
            (Self::Here(frames), Letter::Failed(why)) => {
                drop(frames.send(Err(Failure::new(why))).await)
            }
            (Self::Here(_), _) => {}
        }
    }

    async fn left(&mut self) {
        match self {
            Self::Here(frames) => frames.closed().await,
            Self::Elsewhere(.., inbox) => while !matches!(inbox.next().await, Letter::Left) {},
        }
    }

    fn id<'a>(&'a self, first: &'a str) -> &'a str {
        if let Self::Elsewhere(id, ..) = self { id } else { first }
    }

    fn response(&self, message: &Bytes, first_id: &str) -> Letter {
        let reply = Reply::read_all(message).pop();
        Letter::Response(
            reply.map(|reply| eras::under_id(&reply, self.id(first_id))).unwrap_or_default(),
        )
    }
}

/// Gives the round that has the answer, and the answer. `None` if the client never comes back.
async fn ask(
    party: &Party,
    first_id: &str,
    mut round: Round,
    question: &Initiated,
) -> Option<(Round, String)> {
    loop {
        let state = random_secret();
        let mut inbox = Box::new(party.inbox(party.name(&state), false));
        let result = eras::input_required(KEY, &question.method, question.params(), &state);
        round.send(party, Letter::Response(rpc::result_reply(round.id(first_id), result))).await;
        drop(round);
        let letter =
            timeout(party.ledger.gateway.limits.upstream_silence, inbox.next()).await.ok()?;
        let Letter::Round { id, answers, inbox: theirs } = letter else { return None };
        round = Round::Elsewhere(id, theirs, inbox);
        round.send(party, Letter::Waiting).await;
        if let Some(answer) = answers.as_deref().and_then(|all| Json::edited(all).get(KEY)) {
            return Some((round, answer.raw().to_owned()));
        }
    }
}

/// A person may take so long over a form that the credential has been renewed.
async fn hand_over(mut party: Party, session: Stored, answer: String) -> Result<(), Setback> {
    if let Ok(current) = party.ledger.current().await
        && current.route.server.uri == party.ledger.route.server.uri
    {
        party.ledger = current;
    }
    party.answer(&session, answer).await
}

pub(super) async fn relay(mut conversation: Conversation, frames: Frames) {
    let (party, first_id) = (conversation.party.clone(), conversation.wish.id.clone());
    let mut round = Round::Here(frames);
    let mut answers = FuturesUnordered::new();
    loop {
        let turn = {
            let mut hearing = pin!(conversation.next());
            loop {
                tokio::select! {
                    turn = &mut hearing => break turn,
                    Some(Ok(Err(setback))) = answers.next() => break Err(setback),
                    () = round.left() => return,
                    () = sleep(SIGN_OF_LIFE_EVERY) => round.send(&party, Letter::Waiting).await,
                }
            }
        };
        match turn.map_err(Setback::midway) {
            Ok(Turn::Initiated(said)) => {
                let Some((id, session)) = said.id.as_ref().zip(conversation.session.as_ref())
                else {
                    round.send(&party, Letter::Message(said.text())).await;
                    continue;
                };
                let Some((next, answer)) = ask(&party, &first_id, round, &said).await else {
                    return;
                };
                // It goes on while the next question is asked.
                let answer = rpc::result_reply(id, answer);
                answers.push(tokio::spawn(hand_over(
                    party.clone(),
                    session.stored.clone(),
                    answer,
                )));
                round = next;
            }
            Ok(Turn::Activity) => {
                if let Round::Here(frames) = &round {
                    let _ = frames.send(Ok(Frame::Activity)).await;
                }
            }
            Ok(Turn::Response(message) | Turn::Questions(message)) => {
                return round.send(&party, round.response(&message, &first_id)).await;
            }
            Err(Failure(_, why)) => return round.send(&party, Letter::Failed(why)).await,
        }
    }
}

/// A later round. `state` and `answers` are JSON.
pub(super) fn go_on(party: Party, id: &str, state: &str, answers: Option<String>) -> Answer {
    let (id, holder) =
        (id.to_owned(), party.name(&Json::edited(state).as_str().unwrap_or_default()));
    Answer::stream(Some(Frame::Activity), async move |frames: Frames| {
        let name = party.name(&random_secret());
        let mut inbox = party.inbox(name.clone(), false);
        party.post(&holder, &Letter::Round { id, answers, inbox: name }).await;
        let round = Round::Here(frames.clone());
        loop {
            let letter = tokio::select! {
                letter = timeout(GONE_AFTER, inbox.next()) => letter,
                () = frames.closed() => {
                    party.post(&holder, &Letter::Left).await;
                    return;
                }
            };
            let gone = |_| {
                Letter::Failed("The server's request has lapsed, or the gateway that had it is gone. It may have acted on the call.".to_owned())
            };
            let letter = letter.unwrap_or_else(gone);
            let is_last = matches!(letter, Letter::Response(_) | Letter::Failed(_));
            round.send(&party, letter).await;
            if is_last {
                return;
            }
        }
    })
}
