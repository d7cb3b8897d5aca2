//! Things in a definition that a person should look at. All of them are heuristic.

mod credentials;
mod lookalike;
mod poisoning;

use serde::{Deserialize, Serialize};
use toolgate_core::text::printable;
use toolgate_core::tool::{Category, Risk, Trait};
use toolgate_core::word_enum;
use utoipa::ToSchema;

pub use self::lookalike::Lookalikes;
use crate::fields::resolved;
use crate::parameters::{Takes, takes};
use crate::rating::{QUOTE_CHARS, Rating};

use crate::reading::Reading;

const PARAMETER_DEPTH: usize = 3;
const MAX_PARAMETER_FINDINGS: usize = 20;

word_enum! {
    pub enum FindingKind {
        HiddenInstructions = "hidden_instructions",
        InvisibleCharacters = "invisible_characters",
        SteersOtherTools = "steers_other_tools",
        LookalikeName = "lookalike_name",
        ContradictingHint = "contradicting_hint",
        CredentialParameter = "credential_parameter",
        ReturnsCredentials = "returns_credentials",
        ChangesPassword = "changes_password",
UrlParameter = "url_parameter",
        PathParameter = "path_parameter",
        CodeParameter = "code_parameter",
        SqlParameter = "sql_parameter",
        /// Of a server: private data, untrusted content and a way to send out.
        ExfiltrationPath = "exfiltration_path",
    }
}

impl FindingKind {
    pub fn is_poisoning(self) -> bool {
        matches!(
            self,
            Self::HiddenInstructions | Self::InvisibleCharacters | Self::SteersOtherTools
        )
    }

    fn severity(self) -> Risk {
        match self {
            _ if self.is_poisoning() => Risk::Critical,
            Self::LookalikeName | Self::ContradictingHint | Self::ExfiltrationPath => Risk::High,
            Self::UrlParameter | Self::PathParameter => Risk::Low,
            _ => Risk::Medium,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Risk,
    pub message: String,
    /// A JSON Pointer into the tool's definition.
    pub place: String,
    /// What was found there, with invisible characters made visible.
    pub quote: String,
}

impl Finding {
    fn new(kind: FindingKind, place: &str, quote: &str, message: impl Into<String>) -> Self {
        let shown = |text| printable(text, QUOTE_CHARS).into_owned();
        Self {
            kind,
            severity: kind.severity(),
            message: message.into(),
            place: shown(place),
            quote: shown(quote),
        }
    }
}

/// `unhinted` is the tool's category before its hints.
pub(crate) fn of_tool(reading: &Reading<'_>, unhinted: Option<Category>) -> Vec<Finding> {
    let mut findings = poisoning::search(reading.tree);
    findings.extend(contradicting_hint(reading, unhinted));
    findings.extend(unhinted.and_then(|category| credentials::finding(reading, category)));
    let mut of_parameters = Vec::new();
    parameters(&reading.tree["inputSchema"], "/inputSchema", reading, 1, &mut of_parameters);
    findings.extend(of_parameters);
    findings
}

fn contradicting_hint(reading: &Reading<'_>, unhinted: Option<Category>) -> Option<Finding> {
    let (hint, claim, category) = match unhinted? {
        Category::Read => return None,
        category if reading.tool.hint("readOnlyHint") == Some(true) => {
            ("readOnlyHint", true, category)
        }
        Category::Destructive if reading.tool.hint("destructiveHint") == Some(false) => {
            ("destructiveHint", false, Category::Destructive)
        }
        _ => return None,
    };
    let message =
        format!("Its `{hint}` contradicts its name or description, which rate as {category}.");
    Some(Finding::new(
        FindingKind::ContradictingHint,
        &format!("/annotations/{hint}"),
        &format!("{hint}: {claim}"),
        message,
    ))
}

fn parameters(
    schema: &serde_json::Value,
    place: &str,
    reading: &Reading<'_>,
    depth: usize,
    found: &mut Vec<Finding>,
) {
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        // Cut short, since every place below repeats it.
        let place = format!("{place}/properties/{name:.*}", QUOTE_CHARS);
        let finding = takes(name, schema, reading).map(|takes| match takes {
            Takes::Credential => (FindingKind::CredentialParameter, "takes a credential, which then passes through the model"),
            Takes::Url => (FindingKind::UrlParameter, "takes a URL; a `host_in` rule can say where it may lead"),
            Takes::Path => (FindingKind::PathParameter, "takes a path; an `under` rule can say where it may lead"),
            Takes::Code => (FindingKind::CodeParameter, "takes code or a command, so the caller decides what happens"),
            Takes::Sql => (FindingKind::SqlParameter, "takes SQL or a like query language; give the server a role that can do no more than you mean to allow"),
        });
        // The cap is for each kind, so that many of one can't hide another.
        if let Some((kind, what)) = finding.filter(|(kind, _)| {
            found.iter().filter(|other| other.kind == *kind).count() < MAX_PARAMETER_FINDINGS
        }) {
            found.push(Finding::new(
                kind,
                &place,
                name,
                format!("`{}` {what}.", printable(name, 60)),
            ));
        }
        if depth < PARAMETER_DEPTH {
            // Only at the top, where Pydantic puts one: a schema may refer to itself.
            let whole = &reading.tree["inputSchema"];
            let is_wrapper =
                depth == 1 && whole["properties"].as_object().is_some_and(|all| all.len() <= 8);
            let schema = if is_wrapper { resolved(schema, whole) } else { schema };
            parameters(schema, &place, reading, depth + 1, found);
            parameters(&schema["items"], &format!("{place}/items"), reading, depth + 1, found);
        }
    }
}

/// What only shows when a server's tools are seen together.
pub fn server_findings(tools: &[(&str, &Rating)]) -> Vec<Finding> {
    let first_with = |name| {
        tools
            .iter()
            .find(|(_, rating)| rating.traits.contains(&name))
            .map(|(name, _)| printable(name, 60))
    };
    let [Some(private), Some(untrusted), Some(sends)] =
        [Trait::ReadsPrivate, Trait::ReadsUntrusted, Trait::SendsOut].map(first_with)
    else {
        return Vec::new();
    };
    let message = format!(
        "The server combines private data (`{private}`), untrusted content (`{untrusted}`) and a way to send out (`{sends}`). \
         Text that an outsider wrote could have an agent leak that data. Each recommended policy asks before such a send."
    );
    vec![Finding::new(
        FindingKind::ExfiltrationPath,
        "",
        &format!("{private}, {untrusted}, {sends}"),
        message,
    )]
}
