//! Limits, and what one call adds to them.

use toolgate_core::text::printable;
use toolgate_core::word_enum;

use crate::condition::{Condition, Truth, Use, all_hold, as_decimal};
use crate::counters::Owners;
use crate::decide::{Call, Code, NAME_SHOWN, Refusal};
use crate::decimal::{Amount, Sum};
use crate::diagnostic::Origin;
use crate::duration::wait_in_words;
use crate::path::{Found, Path};
use crate::window::Window;

word_enum! {
    /// Who shares a count.
    pub enum Scope {
        Grant = "grant",
        User = "user",
        Session = "session",
        Policy = "policy",
        Server = "server",
        Organization = "organization",
    }
}

#[derive(Debug)]
pub(crate) enum Increment {
    Constant(Amount),
    From(Path),
}

#[derive(Debug)]
pub struct Limit {
    pub counter: String,
    pub window: Window,
    pub max: Amount,
    pub scope: Scope,
    pub(crate) origin: Origin,
    pub(crate) increment: Increment,
    pub(crate) when: Vec<Condition>,
    pub(crate) refund_on_error: bool,
    pub(crate) on_deny: Option<String>,
}

impl Limit {
    /// A count of calls for each grant.
    pub(crate) fn of_calls(counter: String, window: Window, calls: u32) -> Self {
        Self {
            counter,
            window,
            max: Amount(u64::from(calls) * Amount::ONE.0),
            scope: Scope::Grant,
            origin: Origin::NOWHERE,
            increment: Increment::Constant(Amount::ONE),
            when: Vec::new(),
            refund_on_error: false,
            on_deny: None,
        }
    }

    pub fn rule(&self) -> &str {
        &self.origin.pointer
    }

    /// The name of this limit's count. It leaves out the policy's version, so a save resets nothing.
    pub fn key(&self, owners: &Owners<'_>) -> String {
        let window = self.window.code();
        let name = &self.counter;
        let key = match (self.scope, owners.user, owners.session) {
            (Scope::User, Some(user), _) => format!("u:{}/{user}:{window}:{name}", owners.server),
            (Scope::Session, _, Some(session)) => {
                format!("n:{}/{session}:{window}:{name}", owners.grant)
            }
            (Scope::Grant | Scope::User | Scope::Session, ..) => {
                format!("g:{}:{window}:{name}", owners.grant)
            }
            (Scope::Policy, ..) => format!("p:{}:{window}:{name}", owners.policy),
            (Scope::Server, ..) => format!("s:{}:{window}:{name}", owners.server),
            (Scope::Organization, ..) => format!("o:{}:{window}:{name}", owners.organization),
        };
        owners.apart(key)
    }

    /// The counter's name in a count's key.
    pub fn counter_in(key: &str) -> &str {
        key.splitn(4, ':').last().unwrap_or_default()
    }

    /// The person or session that a key counts for, if it is one of this limit's.
    pub fn holder_in<'k>(&self, key: &'k str, owners: &Owners<'_>) -> Option<&'k str> {
        let holder = key.split(':').nth(1)?.split_once('/')?.1;
        let own = self.key(&Owners { user: Some(holder), session: Some(holder), ..*owners });
        (own == key).then_some(holder)
    }

    /// What the call adds: `Ok(None)` if the limit doesn't apply, `Err` with the unreadable path.
    pub(crate) fn charge(&self, call: &Call<'_>) -> Result<Option<Charge<'_>>, &Path> {
        if all_hold(&self.when, call, Use::Match) == Truth::False {
            return Ok(None);
        }
        let amount = match &self.increment {
            Increment::Constant(amount) => *amount,
            Increment::From(path) => sum(path, call).ok_or(path)?,
        };
        Ok(Some(Charge { limit: self, amount, refund_on_error: self.refund_on_error }))
    }

    /// Whether no call can ever get past this limit.
    pub(crate) fn admits_nothing(&self) -> bool {
        self.when.is_empty()
            && matches!(self.increment, Increment::Constant(step) if step > self.max)
    }
}

const SHADOW_PREFIX: &str = "shadow/";

impl Owners<'_> {
    fn apart(&self, key: String) -> String {
        if self.is_shadow { format!("{SHADOW_PREFIX}{}/{key}", self.grant) } else { key }
    }

    pub fn is_shadow_key(key: &str) -> bool {
        key.starts_with(SHADOW_PREFIX)
    }

    /// What the keys of counts for one person, or one session, start with.
    pub fn holder_prefixes(&self) -> [String; 2] {
        [format!("u:{}/", self.server), format!("n:{}/", self.grant)]
            .map(|prefix| self.apart(prefix))
    }
}

fn sum(path: &Path, call: &Call<'_>) -> Option<Amount> {
    let mut total = Some(Sum::default());
    call.walk(path, &mut |found| {
        let part = match found {
            Found::Value(value) if toolgate_core::effort::spend(value.raw().len() * 8) => {
                as_decimal(value)
            }
            _ => None,
        };
        match (&mut total, part.filter(|part| !part.is_negative())) {
            (Some(total), Some(part)) => total.add(&part),
            _ => total = None,
        }
    });
    total.map(|total| total.rounded_up())
}

/// What one call adds to one counter.
#[derive(Debug, Clone, Copy)]
pub struct Charge<'p> {
    pub limit: &'p Limit,
    pub amount: Amount,
    pub refund_on_error: bool,
}

impl Charge<'_> {
    /// What the agent is told when this charge doesn't fit.
    pub fn refusal(&self, tool: &str, retry_after_seconds: u64) -> Refusal {
        let Limit { max, window, increment, on_deny, .. } = self.limit;
        let tool = printable(tool, NAME_SHOWN);
        let period = window.in_words();
        let why = on_deny.clone().unwrap_or_else(|| match increment {
            Increment::Constant(Amount::ONE) if *max == Amount::ONE => {
                format!("{tool} is limited to 1 call {period}.")
            }
            Increment::Constant(Amount::ONE) => format!("{tool} is limited to {max} calls {period}."),
            Increment::Constant(step) => {
                format!("{tool} costs {step} of a budget of {max} {period}, which is used up.")
            }
            Increment::From(path) => {
                format!("{tool} is limited to a total {path} of {max} {period}, which this call would pass.")
            }
        });
        let advice = if self.amount > *max {
            "This call alone is over the limit, so waiting won't help.".to_owned()
        } else {
            format!("Try again in {}.", wait_in_words(retry_after_seconds))
        };
        let message = format!("{why} {advice}");
        Refusal { code: Code::Limit, message, retry_after_seconds: Some(retry_after_seconds) }
    }
}
