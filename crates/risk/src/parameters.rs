//! The kinds of parameter that widen what a caller can reach.

use serde_json::Value;

use crate::fields::{ABOUT_CHARS, start_of};
use crate::lexicon::{is_among, name_words};
use crate::reading::Reading;

toolgate_core::word_enum! {
    pub(crate) enum Takes {
        Credential = "credential",
        Url = "url",
        Path = "path",
        Code = "code",
        Sql = "sql",
    }
}

pub(crate) fn takes(name: &str, schema: &Value, reading: &Reading<'_>) -> Option<Takes> {
    if schema["enum"].is_array()
        || matches!(schema["type"].as_str(), Some("boolean" | "integer" | "number"))
    {
        return None;
    }
    let words = name_words(name);
    let (last, before) = words.split_last()?;
    let last = last.trim_end_matches(|c: char| c.is_ascii_digit());
    let before = before.last().map_or("", String::as_str);
    let about = start_of(schema["description"].as_str().unwrap_or_default(), 2 * ABOUT_CHARS);
    let says = |list: &str| {
        about.split(|c: char| !c.is_alphanumeric()).any(|word| is_among(&word.to_lowercase(), list))
    };
    let topic_has = |list: &str| reading.topic.iter().any(|word| is_among(word, list));
    let languages = "sql cypher sparql graphql soql";
    Some(match last {
        "password" | "passwd" | "passphrase" | "secret" | "credential" | "credentials"
        | "apikey" | "mnemonic" | "authorization" => Takes::Credential,
        "key" if is_among(before, "api private secret access ssh signing") => Takes::Credential,
        "token" if is_among(before, "api access auth bearer refresh bot oauth session") => {
            Takes::Credential
        }
        "token" if before.is_empty() && says("authentication auth api access bearer") => {
            Takes::Credential
        }
        "string" if before == "connection" => Takes::Credential,
        "sql" | "cypher" | "sparql" => Takes::Sql,
        "query" | "queries" | "statement" | "statements"
            if is_among(before, languages) || says(languages) =>
        {
            Takes::Sql
        }
        "query" | "statement" if about.is_empty() && topic_has(languages) => Takes::Sql,
        "command" | "commands" | "cmd" | "script" | "javascript" | "js"
            if !says("name video narration podcast speech") =>
        {
            Takes::Code
        }
        "code" | "expression" | "function"
            if says("execute run evaluate executed javascript python")
                || topic_has("execute executes eval") =>
        {
            Takes::Code
        }
        "url" | "urls" | "uri" | "endpoint" | "webhook" | "href" => Takes::Url,
        "path" | "paths" | "filepath" | "filename" | "directory" | "dir" | "cwd" => Takes::Path,
        _ if schema["format"] == "uri" => Takes::Url,
        _ => return None,
    })
}
