//! A server's error may quote the request that it got, with a credential that the caller may not have.

use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use toolgate_core::effort;
use toolgate_core::json::{Json, quote};
use toolgate_mcp::reply::{Reply, ReplyKind};

/// A result is the tool's own work, and is left to the policy.
fn tells_of_trouble(reply: &Reply<'_>) -> bool {
    match &reply.kind {
        ReplyKind::Error { .. } => true,
        ReplyKind::Result => reply.payload.get("isError").and_then(Json::as_bool) == Some(true),
        ReplyKind::Initiated(method) => method == "notifications/message",
    }
}

/// `message` is the reply as the stages have left it.
pub(super) fn hide(credentials: &[SecretString], reply: &Reply<'_>, message: Bytes) -> Bytes {
    if credentials.is_empty() || !tells_of_trouble(reply) {
        return message;
    }
    let mut text = String::from_utf8_lossy(&message);
    for credential in credentials {
        if !effort::spend(text.len()) {
            return Bytes::new();
        }
        let quoted = quote(credential.expose_secret());
        let written = &quoted[1..quoted.len() - 1];

        for form in [written, &written.replace('/', r"\/")] {
            if text.contains(form) {
                text = text.replace(form, "…").into();
            }
        }
    }
    text.into_owned().into()
}
