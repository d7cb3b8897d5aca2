//! The client's stream for what is said outside any request: a legacy GET, or a `subscriptions/listen`.
//! Changes that an edit makes to its lists are announced by the relay, as on any stream.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{interval, timeout};
use tokio_util::sync::DropGuard;
use toolgate_core::ids::ServerId;
use toolgate_core::json::Json;
use toolgate_core::token::random_secret;
use toolgate_engine::{Frame, Ledger, ListChange};
use toolgate_mcp::eras::{self, Client};
use toolgate_mcp::{Message, rpc};
use toolgate_policy::Surface;

use super::listener::every_list;
use super::mail::{Inbox, Letter};
use super::party::Party;
use super::reader::Initiated;
use super::{Answer, Frames, Setback, with_message};

/// This also keeps the replica listening to the client's sessions.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(20);
/// A toolbox's member that takes longer is left out, and delays no other.
const MEMBER_TIME: Duration = Duration::from_secs(2);
/// For a server on its own URL, which may have to start a process first.
const SUBSCRIBING_TIME: Duration = Duration::from_secs(30);
const SUBSCRIBING_AT_ONCE: usize = 16;
const MOST_ADDRESSES: usize = 100;

struct Standing {
    party: Party,
    inbox: Inbox,
    /// A modern client's request: its id, as JSON, and the lists whose changes it wants.
    listen: Option<(String, Vec<ListChange>)>,
    /// At each modern server, with the resources that it is for.
    listening: HashMap<ServerId, (BTreeSet<String>, DropGuard)>,
}

impl Standing {
    fn new(party: Party, listen: Option<(String, Vec<ListChange>)>) -> Self {
        Self {
            inbox: party.inbox(party.inbox_name(), true),
            party,
            listen,
            listening: HashMap::new(),
        }
    }

    /// The relay keeps the cached route current, for as long as the stream is open.
    async fn follow_edits(&mut self) {
        let ledger = &self.party.ledger;
        if let Ok(route) =
            ledger.gateway.routes.authenticate(ledger.caller().grant, ledger.route.credential).await
        {
            self.party = self.party.at(&route);
        }
    }

    /// Listens wherever the client has a session or a subscription.
    async fn attend(&mut self) {
        self.follow_edits().await;
        let Ok(all) = self.party.all_stored().await else { return };
        let mut before = std::mem::take(&mut self.listening);
        for (party, stored) in all.into_iter().filter(|(party, _)| !party.is_paused()) {
            let server = party.ledger.route.server.id;
            if !party.server_is_modern() {
                if stored.is_some() {
                    let _ = party.session().await;
                }
                continue;
            }
            let addresses = stored.unwrap_or_default().subscriptions;
            let guard = match before.remove(&server) {
                Some((same, guard)) if same == addresses => guard,
                _ if addresses.is_empty() && party.is_member() => continue,
                _ => {
                    let mut notifications = every_list();
                    notifications["resourceSubscriptions"] = json!(addresses);
                    party.listen_for(notifications).await
                }
            };
            self.listening.insert(server, (addresses, guard));
        }
    }

    /// As this stream has it. A member's words first go through its own policy.
    async fn for_stream(&mut self, server: ServerId, mut said: Initiated) -> Option<Bytes> {
        let is_wanted = match &self.listen {
            Some((_, lists)) => {
                said.method == "notifications/resources/updated"
                    || lists.iter().any(|list| list.method() == said.method)
            }
            None => {
                said.method != "notifications/message"
                    || self.party.wants_log(&said, self.party.recall_level().await.ok()?)
            }
        };
        is_wanted.then_some(())?;
        said.params =
            eras::for_subscription(said.params(), self.listen.as_ref().map(|(id, _)| &**id));
        self.follow_edits().await;
        let member =
            self.party.at(self.party.ledger.route.to_servers().find(|route| {
                route.server.id == server && route.context.target.paused.is_none()
            })?);
        if !member.is_member() {
            return Some(said.text().into());
        }
        let screened = member.screened(&said).await;
        if let (None, Some(id)) = (&screened, &said.id) {
            member.refuse_question(id);
        }
        screened
    }

    async fn run(mut self, frames: Frames) {
        let mut ticks = interval(KEEP_ALIVE_EVERY);
        loop {
            let frame = tokio::select! {
                () = frames.closed() => break,
                _ = ticks.tick() => {
                    Box::pin(self.attend()).await;
                    Some(Frame::Comment(Vec::new()))
                }
                letter = self.inbox.next() => match letter {
                    Letter::Said(server, said) => Box::pin(self.for_stream(server, said)).await.map(Frame::message),
                    Letter::Left => break,
                    _ => {
                        Box::pin(self.attend()).await;
                        None
                    }
                },
            };
            if let Some(frame) = frame {
                let _ = frames.send(Ok(frame)).await;
            }
        }
        if self.listen.is_some() {
            let _ = Box::pin(self.party.end_sessions()).await;
        }
    }

    /// Each server's share of the addresses. One that no member or several claim is left out.
    fn by_server(&self, addresses: Vec<String>) -> Vec<(Party, Vec<String>)> {
        let Some(view) = self.party.ledger.context().toolbox() else {
            return vec![(self.party.clone(), addresses)];
        };
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for address in addresses {
            if let [only] = view.claimants(&address)[..] {
                shares.entry(only).or_default().push(address);
            }
        }
        let of_member = |(place, addresses): (usize, _)| {
            let route = self.party.ledger.route.members[place].as_ref()?;
            let may_read = route.context.allows(Surface::Resources)
                && route.context.target.paused.is_none()
                && route.context.target.not_connected.is_none();
            may_read.then(|| (self.party.at(route), addresses))
        };
        shares.into_iter().filter_map(of_member).collect()
    }
}

/// Gives those that the server has taken.
async fn subscribe(party: Party, addresses: Vec<String>) -> Vec<String> {
    let mut taken = Vec::new();
    let subscribing = async {
        if party.server_is_modern() {
            return taken.extend(
                party.subscribe(&addresses, true).await.map_or(Vec::new(), |()| addresses),
            );
        }
        // The server's own lists may change too, which only a session hears of.
        let _ = party.session().await;
        let ask = |address: String| {
            let (party, params) = (party.clone(), json!({"uri": address}).to_string());
            async move { party.ask("resources/subscribe", &params).await.ok().map(|_| address) }
        };
        let mut answers = stream::iter(addresses).map(ask).buffer_unordered(SUBSCRIBING_AT_ONCE);
        while let Some(address) = answers.next().await {
            taken.extend(address);
        }
    };
    let _ =
        timeout(if party.is_member() { MEMBER_TIME } else { SUBSCRIBING_TIME }, subscribing).await;
    taken
}

pub(super) async fn for_session(party: Party) -> Result<Answer, Setback> {
    party.recall_level().await?;
    let standing = Standing::new(party, None);
    Ok(Answer::stream(None, |frames| standing.run(frames)))
}

/// It is served as a session of its own, which ends with it.
pub(super) async fn for_listen(
    party: Party,
    id: &str,
    lists: &[ListChange],
    body: &Bytes,
) -> Result<Answer, Setback> {
    let wanted = |request: &Message<'_>, (): &()| {
        let all = request
            .params
            .get("notifications")
            .and_then(|all| all.get("resourceSubscriptions")?.elements());
        Vec::from_iter(
            all.into_iter()
                .flatten()
                .filter_map(Json::as_str)
                .take(MOST_ADDRESSES)
                .map(String::from),
        )
    };
    let addresses = with_message(party.ledger.context(), body, (), wanted).await?;
    let client = Arc::new(Client { session: Some(random_secret()), ..Client::default() });
    let mut standing = Standing::new(
        Party { client, level: None, ..party },
        Some((id.to_owned(), lists.to_vec())),
    );
    let (id, mut accepted) =
        (id.to_owned(), Value::from_iter(lists.iter().map(|list| (list.subscription(), true))));
    Ok(Answer::stream(None, async move |frames: Frames| {
        let shares = standing
            .by_server(addresses)
            .into_iter()
            .map(|(party, addresses)| subscribe(party, addresses));
        let taken = join_all(Vec::from_iter(shares)).await.concat();
        if !taken.is_empty() {
            accepted["resourceSubscriptions"] = json!(taken);
        }
        Box::pin(standing.attend()).await;
        let params = eras::for_subscription(
            Json::edited(&json!({"notifications": accepted}).to_string()),
            Some(&id),
        );
        let _ = frames
            .send(Ok(Frame::message(rpc::notification(
                "notifications/subscriptions/acknowledged",
                params,
            ))))
            .await;
        standing.run(frames).await;
    }))
}
