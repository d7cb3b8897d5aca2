//! Judging by a policy file, with the gateway's own rulebook.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use toolgate_core::ids::{CallId, GrantId, OrgId, ServerId};
use toolgate_core::json::{Edits, Json};
use toolgate_core::pin::OnChange;
use toolgate_core::seal::Keyring;
use toolgate_core::token::random_secret;
use toolgate_core::tool::{ToolDefinition, ToolFacts};
use toolgate_gateway::local::Receipt;
use toolgate_gateway::rules::{
    Case, Ending, Identity, Judged, ListChange, Refused, Round, Rulebook,
};
use toolgate_ledger::{GrantEntry, Outcome, Refund, ServerTools, SingleUse, Unavailable};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Code, DEFAULT_MAX_BYTES, Decision, Verdict};

use super::journal::{Charged, Journal, LOG};
use super::session::lock;
use super::{Judge, Turn, say};
use crate::files;

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Permit {
    method: Method,
    /// The first round's, as are the charges.
    id: CallId,
    charges: Vec<Charged>,
    is_first_round: bool,
}

struct Loaded {
    rules: Arc<Rulebook>,
    /// The file as it was last seen, good or not; `None` while it can't be read.
    bytes: Option<Vec<u8>>,
    tools: BTreeMap<String, ToolDefinition>,
    unannounced: Vec<ListChange>,
}

pub struct FileJudge {
    path: PathBuf,
    journal: Journal,
    loaded: Mutex<Loaded>,
    /// One wrap is one session.
    session: String,
    /// Calls that wait for their next round, by `requestState`.
    rounds: Mutex<HashMap<String, Permit>>,
}

fn unpinned(facts: HashMap<String, ToolFacts>) -> Arc<ServerTools> {
    Arc::new(ServerTools {
        facts,
        pins: HashMap::new(),

        on_change: OnChange::Note,
        records_arguments: false,
    })
}

impl FileJudge {
    pub fn open(path: PathBuf, state_dir: PathBuf) -> anyhow::Result<Self> {
        let bytes = files::read(&path, DEFAULT_MAX_BYTES)?;
        let checked = toolgate_policy::read(&bytes, DEFAULT_MAX_BYTES)
            .or_else(|invalid| crate::policy::refuse(&path, &invalid))?;
        // The folder is what keeps counts apart, so every wrap has the same ids.
        let grant = GrantEntry {
            org: OrgId(Default::default()),
            server: ServerId(Default::default()),
            policy: None,
            token_hash: None,
            expires_at: None,
            is_shadow: false,
        };
        let rules = Rulebook {
            identity: Identity::new(GrantId(Default::default()), &grant, None, None),
            policy: Some(Arc::new(checked.policy)),
            tools: unpinned(HashMap::new()),
            fresh_holds: Vec::new(),
            publish_keys: Keyring::generate_setting().parse()?,
            open_approvals: 0,
        };
        let journal = Journal::open(state_dir)?;
        say(format_args!(
            "enforcing {}; decisions go to {}",
            path.display(),
            journal.0.join(LOG).display()
        ));
        let loaded = Loaded {
            rules: Arc::new(rules),
            bytes: Some(bytes),
            tools: BTreeMap::new(),
            unannounced: Vec::new(),
        };
        Ok(Self {
            path,
            journal,
            loaded: loaded.into(),
            session: random_secret(),
            rounds: Mutex::default(),
        })
    }

    /// Looks at the file each time, so the very next call obeys an edit.
    fn current(&self) -> Arc<Rulebook> {
        let (mut loaded, read) = (lock(&self.loaded), files::read(&self.path, DEFAULT_MAX_BYTES));
        if read.as_ref().ok() != loaded.bytes.as_ref() {
            loaded.bytes = read.as_ref().ok().cloned();
            match read.and_then(|bytes| Ok(toolgate_policy::read(&bytes, DEFAULT_MAX_BYTES)?)) {
                Ok(checked) => {
                    let rules = Rulebook {
                        policy: Some(Arc::new(checked.policy)),
                        ..Rulebook::clone(&loaded.rules)
                    };
                    let changes = rules.lists_changed_since(&loaded.rules);
                    loaded.unannounced.extend(changes);
                    loaded.rules = Arc::new(rules);
                    say(format_args!("reloaded {}", self.path.display()));
                }
                Err(error) => say(format_args!(
                    "keeping the last good policy, since {} is invalid: {error:#}",
                    self.path.display()
                )),
            }
        }
        loaded.rules.clone()
    }

    /// A rating never falls, so a server can't reword a tool to get under a laxer rule.
    fn rate(&self, list: &Reply<'_>) {
        let (mut loaded, listed) = (
            lock(&self.loaded),
            list.named_items("tools").map(|(_, tools)| tools).unwrap_or_default(),
        );
        loaded.tools.extend(listed.iter().filter_map(|(name, tool)| {
            Some((name.to_string(), serde_json::from_str(tool.raw()).ok()?))
        }));
        let tools = Vec::from_iter(loaded.tools.values().cloned());
        let facts = tools.iter().zip(toolgate_risk::rate_all(&tools)).map(|(tool, rating)| {
            let earlier =
                loaded.rules.tools.facts.get(tool.name()).and_then(|facts| facts.category);
            (
                tool.name().to_owned(),
                ToolFacts::new(
                    tool,
                    earlier.map_or(rating.category, |earlier| earlier.max(rating.category)),
                ),
            )
        });
        loaded.rules = Arc::new(Rulebook {
            tools: unpinned(facts.collect()),
            ..Rulebook::clone(&loaded.rules)
        });
    }
}

impl Judge for FileJudge {
    type Permit = Permit;

    async fn admit(&self, request: &Message<'_>, _: &mut Turn) -> Result<Permit, String> {
        let rules = self.current();
        let mut decision = rules.decide(request);
        if let Verdict::Approve(approval) = &decision.verdict {
            let why = format!(
                "{} It runs under a policy file, where nobody can give that approval, so it is refused.",
                approval.message
            );
            decision = Decision::deny(Code::Rule, decision.rule, why);
        }
        let earlier = request
            .request_state()
            .and_then(Json::as_str)
            .and_then(|state| lock(&self.rounds).remove(&*state));
        let round = earlier.as_ref().map(|permit| Round {
            first: permit.id,
            once: SingleUse::default(),
            is_approved: false,
        });
        let refused = match rules
            .admit(
                &self.journal,
                Case { session: Some(&self.session), round, ..Case::of(request) },
                decision,
            )
            .await
        {
            Judged::Permitted((id, charges)) => {
                let first = Permit { method: request.method, id, charges, is_first_round: true };
                return Ok(
                    earlier.map_or(first, |earlier| Permit { is_first_round: false, ..earlier })
                );
            }
            Judged::Refused(refused) => refused,
            Judged::Stale | Judged::Replayed => Refused::unavailable(Unavailable::NotReady),
        };
        Err(refused.reply_to(request, request.is_modern()))
    }

    async fn conclude(
        &self,
        mut permit: Permit,
        Ending(outcome, refund): Ending,
        reply: Option<&Reply<'_>>,
    ) -> Result<Receipt, String> {
        let is_due = |charge: &mut Charged| {
            (refund == Refund::OnError && charge.refund_on_error)
                || (refund == Refund::NotRun && permit.is_first_round)
        };
        self.journal.refund(&Vec::from_iter(permit.charges.extract_if(.., is_due)));
        let Some(reply) = reply else { return Ok(Receipt::default()) };
        if permit.method == Method::ListTools {
            self.rate(reply);
        }
        let mut edits = Edits::new(reply.text);
        self.current()
            .filter(permit.method, reply, &mut edits, &mut Vec::new())
            .map_err(|why| why.to_string())?;
        let request_state = (outcome == Outcome::InputRequired).then(random_secret);
        lock(&self.rounds).extend(request_state.clone().zip(Some(permit)));
        Ok(Receipt { reply: edits.apply(), request_state })
    }

    fn relays(&self, method: &str) -> bool {
        lock(&self.loaded).rules.relays(method)
    }

    async fn watch(&self, changes: mpsc::Sender<ListChange>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.current();
            let unannounced = std::mem::take(&mut lock(&self.loaded).unannounced);
            for change in unannounced {
                let _ = changes.send(change).await;
            }
        }
    }
}
