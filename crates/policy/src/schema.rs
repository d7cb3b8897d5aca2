//! The JSON Schema that editors use for completion. `read` remains the judge of what is valid.

use serde_json::{Value, json};
use toolgate_core::tool::{Category, Trait};
use toolgate_inspect::{Action, Builtin};

use crate::approval::{Ask, Remember};
use crate::condition::Op;
use crate::document::{ActionKind, Stance};
use crate::limit::Scope;
use crate::operand::Fact;
use crate::screening::Side;

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

fn list_of(name: &str, description: &str) -> Value {
    json!({"type": ["array", "null"], "items": reference(name), "description": description})
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn flag(description: &str) -> Value {
    json!({"type": "boolean", "description": description})
}

fn one_of(words: &[&str], description: &str) -> Value {
    json!({"enum": words, "description": description})
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties, "additionalProperties": false})
}

pub fn json_schema() -> Value {
    let rules =
        |words: &[&str]| object(&[], words.iter().map(|word| (*word, reference("rule"))).collect());
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Toolgate policy",
        "type": "object",
        "required": ["default"],
        "additionalProperties": false,
        "properties": {
            "version": {"enum": ["1", 1]},
            "default": one_of(Stance::WORDS, "For a tool that neither `tools` nor `categories` covers."),
            "description": text("Kept, with no effect."),
            "$schema": text("Kept, with no effect."),
            "hide": list_of("name", "Tools taken out of the list and refused. `*` matches any run of characters."),
            "hide_denied": flag("Also take out of the list the tools that could never be called."),
            "tools": {
                "type": ["object", "null"],
                "additionalProperties": reference("rule"),
                "description": "A rule for each name or pattern. Every entry that matches applies."
            },
            "categories": rules(Category::WORDS),
            "traits": rules(Trait::WORDS),
            "all_tools": reference("rule"),
            "timezone": text("The IANA zone that `time` is read in. UTC unless given."),
            "marks_last": reference("window"),
            "resources": one_of(Stance::WORDS, "Whether resources can be listed and read. Otherwise as `default`."),
            "prompts": one_of(Stance::WORDS, "Whether prompts can be listed and read. Otherwise as `default`."),
        },
        "$defs": definitions(),
    })
}

fn inspection() -> Value {
    object(
        &["in", "action"],
        json!({
            "in": one_of(Side::WORDS, "What is inspected."),
            "find": list_of("finder", "Kinds of text to find."),
            "fields": list_of("name", "Keys whose values are found, at any depth and in any letter case."),
            "check": text("The name of an outside service that the organization has registered."),
            "action": one_of(Action::WORDS, "What happens when something is found."),
            "marks": list_of("label", "Set on the caller when something is found."),
        }),
    )
}

fn definitions() -> Value {
    let amount = json!({"type": "number", "minimum": 0, "maximum": 9_000_000_000u64});
    let scopes = [Scope::WORDS, &["global"]].concat();
    let validate = object(
        &[],
        json!({"required_args": flag("The call has every argument that the tool's schema requires.")}),
    );
    let mut rule = object(
        &[],
        json!({
            "action": one_of(ActionKind::WORDS, "What happens to a call. Written, it replaces the rule of the tool's category."),
            "reason": text("What the agent is told."),
            "require": list_of("predicate", "All of these must hold."),
            "deny_if": list_of("predicate", "Any one of these refuses the call."),
            "approve_if": list_of("predicate", "Any one of these sends the call for approval."),
            "approval_timeout": reference("window"),
            "two_person": flag("The approver must be someone other than the caller."),
            "only_args": list_of("name", "The call may have no top-level argument but these."),
            "approvers": list_of("name", "Groups. Only their people and admins decide this rule's requests."),
            "ask": one_of(Ask::WORDS, "Who approves. With `caller`, the person at the client confirms."),
            "remember": object(&["for"], json!({
                "for": reference("window"),
                "by": list_of("sameness", "An approval also covers later calls with the same values here."),
            })),
            "set": {"type": ["object", "null"], "description": "Arguments that are fixed, whatever the caller sends."},
            "marks": list_of("mark", "Set on the caller when the call is admitted."),
            "inspect": list_of("inspection", "What to look for in arguments and results."),
        "validate": validate,
            "limits": list_of("limit", "Counters that the call must fit."),
            "rate_limit": reference("rate_limit"),
            "rules": list_of("intercept_entry", "The rule in Intercept's form."),
        }),
    );
    rule["type"] = json!(["object", "null"]);
    json!({
        "name": {"type": "string", "minLength": 1},
        "path": {"type": "string", "pattern": "^(args|state)\\b", "examples": ["args.amount", "args.items[*].price"]},
        "operand": {"anyOf": [reference("path"), {"enum": Fact::WORDS}, {"const": "tool.files"}, {"type": "string", "pattern": "^marks\\."}], "examples": ["args.**", "marks.untrusted"]},
        "sameness": {"anyOf": [reference("path"), {"const": Remember::DESTINATIONS}]},
        "label": {"type": "string", "minLength": 1, "maxLength": 64},
        "mark": {"anyOf": [
            reference("label"),
            object(&["name"], json!({"name": reference("label"), "when": list_of("condition", "Set it only for calls that match.")})),
        ]},
        "finder": {"anyOf": [
            {"enum": Builtin::WORDS},
            object(&["name", "regex"], json!({"name": reference("label"), "regex": text("In the syntax of Rust's regex crate.")})),
        ]},
        "inspection": inspection(),
    "window": {"type": ["string", "integer"], "examples": ["minute", "hour", "day", "week", "month", "90s", "10m", "2h", "7d"]},
        "rule": rule,
        "predicate": object(&["conditions"], json!({
            "conditions": list_of("condition", "The predicate holds when all of these do."),
            "on_deny": text("What the agent is told."),
        })),
        "condition": object(&["path", "op", "value"], json!({
            "path": reference("operand"),
            "op": one_of(Op::WORDS, "How the argument is tested."),
            "value": {"not": {"type": "null"}},
            "not": flag("Swap true and false. Unsure stays unsure."),
            "optional": flag("An absent argument goes the call's way."),
            "ignore_case": flag("Fold case when comparing text."),
        })),
        "limit": object(&["counter", "window", "max"], json!({
            "counter": text("Limits with one name share one count."),
            "window": reference("window"),
            "max": amount,
            "scope": one_of(&scopes, "Who shares the count."),
            "increment": amount,
            "increment_from": reference("path"),
            "per": reference("path"),
            "sliding": flag("No span of the window's length holds more than `max`."),
    "when": list_of("condition", "Count only the calls that match."),
            "refund_on_error": flag("Also give the charge back when the tool reports an error."),
            "on_deny": text("What the agent is told, ahead of the time to wait."),
        })),
        "rate_limit": {"anyOf": [
            {"type": "string", "examples": ["5/hour"]},
            object(&["max", "window"], json!({"max": amount, "window": reference("window")})),
        ]},
        "intercept_entry": object(&[], json!({
            "name": text("Kept, with no effect."),
            "action": one_of(&[ActionKind::WORDS, &["evaluate"]].concat(), "What happens to a call."),
            "reason": text("What the agent is told."),
            "on_deny": text("What the agent is told."),
            "rate_limit": reference("rate_limit"),
            "validate": validate,
            "approval_timeout": reference("window"),
            "conditions": list_of("condition", "All of these must hold."),
            "state": object(&["counter", "window"], json!({
                "counter": reference("name"),
                "window": reference("window"),
                "increment": amount,
                "increment_from": reference("path"),
            })),
        })),
    })
}
