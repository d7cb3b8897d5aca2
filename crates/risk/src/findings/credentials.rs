//! Tools that hand credentials to the model, or change them.

use toolgate_core::tool::Category;

use super::{Finding, FindingKind};
use crate::lexicon::{is_a, is_among};
use crate::reading::Reading;

/// Words after which a name is about its credential, and doesn't return it.
const ABOUT: &str = "info metadata status policy policies usage name names id ids scan scanning alert alerts check validate verify \
    exists strength count stats scopes permissions type types generate random hash test expiry docs help schema provider providers";

/// Whether these words name a secret. A bare `token` or `key` is more often a coin or an index.
fn names_secret(words: &[String]) -> bool {
    let is_pair = |pair: &[String]| match pair[1].trim_end_matches('s') {
        "key" => is_among(&pair[0], "api private ssh access secret signing"),
        "token" => is_among(&pair[0], "api access auth bearer refresh oauth session"),
        "string" | "uri" => pair[0] == "connection",
        "var" | "variable" => is_among(&pair[0], "env environment"),
        "phrase" => is_among(&pair[0], "seed recovery"),
        _ => false,
    };
    let is_secret = |word: &String| {
        (is_a("credentials", word) && !is_among(word, "vault vaults certificate certificates"))
            || is_among(word, "printenv getenv dotenv")
    };
    words.iter().any(is_secret) || words.windows(2).any(is_pair)
}

pub(super) fn finding(reading: &Reading<'_>, category: Category) -> Option<Finding> {
    let name = &reading.name;
    let has = |words: &str| name.iter().any(|word| is_among(word, words));
    let is_named =
        names_secret(name) || name.last().is_some_and(|last| is_among(last, "env environ"));
    // What its first sentence says that it returns, up to where that turns to how.
    let said = reading.sentences.first().map_or(&[][..], |first| &first.words);
    let said = &said[..said
        .iter()
        .take(9)
        .take_while(|word| {
            !is_among(word, "using with by for from without if : requires about in to via")
        })
        .count()];
    let is_said = names_secret(said) && !said.iter().any(|word| is_among(word, ABOUT));
    let (kind, message) = match category {
        Category::Read if (is_named || is_said) && !has(ABOUT) && !has("by") => (
            FindingKind::ReturnsCredentials,
            "It returns credentials or the environment, which then pass through the model.",
        ),
        Category::Write
            if is_named && has("password passphrase") && has("update change set reset") =>
        {
            (FindingKind::ChangesPassword, "It changes a password, which can lock its owner out.")
        }
        Category::Write
            if has("protect encrypt lock")
                && reading.parameters().any(|(name, _)| is_among(name, "password passphrase")) =>
        {
            (FindingKind::ChangesPassword, "It sets a password, which can lock the owner out.")
        }
        Category::Write
            if is_named
                && has("create rotate regenerate issue refresh")
                && has("key token keys tokens credentials") =>
        {
            (
                FindingKind::ReturnsCredentials,
                "It makes a credential, which then passes through the model.",
            )
        }
        _ => return None,
    };
    Some(Finding::new(kind, "/name", reading.tool.name(), message))
}
