//! A child process, over its standard input and output.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::{Ended, Ends, Heard, Lines, Link, on_one_line};

/// How long a child may go on after closing its output.
const EXIT_TIME: Duration = Duration::from_secs(2);

impl Link {
    /// The child is stopped with SIGTERM, and has to end whatever it has started.
    pub fn to_process(command: &mut Command, max_bytes: usize) -> io::Result<Self> {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (link, Ends { mut outgoing, mut sorter, stopped }) = Self::new(max_bytes);
        tokio::spawn(async move {
            while let Some(message) = outgoing.recv().await {
                // A child that has gone is noticed when its output ends.
                let _ = input.write_all((on_one_line(&message) + "\n").as_bytes()).await;
            }
        });
        tokio::spawn(async move {
            let reading = async {
                let mut lines = Lines::new(output, max_bytes);
                while let Some(line) = sorter.wait(lines.next()).await {
                    sorter.take(line).await;
                }
                let _ = timeout(EXIT_TIME, child.wait()).await;
            };
            tokio::select! { () = reading => {}, _ = stopped => {} }
            if let Some(id) = child.id() {
                let _ = kill(Pid::from_raw(id as i32), Signal::SIGTERM);
            }
            let status = child.wait().await.unwrap_or_default();
            let code =
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
            sorter.tell(Heard::Ended(Ended { cause: status.to_string(), code })).await;
        });
        Ok(link)
    }
}
