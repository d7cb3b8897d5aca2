//! Handing a message to whichever replica waits for it. One that is waited for here never leaves this one.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::sleep;
use toolgate_core::ids::{ServerId, Shard};

use super::party::Party;
use super::reader::Initiated;
use crate::service::Gateway;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Streams that stand open are many, and mostly idle.
const LOOKS_FOR_A_STREAM: u32 = 5;
const INBOXES_A_LOOK: usize = 500;
const LETTERS_QUEUED: usize = 200;
/// A larger letter goes through the ledger, whose allowance bounds it.
const LOCAL_BYTES: usize = 32 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Letter {
    /// A server's, from outside any request.
    Said(ServerId, Initiated),
    /// The client's subscriptions have changed.
    Subscribed,
    /// Its session has ended, or it has left the call.
    Left,
    /// A legacy client's result for a question, or `None` for its error.
    Answer(Option<String>),
    /// A modern client's next round, with its id, its `inputResponses`, and the inbox for what follows.
    Round {
        id: String,
        answers: Option<String>,
        inbox: String,
    },
    /// For that inbox: a message, the last one, why there are no more, and that more may come.
    Message(String),
    Response(String),
    Failed(String),
    Waiting,
}

struct Waiter {
    shard: Shard,
    is_stream: bool,
    sender: mpsc::Sender<String>,
}

#[derive(Default)]
pub(crate) struct Mailroom(Mutex<HashMap<String, Vec<Waiter>>>);

pub(super) struct Inbox {
    party: Party,
    name: String,
    letters: mpsc::Receiver<String>,
    own: mpsc::Sender<String>,
}

impl Mailroom {
    fn waiters(&self) -> MutexGuard<'_, HashMap<String, Vec<Waiter>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To the latest who waits. Gives the letter back if nobody here takes it.
    fn deliver(&self, name: &str, sealed: String) -> Result<(), String> {
        match self.waiters().get(name).and_then(|all| all.last()) {
            Some(waiter) => waiter.sender.try_send(sealed).map_err(|error| error.into_inner()),
            None => Err(sealed),
        }
    }

    /// An inbox with letters unread is passed over, so a slow client's mail waits in the ledger.
    fn due(&self, with_streams: bool) -> BTreeMap<Shard, Vec<String>> {
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (name, waiter) in
            self.waiters().iter().filter_map(|(name, all)| Some((name, all.last()?)))
        {
            if (with_streams || !waiter.is_stream) && waiter.sender.capacity() == LETTERS_QUEUED {
                due.entry(waiter.shard).or_default().push(name.clone());
            }
        }
        due
    }

    pub async fn run(gateway: Gateway) {
        let collect = async |shard: Shard, names: Vec<String>| {
            for names in names.chunks(INBOXES_A_LOOK) {
                for (name, sealed) in
                    gateway.routes.ledger.collect_mail(shard, names).await.unwrap_or_default()
                {
                    let _ = gateway.mailroom.deliver(&name, sealed);
                }
            }
        };
        for look in (0..LOOKS_FOR_A_STREAM).cycle() {
            sleep(LOOK_EVERY).await;
            let due = gateway.mailroom.due(look == 0);
            join_all(Vec::from_iter(due.into_iter().map(|(shard, names)| collect(shard, names))))
                .await;
            if look == 0 {
                gateway.sessions.forget_idle().await;
            }
        }
    }
}

impl Party {
    pub fn inbox(&self, name: String, is_stream: bool) -> Inbox {
        let (sender, letters) = mpsc::channel(LETTERS_QUEUED);
        let own = sender.clone();
        let waiter = Waiter { shard: self.ledger.caller().org.shard(), is_stream, sender };
        self.ledger.gateway.mailroom.waiters().entry(name.clone()).or_default().push(waiter);
        Inbox { party: self.clone(), name, letters, own }
    }

    /// False if it could not be left anywhere.
    pub async fn post(&self, name: &str, letter: &Letter) -> bool {
        let (gateway, sealed) = (&self.ledger.gateway, self.seal(name, letter));
        let undelivered = if sealed.len() <= LOCAL_BYTES {
            gateway.mailroom.deliver(name, sealed)
        } else {
            Err(sealed)
        };
        let Err(sealed) = undelivered else { return true };
        gateway
            .routes
            .ledger
            .post_mail(self.ledger.caller().org, name, &sealed)
            .await
            .unwrap_or(false)
    }
}

impl Inbox {
    /// It then gets a letter only while nobody else here waits for one.
    pub fn give_way(&self) {
        let mut waiters = self.party.ledger.gateway.mailroom.waiters();
        if let Some(all) = waiters.get_mut(&self.name) {
            all.sort_by_key(|waiter| !waiter.sender.same_channel(&self.own));
        }
    }
    /// Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Letter {
        loop {
            let Some(sealed) = self.letters.recv().await else { return Letter::Left };
            if let Some(letter) = self.party.open(&self.name, &sealed) {
                return letter;
            }
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.letters.close();
        let mut waiters = self.party.ledger.gateway.mailroom.waiters();
        let is_last = waiters.get_mut(&self.name).is_some_and(|all| {
            all.retain(|waiter| !waiter.sender.is_closed());
            all.is_empty()
        });
        if is_last {
            waiters.remove(&self.name);
        }
    }
}
