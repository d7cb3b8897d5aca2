//! Inspecting one message from a server, wherever that is done: in the chain of stages, or by `wrap --url`.

use toolgate_core::ids::CallId;
use toolgate_core::json::Edits;
use toolgate_inspect::{Answers, Find, Findings, Inspector, Screen};
use toolgate_mcp::Method;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_policy::{Code, Refusal};

use crate::frame::Released;
use crate::refusal::{Author, Refused};
use crate::request::Summary;

/// Different kinds and rules, for one call.
const FINDS_KEPT: usize = 64;

/// Why a message goes no further.
#[derive(Debug, Clone)]
pub struct Withheld {
    /// A sentence.
    pub why: String,
    /// The `inspect` entry, with the place of its layer. `None` for what could not be read at all.
    pub rule: Option<(String, usize)>,
    /// It asks the client something, so the call has not come to its end.
    pub is_question: bool,
}

/// What a policy leaves to pins, which hold a definition whole or not at all.
pub(crate) fn lists_definitions(method: Method) -> bool {
    method.list_key().is_some() || matches!(method, Method::Initialize | Method::Discover)
}

pub(crate) fn inspect<'a>(
    screens: &[Screen],
    answers: &Answers,
    reply: &Reply<'a>,
    edits: &mut Edits<'a>,
) -> (Findings, Option<Withheld>) {
    let mut inspector = Inspector::new(screens, answers);
    inspector.message(reply.payload_json, edits);
    let findings = inspector.finish();
    let objection =
        findings.objections.iter().find(|objection| !screens[objection.screen].is_shadow);
    let withheld = objection.map(|objection| {
        let Screen { entry, layer, .. } = &screens[objection.screen];
        Withheld {
            why: format!("The policy stopped it, because {}.", objection.why),
            rule: Some((entry.rule.clone(), *layer)),
            is_question: false,
        }
    });
    (findings, withheld)
}

/// Adds up the finds of a call's messages.
pub(crate) fn tally(all: &mut Vec<Find>, finds: impl IntoIterator<Item = Find>) {
    for find in finds {
        match all.iter().position(|known| {
            (&known.kind, &known.rule, known.action, known.shadow)
                == (&find.kind, &find.rule, find.action, find.shadow)
        }) {
            Some(place) => all[place].count = all[place].count.saturating_add(find.count),
            None => all.extend((all.len() < FINDS_KEPT).then_some(find)),
        }
    }
}

/// What a server is told of a question that its client never gets, or it would wait for the answer.
pub fn refusal_of_question(id: &str) -> String {
    Fault::new(INVALID_REQUEST, "Toolgate's policy kept this request from the client.")
        .reply(id, None)
}

impl Withheld {
    pub fn unreadable(why: &str) -> Self {
        Self {
            why: format!("{why} What can't be inspected is never passed on."),
            rule: None,
            is_question: false,
        }
    }

    /// What the client gets in place of the response to this request.
    pub(crate) fn reply(self, mut summary: Summary, call_id: CallId, author: Author) -> Released {
        if summary.method_name == "tasks/result" {
            summary.method = Some(Method::CallTool);
        }
        let what = match summary.method {
            Some(Method::CallTool | Method::Task) if self.is_question => {
                "The tool did run, but a question that it asked is withheld, so it may not have finished."
            }
            Some(Method::CallTool | Method::Task) => {
                "The tool did run, but its result is withheld, so don't repeat the call."
            }
            _ => "The server did answer, but its answer is withheld.",
        };
        let refusal = Refusal::new(Code::Inspection, format!("{what} {}", self.why));
        let refused = Refused {
            summary,
            refusal,
            rule: self.rule.map(|(rule, _)| rule),
            author,
            call_id,
            approval: None,
            rejection: None,
        };
        Released { is_response: true, ..refused.reply() }
    }
}
