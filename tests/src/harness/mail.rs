//! A real SMTP server, and the mail that it has received.

use std::process::Command;

use serde_json::Value;

use super::{Certificate, Process, eventually, repository};

pub struct Mailbox(Process);

impl Mailbox {
    pub fn url(port: u16) -> String {
        format!("smtp://127.0.0.1:{port}")
    }

    pub fn start(port: u16) -> Self {
        Self::offering(port, None)
    }

    /// With a certificate, it offers STARTTLS.
    pub fn offering(port: u16, certificate: Option<&Certificate>) -> Self {
        let mut node = Command::new("node");
        node.arg(repository().join("tests/sdk/smtp-server.mjs")).arg(port.to_string());
        node.args(certificate.into_iter().flat_map(|own| [own.path(), own.key_path()]));
        Self(Process::start(&mut node).wait_for("listening"))
    }

    pub fn all_to(&self, address: &str) -> Vec<Value> {
        let output = self.0.output();
        output
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|mail| mail["to"] == address)
            .collect()
    }

    /// Waits for a mail to this address that says this. Gives its headers and its body.
    pub async fn find(&self, address: &str, words: &str) -> String {
        let whole = |mail: &Value| {
            format!("{}\n\n{}", mail["headers"].as_str().unwrap(), mail["body"].as_str().unwrap())
        };
        eventually(&format!("a mail about {words}"), async || {
            self.all_to(address).iter().map(whole).find(|mail| mail.contains(words))
        })
        .await
    }
}
