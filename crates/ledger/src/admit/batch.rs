//! The arguments of `admit.lua`, and its answer.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, RedisWrite};
use tokio::sync::oneshot;
use tokio::time::Instant;
use toolgate_core::ids::{OrgId, Shard};
use toolgate_engine::ledger::{
    Admission, Admitted, Ask, CoverClaim, Effect, RefundRecord, Settlement, Ticket, Unavailable,
};
use toolgate_policy::{Amount, Full, Owners};

use super::GrantAdmitter;
use crate::connection::key;
use crate::entries::to_json;
use crate::marks::short_label;

pub(super) type Answer = Result<Admitted, Unavailable>;

/// What a batch has for one shard.
pub(super) struct Part {
    pub shard: Shard,
    pub settlements: Vec<QueuedSettlement>,
    pub requests: Vec<Request>,
}

fn write_id(id: uuid::Uuid, command: &mut Cmd) {
    command.write_arg(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
}

/// As one argument, with a record on each line.
fn write_lines<'a>(bodies: impl Iterator<Item = &'a [u8]>, command: &mut Cmd) {
    let lines = bodies.flat_map(|body| [&b"\n"[..], body]).skip(1);
    write_packed(lines, &mut command.writer_for_next_arg());
}

/// Parts of one argument, since Lua pays for each argument and for each number that it has to parse.
fn write_packed(parts: impl IntoIterator<Item: AsRef<[u8]>>, argument: &mut impl std::io::Write) {
    // Writing to memory can't fail.
    parts.into_iter().for_each(|part| _ = argument.write_all(part.as_ref()));
}

/// As Lua holds it. That is exact for every amount that a limit has room for.
fn number(value: u64) -> [u8; 8] {
    (value as f64).to_be_bytes()
}

impl Part {
    pub fn write(&self, command: &mut Cmd) {
        // Most outcomes need only recording.
        let (plain, others): (Vec<_>, Vec<_>) =
            self.settlements.iter().partition(|settlement| settlement.is_plain());
        let by_organization = || plain.chunk_by(|one, next| one.org == next.org);
        let runs = Vec::from_iter(self.requests.chunk_by(Request::runs_with));
        let counters = || runs.iter().flat_map(|run| run[0].counters());
        let sizes = [counters().count(), by_organization().count(), others.len(), runs.len()];
        command.arg(key(self.shard, ""));
        write_packed(
            sizes.map(|size| (size as u32).to_be_bytes()),
            &mut command.writer_for_next_arg(),
        );
        for (key, ..) in counters() {
            write_packed(["c:", key], &mut command.writer_for_next_arg());
        }
        for own in by_organization() {
            write_id(own[0].org.0, command);
            write_lines(own.iter().map(|settlement| &settlement.body[..]), command);
        }
        others.iter().for_each(|settlement| settlement.write(command));
        runs.iter().for_each(|run| run[0].write(run, command));
    }
}

/// A call waiting to be admitted.
pub(super) struct Request {
    admitter: Arc<GrantAdmitter>,
    ticket: Ticket,
    /// For each of the ticket's charges.
    maxes: Vec<Amount>,
    counts_in_shadow: bool,
    effect: Effect,
    cover: Option<CoverClaim>,
    marking: Option<Marking>,
    body: Vec<u8>,
    pub deadline: Instant,
    pub caller: Option<oneshot::Sender<Answer>>,
}

/// What the script is told of a call that reads or sets marks.
#[derive(PartialEq)]
struct Marking {
    holder: uuid::Uuid,
    read: String,
    set: String,
    tool: String,
    subject: String,
}

impl Marking {
    fn of(Admission { record, marks_read, subject, .. }: &Admission) -> Option<Self> {
        (!marks_read.is_empty() || !record.marks.is_empty()).then(|| {
            let mut read = String::new();
            for (is_assumed, name) in marks_read {
                read.extend([if *is_assumed { " +" } else { " -" }, name]);
            }
            let mut set = String::new();
            record.marks.iter().for_each(|mark| _ = write!(set, " {}={}", mark.name, mark.seconds));
            Self {
                holder: record.holder(),
                read,
                set,
                tool: short_label(record.label()),
                subject: subject.clone(),
            }
        })
    }
}

/// A finished call waiting to be recorded.
pub(super) struct QueuedSettlement {
    org: OrgId,
    body: Vec<u8>,
    settlement: Settlement,
}

impl QueuedSettlement {
    pub fn new(org: OrgId, settlement: Settlement) -> Self {
        Self { org, body: to_json(&settlement.record), settlement }
    }

    /// Roughly what it adds to a batch.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// Someone may be about to ask for what this gives back.
    pub fn is_urgent(&self) -> bool {
        let Settlement { record, unspent_token, unspent_approval, .. } = &self.settlement;
        !record.refunds.is_empty() || unspent_token.is_some() || unspent_approval.is_some()
    }

    fn is_plain(&self) -> bool {
        !self.is_urgent() && !self.settlement.may_repeat
    }

    fn write(&self, command: &mut Cmd) {
        let Settlement { record, epoch, unspent_token, unspent_approval, may_repeat } =
            &self.settlement;
        write_id(self.org.0, command);
        command.arg(&self.body).arg(&**epoch).arg(unspent_token.as_deref().unwrap_or_default());
        command.arg(may_repeat.then(|| record.id.to_string()).unwrap_or_default());
        match unspent_approval {
            Some(approval) => command.arg(&approval.digest).arg(approval.id.to_string()),
            None => command.arg("").arg(""),
        };
        command.arg(record.refunds.len());
        for RefundRecord { key, window, since_ms, amount } in &record.refunds {
            command.arg(key).arg(window).arg(since_ms).arg(amount.0);
        }
    }
}

impl Request {
    pub fn new(
        admitter: Arc<GrantAdmitter>,
        admission: &Admission,
        deadline: Instant,
    ) -> (Self, oneshot::Receiver<Answer>) {
        let (caller, answer) = oneshot::channel();
        let request = Self {
            admitter,
            ticket: Ticket::new(admission),
            maxes: admission.record.charges.iter().map(|charge| charge.max).collect(),
            counts_in_shadow: admission.counts_in_shadow,
            effect: admission.effect.clone(),
            cover: admission.cover.clone(),
            marking: Marking::of(admission),
            body: to_json(&admission.record),
            deadline,
            caller: Some(caller),
        };
        (request, answer)
    }

    /// Roughly what it adds to a batch.
    pub fn bytes(&self) -> usize {
        match &self.effect {
            Effect::Ask(Ask::Open { request, .. }) => self.body.len() + request.arguments.len(),
            _ => self.body.len(),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    /// Each one's key, window and limit.
    fn counters(&self) -> impl Iterator<Item = (&str, u32, Amount)> {
        self.ticket
            .charges
            .iter()
            .zip(&self.maxes)
            .map(|(charge, max)| (&*charge.refund.key, charge.refund.window, *max))
    }

    /// Whether the two differ only in their records and their amounts, so that the script can take them as one.
    pub fn runs_with(&self, other: &Self) -> bool {
        matches!((&self.effect, &other.effect), (Effect::Forward, Effect::Forward))
            && Arc::ptr_eq(&self.admitter, &other.admitter)
            && self.counts_in_shadow == other.counts_in_shadow
            && self.counters().eq(other.counters())
            && self.marking == other.marking
            // The second would have to be judged by the marks of the first.
            && self.ticket.new_marks.is_empty()
    }

    /// What the script's `admit_run` unpacks: each charge's terms and total, then each call's own amounts.
    fn write_terms(&self, run: &[Self], command: &mut Cmd) {
        let argument = &mut command.writer_for_next_arg();
        let org = &mut uuid::Uuid::encode_buffer();
        let effect = match &self.effect {
            Effect::Forward => "forward",
            Effect::Continue(_) => "continue",
            Effect::Ask(_) => "ask",
            Effect::Refuse => "refuse",
        };
        let org = &*self.admitter.org.0.hyphenated().encode_lower(org);
        write_packed([org, "\0", effect, "\0"], argument);
        let confirmed_in = number(self.admitter.confirmed_in.load(Relaxed));
        let size = (self.maxes.len() as u32).to_be_bytes();
        write_packed([&confirmed_in[..], &[self.marking.is_some().into()], &size], argument);
        for (index, (key, window, max)) in self.counters().enumerate() {
            let amounts = run.iter().map(|request| request.ticket.charges[index].refund.amount.0);
            let kind = match (Owners::is_shadow_key(key), self.counts_in_shadow) {
                (false, _) => "real",
                (true, true) => "shadow",
                (true, false) => "spared",
            };
            write_packed([kind, "\0"], argument);
            write_packed(
                [window.into(), max.0, amounts.fold(0, u64::saturating_add)].map(number),
                argument,
            );
        }
        let charges = run.iter().flat_map(|request| &request.ticket.charges);
        write_packed(charges.map(|charge| number(charge.refund.amount.0)), argument);
    }

    /// `run` is this request and those that run with it.
    fn write(&self, run: &[Self], command: &mut Cmd) {
        write_lines(run.iter().map(|request| &request.body[..]), command);
        self.write_terms(run, command);
        command.arg(&*self.admitter.basis);
        match &self.effect {
            Effect::Continue(once) => _ = command.arg(once.name.as_str()).arg(once.epoch.as_str()),
            Effect::Ask(Ask::Open { request, timeout_seconds, most_open }) => {
                command.arg(&request.approval.digest).arg(request.approval.id.to_string());
                command.arg(to_json(request)).arg(timeout_seconds).arg(most_open);
            }
            Effect::Ask(Ask::Resume(approval)) => {
                command.arg(&approval.digest).arg(approval.id.to_string()).arg("").arg(0).arg(0);
            }
            _ => {}
        }
        match (&self.effect, &self.cover) {
            (Effect::Ask(_), Some(CoverClaim { digest, seconds })) => {
                _ = command.arg(digest).arg(seconds)
            }
            (Effect::Ask(_), None) => _ = command.arg("").arg(0),
            _ => {}
        }
        if let Some(Marking { holder, read, set, tool, subject }) = &self.marking {
            write_id(*holder, command);
            command.arg(set).arg(tool).arg(subject).arg(read);
        }
    }

    /// Tells the caller what the script said. If the caller has gone, the permit drops and is refunded.
    pub fn conclude(self, said: &str, at_ms: i64, epoch: &Arc<str>, edition: u64) {
        if said != "stale" {
            self.admitter.confirmed_in.store(edition, Relaxed);
        }
        let mut words = said.split(' ');
        let verdict = words.next();
        let names_approval =
            matches!(verdict, Some("pending" | "joined" | "rejected" | "approved" | "covered"));
        let approval = names_approval.then(|| words.next()?.parse().ok()).flatten();
        let mut numbers = words.map(|word| word.parse::<i64>().ok());
        let answer = match verdict {
            Some("marks") => {
                Ok(Admitted::OtherMarks(said.split(' ').skip(1).map(str::to_owned).collect()))
            }
            Some("overmarked") => Err(Unavailable::Marks),
            Some("counts") => Err(Unavailable::Counts),
            Some("admitted" | "approved" | "covered") => Ok(Admitted::Permitted(
                self.ticket.into_permit((at_ms, epoch.clone()), approval, numbers, self.admitter),
            )),
            Some("full") => {
                let mut number = || numbers.next().flatten().unwrap_or_default();
                Ok(Admitted::Full(Full {
                    index: number() as usize,
                    retry_after_seconds: number() as u64,
                }))
            }
            Some("refused") => Ok(Admitted::Refused),
            Some("stale") => Ok(Admitted::Stale),
            Some("used" | "gone") => Ok(Admitted::AlreadyUsed),
            Some("pending" | "joined") => {
                approval.map(Admitted::Pending).ok_or(Unavailable::Unreadable)
            }
            Some("rejected") => approval.map(Admitted::Rejected).ok_or(Unavailable::Unreadable),
            Some("crowded") => Ok(Admitted::Crowded),
            Some("backlog") => Err(Unavailable::Backlog),
            _ => Err(Unavailable::Unreachable),
        };
        if let Some(caller) = self.caller {
            let _ = caller.send(answer);
        }
    }

    /// Answers the caller now. The request stays, in case the script turns out to have admitted it.
    pub fn give_up(&mut self, why: Unavailable) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Err(why));
        }
    }
}
