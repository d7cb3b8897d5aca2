//! One notice, in the form that its channel takes.

use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Method};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_core::clock::DateTime;
use toolgate_mcp::headers;
use uuid::Uuid;

use super::ChannelKind;
use crate::ControlPlane;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAILS_AN_HOUR: u32 = 300;

#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    pub kind: ChannelKind,
    pub address: String,
    pub secret: Option<String>,
}

/// A delivery that this replica has claimed.
pub(super) struct Due {
    pub id: Uuid,
    pub org_id: Uuid,
    pub channel_id: Uuid,
    pub sealed_target: Vec<u8>,
    pub event: String,
    pub summary: String,
    pub path: String,
    pub data: String,
    pub created_at: DateTime,
}

/// An agent chooses a tool's name, so it goes where Slack makes no links or mentions of it.
fn for_slack(summary: &str, link: &str) -> Value {
    let escaped = summary.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let section =
        |kind: &str, text: String| json!({"type": "section", "text": {"type": kind, "text": text}});
    json!({"text": escaped, "blocks": [section("plain_text", escaped.clone()), section("mrkdwn", format!("<{link}|Open in Toolgate>"))]})
}

/// Teams reads a `TextBlock` as Markdown, and a `TextRun` as it is.
fn for_teams(summary: &str, link: &str) -> Value {
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": summary}]}],
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Toolgate", "url": link}],
    });
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card}]})
}

impl ControlPlane {
    /// As JSON, unless the headers say otherwise. The error is a cause in words.
    pub(crate) async fn post(
        &self,
        url: &str,
        mut all: HeaderMap,
        body: String,
    ) -> Result<(), String> {
        all.entry(CONTENT_TYPE).or_insert(headers::JSON);
        all.entry(USER_AGENT).or_insert(headers::USER_AGENT);
        let sending = self.settings.egress.send(
            Method::POST,
            url.parse().map_err(|_| "its URL is not valid")?,
            all,
            body.into(),
        );
        let sent = tokio::time::timeout(TIMEOUT, sending)
            .await
            .map_err(|_| "it did not answer in time")?;
        match sent.map_err(|error| error.to_string())?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered HTTP {status}")),
        }
    }

    /// The error is for the organization's admins.
    pub(super) async fn send_notice(&self, due: &Due) -> Result<(), String> {
        let opened = self
            .settings
            .storage_keys
            .open(&[b"channel", due.channel_id.as_bytes()], &due.sealed_target);
        let target: Target = opened
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or("its address can't be decrypted")?;
        let summary = &due.summary;
        let link = format!("{}/o/{}{}", self.settings.public_url, due.org_id, due.path);
        match target.kind {
            ChannelKind::Email => {
                let mailer = self.settings.mailer.as_ref().ok_or("this service sends no mail")?;
                let allowance = format!("notices {}", due.org_id);
                let counting = self.throttle(&allowance, 3600, MAILS_AN_HOUR).await;
                counting.map_err(|_| {
                    format!(
                        "the organization has reached the limit of {MAILS_AN_HOUR} mails an hour"
                    )
                })?;
                let text = format!("{summary}.\n\nSign in to see it:\n\n{link}\n");
                let sent = mailer.send(&target.address, summary, text).await;
                if sent.is_err() {
                    let _ = self.forgive(&allowance, MAILS_AN_HOUR).await;
                }
                sent
            }
            ChannelKind::Slack => {
                self.post(&target.address, HeaderMap::new(), for_slack(summary, &link).to_string())
                    .await
            }
            ChannelKind::Teams => {
                self.post(&target.address, HeaderMap::new(), for_teams(summary, &link).to_string())
                    .await
            }
            ChannelKind::Webhook => {
                let mut data: Value = serde_json::from_str(&due.data).unwrap_or_default();
                (data["organization_id"], data["summary"], data["url"]) =
                    (json!(due.org_id), json!(summary), json!(link));
                let body = json!({"type": due.event, "timestamp": due.created_at, "data": data})
                    .to_string();
                let signed = target
                    .secret
                    .and_then(|secret| toolgate_egress::signing::headers(&secret, due.id, &body));
                self.post(&target.address, signed.ok_or("its secret is damaged")?, body).await
            }
        }
    }
}
