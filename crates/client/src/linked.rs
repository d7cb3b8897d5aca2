//! One request at a time over a link.

use std::time::Duration;

use serde_json::Value;

use super::{Answer, Channel, DiscoveryError, answer, answer_to};
use crate::link::{Heard, Link};
use toolgate_mcp::reply::Reply;

const EXIT_TIME: Duration = Duration::from_secs(3);

pub(super) struct Linked {
    pub link: Link,
    pub max_bytes: usize,
    pub read_bytes: usize,
}

impl Linked {
    /// A server that has gone is noticed when reading.
    async fn write(&self, message: String) {
        let _ = self.link.to_server.send(message).await;
    }

    async fn answer_question(&self, text: &str) {
        if let Some(reply) = Reply::read_all(text.as_bytes()).first().and_then(answer_to) {
            self.write(reply).await;
        }
    }
}

impl Channel for Linked {
    async fn exchange(&mut self, message: &Value) -> Result<Answer, DiscoveryError> {
        self.write(message.to_string()).await;
        while let Some(heard) = self.link.from_server.recv().await {
            match heard {
                Heard::Response { key, text } if key.parse().ok() == message["id"].as_f64() => {
                    self.read_bytes += text.len();
                    if self.read_bytes > self.max_bytes {
                        return Err(DiscoveryError::TooManyBytes(self.max_bytes));
                    }
                    return Reply::read_all(text.as_bytes())
                        .first()
                        .and_then(answer)
                        .ok_or(DiscoveryError::Protocol("its reply can't be read"));
                }
                Heard::Initiated { text, .. } => self.answer_question(&text).await,
                Heard::Garbled(_) => break,
                Heard::Ended(ended) => return Err(DiscoveryError::Ended(ended.cause)),
                // Servers often log to their output.
                Heard::Response { .. } | Heard::Junk(_) => {}
            }
        }
        Err(DiscoveryError::Protocol("its reply is too long, or is not JSON-RPC"))
    }

    async fn notify(&mut self, message: &Value) -> Result<(), DiscoveryError> {
        self.write(message.to_string()).await;
        Ok(())
    }

    async fn close(&mut self) {
        self.link.stop = tokio::sync::oneshot::channel().0;
        let _ = tokio::time::timeout(EXIT_TIME, async {
            while self.link.from_server.recv().await.is_some() {}
        })
        .await;
    }
}
