//! A call that waits to be admitted: what the script is told of it, and what its answer means.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::Cmd;
use tokio::sync::oneshot;
use tokio::time::Instant;
use toolgate_engine::ledger::{
    Admission, Admitted, Ask, Charged, CoverClaim, Effect, Ticket, Unavailable,
};
use toolgate_policy::{Amount, Full, Owners, Window};

use super::GrantAdmitter;
use super::part::{Total, Totals};
use super::terms::{Terms, write_id};
use crate::entries::to_json;
use crate::marks::short_label;
use crate::packed;
use crate::records::WHOLE;

type Answer = Result<Admitted, Unavailable>;

pub(super) struct Request {
    pub admitter: Arc<GrantAdmitter>,
    ticket: Ticket,
    /// For each of the ticket's charges.
    maxes: Vec<Amount>,
    counts_in_shadow: bool,
    effect: Effect,
    cover: Option<CoverClaim>,
    marking: Option<Marking>,
    pub body: Vec<u8>,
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

impl Request {
    pub fn new(
        admitter: Arc<GrantAdmitter>,
        admission: &Admission,
        deadline: Instant,
    ) -> (Self, oneshot::Receiver<Answer>) {
        let (caller, answer) = oneshot::channel();
        let request = Self {
            ticket: Ticket::new(admission),
            maxes: admission.record.charges.iter().map(|charge| charge.max).collect(),
            counts_in_shadow: admission.counts_in_shadow,
            effect: admission.effect.clone(),
            cover: admission.cover.clone(),
            marking: Marking::of(admission),
            body: packed::decision(admitter.org, &admission.record),
            admitter,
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

    /// Whether all that it asks for is to be charged and recorded.
    pub fn is_plain(&self) -> bool {
        matches!(self.effect, Effect::Forward)
            && self.marking.is_none()
            && self.counters().all(|(key, ..)| self.kind_of_charge(key) != "spared")
    }

    fn kind_of_charge(&self, key: &str) -> &'static str {
        match (Owners::is_shadow_key(key), self.counts_in_shadow) {
            (false, _) => "real",
            (true, true) => "shadow",
            (true, false) => "spared",
        }
    }

    /// What the script's `admit_run` unpacks: each charge's terms and total, then each call's own length
    /// and amounts. `run` is this request and those that run with it.
    pub fn write_terms<'a>(&'a self, run: &[Self], totals: &mut Totals<'a>, terms: &mut Terms) {
        terms.id(self.admitter.org.0).text(match &self.effect {
            Effect::Forward => "forward",
            Effect::Continue(_) => "continue",
            Effect::Ask(_) => "ask",
            Effect::Refuse => "refuse",
        });
        terms.number(self.admitter.confirmed_in.load(Relaxed)).flag(self.marking.is_some());
        terms.size(self.admitter.basis.len()).size(self.maxes.len()).size(run.len());
        terms.size(run.iter().map(|request| request.body.len()).sum());
        for (index, (key, window, max)) in self.counters().enumerate() {
            let amounts = run.iter().map(|request| request.ticket.charges[index].refund.amount.0);
            let amount = amounts.fold(0, u64::saturating_add);
            let place = totals.add(Total { key, window, max: max.0, amount });
            terms.size(place + 1).text(self.kind_of_charge(key)).size(window as usize);
            terms.number(max.0).number(amount);
        }
        for request in run {
            terms.size(request.body.len());
            request
                .ticket
                .charges
                .iter()
                .for_each(|charge| _ = terms.number(charge.refund.amount.0));
        }
    }

    /// What `admit_run` takes as arguments of their own.
    pub fn write_extras(&self, command: &mut Cmd) {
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
            Some(WHOLE) => {
                let start = |charge: &Charged| {
                    Some(Window::from_code(charge.refund.window).period(at_ms).start)
                };
                let periods = Vec::from_iter(self.ticket.charges.iter().map(start)).into_iter();
                let moment = (at_ms, epoch.clone());
                Ok(Admitted::Permitted(self.ticket.into_permit(
                    moment,
                    None,
                    periods,
                    self.admitter,
                )))
            }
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
