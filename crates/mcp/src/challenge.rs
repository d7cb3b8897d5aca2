//! What a server's `WWW-Authenticate` header asks for. A parser that keeps to the grammar, such as
//! http-auth, gives up on a URL with no quotes around it; this one takes it.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

const VALUE_BYTES: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scope: Option<String>,
    /// The token is good, but not for this.
    pub wants_scope: bool,
}

/// A value, quoted or bare, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([',', ' ']).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let mut value = String::new();
    let mut chars = quoted.chars();
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for mut rest in
            headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok())
        {
            while let Some((before, after)) = rest.split_once('=') {
                let name = before.trim_end().rsplit([',', ' ']).next().unwrap_or_default();
                let found = value(after.trim_start());
                rest = found.1;
                match &*name.to_ascii_lowercase() {
                    _ if found.0.len() > VALUE_BYTES => {}
                    "resource_metadata" => challenge.resource_metadata = Some(found.0),
                    "scope" => challenge.scope = Some(found.0),
                    "error" => challenge.wants_scope = found.0 == "insufficient_scope",
                    _ => {}
                }
            }
        }
        challenge
    }
}

#[cfg(test)]
#[test]
fn a_quoted_value_hides_what_looks_like_a_parameter() {
    let line = r#"Basic realm=x, Bearer error_description="no \" scope=evil", Scope = "a b",error=insufficient_scope"#;
    let challenge =
        Challenge::of(&HeaderMap::from_iter([(WWW_AUTHENTICATE, line.parse().unwrap())]));
    assert_eq!(
        challenge,
        Challenge { resource_metadata: None, scope: Some("a b".to_owned()), wants_scope: true }
    );
}
