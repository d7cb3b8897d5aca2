//! What every preset adds for a whole server: secret files, secrets in text, and rules across calls.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use toolgate_core::tool::{Category, Trait};

use super::arguments::{self, Argument};
use crate::rating::Source;
use crate::report::Tool;

const SECRET_FILES: &[&str] = &[
    ".env",
    ".env[-._~ ]*",
    // As a search's pattern.
    ".env[*]*",
    "*.env[*]",
    "*.env",
    "*.env~",
    "*.env.bak",
    "*.env.old",
    "!.env.d.ts",
    "!.env*example",
    "!.env*sample",
    "!.env*template",
    "!.env.dist",
    "!example.env",
    "!sample.env",
    ".envrc",
    ".dev.vars",
    "*.pem",
    "*.pem~",
    "*.pem.bak",
    "*.pem.old",
    "*.key",
    "*.key~",
    "*.key.bak",
    "*.key.old",
    "*.p8",
    "*.p12",
    "*.pfx",
    "*.ppk",
    "*.jks",
    "*.keystore",
    "id_rsa*",
    "id_dsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "!id_*.pub",
    "ssh_host_*_key",
    ".ssh/",
    ".gnupg/",
    ".aws/",
    ".azure/",
    ".kube/",
    ".oci/",
    ".s3cfg",
    "**/.config/gcloud/",
    "**/Roaming/gcloud/",
    "**/.config/gh/",
    "**/Roaming/GitHub CLI/",
    "**/.config/hub",
    "**/doctl/config.yaml",
    "**/.wrangler/config/",
    "kubeconfig",
    // A folder of Go sources often has that name.
    "!**/pkg/**/kubeconfig",
    "**/pkg/**/kubeconfig/*",
    "!**/pkg/**/kubeconfig/*.go",
    "*.kubeconfig",
    "kubeconfig.y*ml",
    ".vault-token",
    ".terraformrc",
    "terraform.rc",
    ".databrickscfg",
    ".boto",
    ".my.cnf",
    ".mylogin.cnf",
    "pgpass.conf",
    "**/NuGet/NuGet.Config",
    "/proc/**/environ",
    "**/.config/git/credentials",
    "**/pypoetry/auth.toml",
    "**/containers/auth.json",
    "rclone.conf",
    "**/.docker/config.json",
    ".dockercfg",
    "**/.bundle/config",
    ".netrc",
    "_netrc",
    ".pgpass",
    ".git-credentials",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".pypirc",
    "pip.conf",
    "pip.ini",
    "**/.m2/settings*.xml",
    "**/.gradle/gradle.properties",
    "**/*composer/auth.json",
    "**/.*/credentials*",
];

/// A file above is known by one of these, so it could be read once that had another name.
const TELLING_FOLDERS: &[&str] = &[
    ".config/",
    ".docker/",
    ".m2/",
    ".gradle/",
    ".cargo/",
    ".composer/",
    ".gem/",
    ".bundle/",
    ".terraform.d/",
    "pypoetry/",
    "doctl/",
    "**/Roaming/",
    ".nuget/",
    ".wrangler/",
    "**/run/user/*/containers/",
];

/// `path_like` covers what is inside a folder too, so this picks the folder itself, however it is reached.
const ENDS_AT_FOLDER: &str = r"(?i)(\.(config|docker|m2|gradle|cargo|gem|bundle|nuget|wrangler|terraform\.d)|composer|pypoetry|[\\/](git|containers|roaming|doctl|nuget|\.\.))[\\/.]*$";

/// As a word of a tool's name, in any of the usual spellings.
const MOVES_FILES: &str = "((^|[^A-Za-z])(?i:move|rename|copy|mv|cp)|Move|Rename|Copy)([^a-z]|$)";

const NO_SECRET_FILES: &str =
    "Files that usually hold secrets, such as .env and private keys, are off limits.";
pub(super) const HANDLES_CREDENTIALS: &str = "This reveals or changes credentials.";
const NO_SECRET_FOLDERS: &str = "A folder that usually holds credentials can't be moved or copied.";
const NO_MARKERS: &str =
    "This would save a redaction's marker over the real value. Leave that part as it is.";
/// What tells a preset's guard from a condition that someone has added.
pub const GUARD_REASONS: &[&str] = &[NO_SECRET_FILES, NO_SECRET_FOLDERS, NO_MARKERS];

/// The tools that a policy shows, each with its arguments.
pub(super) struct Guarded<'t>(Vec<(&'t Tool, Vec<Argument>)>);

fn has_mark(name: &str) -> Value {
    json!({"path": format!("marks.{name}"), "op": "exists", "value": true})
}

fn secret_file_in(path: &str) -> Value {
    json!({
        "conditions": [{"path": path, "op": "path_like", "value": SECRET_FILES, "optional": true}],
        "on_deny": NO_SECRET_FILES,
    })
}

fn file_arguments(tool: &Tool) -> BTreeSet<String> {
    arguments::files(tool, &arguments::of(tool)).collect()
}

fn telling_folder_in(path: &str, of_tool: Option<Value>) -> Value {
    let is_folder = [
        json!({"path": path, "op": "path_like", "value": TELLING_FOLDERS, "optional": true}),
        json!({"path": path, "op": "regex", "value": ENDS_AT_FOLDER, "optional": true}),
    ];
    let conditions = Vec::from_iter(of_tool.into_iter().chain(is_folder));
    json!({"conditions": conditions, "on_deny": NO_SECRET_FOLDERS})
}

/// For a tool that can give a folder another name.
fn folder_guards(tool: &Tool) -> Vec<Value> {
    let paths = arguments::moves_files(tool).then(|| file_arguments(tool));
    paths.into_iter().flatten().map(|path| telling_folder_in(&path, None)).collect()
}

/// For a tool that changes something.
pub(super) fn redacted_copy() -> Value {
    json!({
        "conditions": [{"path": "args.**", "op": "contains", "value": "[redacted:"}],
        "on_deny": NO_MARKERS,
    })
}

pub(super) fn no_longer_a_read() -> Value {
    json!({
        "conditions": [{"path": "tool.category", "op": "neq", "value": "read"}],
        "on_deny": "This tool is no longer rated as one that only reads.",
    })
}

/// What a preset would refuse in this tool's calls, had it not hidden the tool.
pub fn guards_of(tool: &Tool) -> Vec<Value> {
    let files = file_arguments(tool).into_iter().map(|path| secret_file_in(&path));
    let marker = (tool.rating.category > Category::Read).then(redacted_copy);
    files.chain(folder_guards(tool)).chain(marker).collect()
}

pub(super) fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

impl<'t> Guarded<'t> {
    pub fn new(tools: impl Iterator<Item = &'t Tool>) -> Self {
        Self(tools.map(|tool| (tool, arguments::of(tool))).collect())
    }

    pub fn takes_files(&self) -> bool {
        self.0.iter().any(|(tool, all)| arguments::files(tool, all).next().is_some())
    }

    pub fn has(&self, name: Trait) -> bool {
        self.0.iter().any(|(tool, _)| tool.rating.traits.contains(&name))
    }

    /// One rule for an argument that means a file wherever it is, and otherwise one for each tool that it does in.
    fn secret_files(&self, policy: &mut Value) {
        let mut uses = BTreeMap::<&str, Vec<(&Tool, &Argument)>>::new();
        for (tool, all) in &self.0 {
            all.iter().for_each(|argument| {
                uses.entry(&argument.root).or_default().push((tool, argument))
            });
        }
        let mut own = BTreeMap::<&str, BTreeSet<&str>>::new();
        for uses in uses.values() {
            let is_file = |(tool, argument): &&(&Tool, &Argument)| argument.may_name_file(tool);
            let path = &uses[0].1.path;
            if uses.iter().all(|each| is_file(&each) && each.1.path == *path && !each.1.may_differ)
            {
                push(&mut policy["all_tools"]["deny_if"], secret_file_in(path));
                continue;
            }
            for (tool, argument) in uses.iter().filter(is_file) {
                own.entry(&tool.name).or_default().insert(argument.guarded_path());
            }
        }
        for (tool, _) in &self.0 {
            for guard in folder_guards(tool) {
                push(&mut policy["tools"][&tool.name]["deny_if"], guard);
            }
        }
        for (tool, paths) in own {
            paths
                .into_iter()
                .for_each(|path| push(&mut policy["tools"][tool]["deny_if"], secret_file_in(path)));
        }
    }

    /// The argument without which a tool reaches no address, as a browser's tool for tabs has.
    fn optional_address<'a>(tool: &Tool, all: &'a [Argument]) -> Option<&'a Argument> {
        if tool.rating.category == Category::Read && !all.iter().any(Argument::is_destination) {
            return all.iter().find(|argument| argument.is_address_flag());
        }
        let evidence = tool.rating.trait_evidence.iter().find(|evidence| {
            evidence.name == Trait::SendsOut && evidence.source == Source::Parameter
        })?;

        let picks_action = all
            .iter()
            .any(|argument| argument.root == "action" && !argument.is_text && argument.is_required);
        let mut destinations = all.iter().filter(|argument| argument.is_destination());
        let only = destinations.next().filter(|_| {
            destinations.next().is_none() && picks_action && tool.name.contains("tab")
        })?;
        (only.is_address() && only.root == evidence.quote && !only.is_required).then_some(only)
    }

    fn sending(&self) -> Value {
        let senders =
            || self.0.iter().filter(|(tool, _)| tool.rating.traits.contains(&Trait::SendsOut));
        let known = senders().flat_map(|(tool, all)| arguments::destinations(tool, all));
        let by = BTreeSet::from_iter(known.chain(["tool.destinations".to_owned()]));
        let optional = Vec::from_iter(
            senders()
                .filter_map(|(tool, all)| Some((&tool.name, Self::optional_address(tool, all)?))),
        );
        let after_untrusted = "This agent has read text that an outsider could have written, and this call can send data out.";
        let after_both = "This agent has read an outsider's text and private data, and this call can carry data to an address.";
        let other_tools = (!optional.is_empty()).then(|| json!({"path": "tool.name", "op": "not_in", "value": Vec::from_iter(optional.iter().map(|(name, _)| name))}));
        let changes = json!({"path": "tool.category", "op": "neq", "value": "read"});
        let predicate = |second: Value, words: &str| json!({"conditions": Vec::from_iter([has_mark("untrusted"), second].into_iter().chain(other_tools.clone())), "on_deny": words});
        let with_address = optional.iter().map(|(name, argument)| {
            let mut conditions = json!([has_mark("untrusted"), {"path": "tool.name", "op": "eq", "value": name}, {"path": argument.path, "op": "exists", "value": true}]);
            if !argument.is_address_flag() {
                return json!({"conditions": conditions, "on_deny": after_untrusted});
            }
            push(&mut conditions, json!({"path": argument.path, "op": "neq", "value": false}));
            push(&mut conditions, has_mark("private"));
            json!({"conditions": conditions, "on_deny": after_both})
        });
        json!({
            "inspect": [{"in": "arguments", "find": ["secrets"], "action": "deny"}],
            "approve_if": Vec::from_iter([predicate(changes, after_untrusted), predicate(has_mark("private"), after_both)].into_iter().chain(with_address)),
            "ask": "caller",
            "remember": {"for": "1h", "by": by},
        })
    }

    /// `is_open`: tools that come later are admitted too, and may have any trait.
    pub fn add_rules_across_calls(&self, policy: &mut Value, is_open: bool) {
        for &name in Trait::ALL.iter().filter(|name| is_open || self.has(**name)) {
            policy["traits"][name.as_str()] = match name {
                Trait::ReadsUntrusted => json!({"marks": ["untrusted"]}),
                Trait::ReadsPrivate => json!({"marks": ["private"]}),
                Trait::SendsOut => self.sending(),
            };
        }
    }

    /// Those, and the guards on secrets.
    pub fn add_to(&self, policy: &mut Value, is_open: bool) {
        self.add_rules_across_calls(policy, is_open);
        policy["all_tools"]["inspect"] =
            json!([{"in": "results", "find": ["secrets", "hidden_text"], "action": "redact"}]);
        self.secret_files(policy);
        // These go by the tool as it is rated at the call, so they hold for tools and arguments that come later.
        let every_tool = &mut policy["all_tools"];
        if is_open || self.takes_files() {
            push(&mut every_tool["deny_if"], secret_file_in("tool.files"));
        }
        if is_open {
            let moves = json!({"path": "tool.name", "op": "regex", "value": MOVES_FILES});
            push(&mut every_tool["deny_if"], telling_folder_in("tool.files", Some(moves)));
            let condition = json!({"path": "tool.handles_credentials", "op": "eq", "value": true});
            // The known ones have rules of their own, which someone may want to ease.
            let known = self.0.iter().filter(|(tool, _)| tool.rating.handles_credentials());
            let known = Vec::from_iter(known.map(|(tool, _)| &tool.name));
            let is_later = (!known.is_empty())
                .then(|| json!({"path": "tool.name", "op": "not_in", "value": known}));
            let conditions = Vec::from_iter([condition].into_iter().chain(is_later));
            every_tool["approve_if"] =
                json!([{"conditions": conditions, "on_deny": HANDLES_CREDENTIALS}]);
            every_tool["ask"] = "caller".into();
        }
    }
}
