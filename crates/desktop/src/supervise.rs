//! Every stdio server runs under a small process of ours, which ends it and all that it has started
//! once it exits, or once its parent does, even by SIGKILL.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, getppid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(800);
/// For a process that isn't ours to kill.
const GIVE_UP: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    parent: i32,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the words under a supervisor, with none of our settings, and so no token, in their environment.
pub fn command(words: &[OsString]) -> anyhow::Result<tokio::process::Command> {
    // On Linux, this still works after an upgrade has replaced the file.
    let own =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(own);
    command.arg0("toolgate").args(["supervise", &std::process::id().to_string(), "--"]).args(words);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TOOLGATE_"))
    {
        command.env_remove(name);
    }
    Ok(command)
}

/// On Linux, whatever has left the server's process group becomes our child when its parent ends.
fn adopted() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let if_ours = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat =
            String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == own).then(|| Pid::from_raw(pid))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(if_ours).collect()
}

struct Family {
    server: Pid,
    code: Option<u8>,
}

impl Family {
    /// Whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) if pid == self.server => {
                    self.code = Some(code as u8)
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.server => {
                    self.code = Some(128 + signal as u8)
                }
                Ok(WaitStatus::StillAlive) => return true,
                Err(Errno::ECHILD) => return false,
                _ => {}
            }
        }
    }

    fn signal(&self, signal: Signal) {
        let _ = killpg(self.server, signal);
        for pid in
            adopted().into_iter().filter(|pid| signal == Signal::SIGKILL || *pid != self.server)
        {
            let _ = kill(pid, signal);
        }
    }

    async fn end(&mut self) {
        let began = Instant::now();
        self.signal(Signal::SIGTERM);
        while (self.reap() || killpg(self.server, None).is_ok()) && began.elapsed() < GIVE_UP {
            if began.elapsed() > GRACE {
                self.signal(Signal::SIGKILL);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Options {
    async fn supervise(self) -> anyhow::Result<ExitCode> {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut child_ended = signal(SignalKind::child())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let server = std::process::Command::new(&self.command[0])
            .args(&self.command[1..])
            .process_group(0)
            .spawn();
        let server = server.with_context(|| format!("cannot run {}", self.command[0].display()))?;
        let mut family = Family { server: Pid::from_raw(server.id() as i32), code: None };
        let nothing = std::fs::File::open("/dev/null")?;
        // So that the pipes end when the server closes them.
        dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
        while family.reap() && family.code.is_none() && getppid().as_raw() == self.parent {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = child_ended.recv() => {}
                () = sleep(LOOK_EVERY) => {}
            }
        }
        family.end().await;
        Ok(family.code.map_or(ExitCode::FAILURE, ExitCode::from))
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(self.supervise())
    }
}
