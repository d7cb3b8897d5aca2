//! One request at a time to a child process, over its standard input and output.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use toolgate_core::text::byte_size;

use super::{Channel, DiscoveryError};
use crate::reply::{Reply, ReplyKind};
use crate::rpc::{self, Fault};

const EXIT_TIME: Duration = Duration::from_millis(500);

pub(super) struct Process {
    child: Child,
    group: Option<Pid>,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    max_bytes: usize,
    read_bytes: usize,
}

impl Process {
    /// In a process group of its own, so that whatever it starts ends with it.
    pub fn start(command: &mut Command, max_bytes: usize) -> Result<Self, DiscoveryError> {
        let spawning =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
        let mut child = spawning
            .map_err(|error| DiscoveryError::Process(format!("could not be started: {error}")))?;
        let output = BufReader::new(
            child.stdout.take().ok_or(DiscoveryError::Protocol("it has no output"))?,
        );
        let (group, input) = (child.id().map(|id| Pid::from_raw(id as i32)), child.stdin.take());
        Ok(Self { child, group, input, output, max_bytes, read_bytes: 0 })
    }

    /// A child that has gone is noticed when its output ends.
    async fn write(&mut self, line: &str) {
        if let Some(input) = &mut self.input {
            let _ = input.write_all(format!("{line}\n").as_bytes()).await;
        }
    }

    async fn read_line(&mut self) -> Result<Vec<u8>, DiscoveryError> {
        let (mut line, room) = (Vec::new(), self.max_bytes - self.read_bytes);
        match (&mut self.output).take(room as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(length) if length > room => Err(DiscoveryError::TooLarge(byte_size(self.max_bytes))),
            Ok(length @ 1..) => {
                self.read_bytes += length;
                Ok(line)
            }
            _ => Err(DiscoveryError::Process(
                match tokio::time::timeout(EXIT_TIME, self.child.wait()).await {
                    Ok(Ok(status)) => format!("ended before it answered ({status})"),
                    _ => "closed its output before it answered".to_owned(),
                },
            )),
        }
    }
}

impl Channel for Process {
    async fn exchange(&mut self, message: &Value) -> Result<Result<Value, Value>, DiscoveryError> {
        self.write(&message.to_string()).await;
        loop {
            // Servers often log to their output, so what isn't JSON-RPC is passed over.
            let line = self.read_line().await?;
            for reply in Reply::read_all(&line) {
                match (&reply.kind, reply.id) {
                    (ReplyKind::Initiated(method), Some(id)) if method == "ping" => {
                        self.write(&rpc::result_reply(id.raw(), &json!({}))).await
                    }
                    (ReplyKind::Initiated(_), Some(id)) => {
                        self.write(
                            &Fault::new(rpc::METHOD_NOT_FOUND, "Method not found")
                                .reply(id.raw(), None),
                        )
                        .await;
                    }
                    _ if reply.answers(&message["id"].to_string()) => {
                        return super::answer(&reply)
                            .ok_or(DiscoveryError::Protocol("its reply can't be read"));
                    }
                    _ => {}
                }
            }
        }
    }

    async fn notify(&mut self, message: &Value) -> Result<(), DiscoveryError> {
        self.write(&message.to_string()).await;
        Ok(())
    }

    async fn close(&mut self) {
        self.input = None;
        let _ = tokio::time::timeout(EXIT_TIME, self.child.wait()).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}
