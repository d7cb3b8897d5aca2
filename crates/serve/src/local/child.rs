//! A store as a child process: restarted if it dies, and never left behind.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolgate_host::user::on_path;

use super::data_dir::{DataDir, StoreDir};

const POLL: Duration = Duration::from_millis(20);
const RESTART_DELAY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 16 << 20;

pub struct Program {
    pub name: &'static str,
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    /// Passwords go this way, since anyone can read a command line.
    pub input: String,
    pub dir: StoreDir,
}

pub struct Supervised {
    stopping: CancellationToken,
    task: JoinHandle<()>,
}

struct Launcher {
    program: Program,
    user: Option<(u32, u32)>,
    log: PathBuf,
}

/// The watchdog's input ends when this process does, however it dies, and it then stops the store.
struct Running {
    store: Child,
    _watchdog: Child,
}

/// The command that installs a store on this system.
pub fn install_advice(apt: &str, brew: &str, conda: &str) -> String {
    match (on_path("apt-get"), on_path("brew")) {
        (Some(_), _) => format!("sudo apt-get install {apt}"),
        (_, Some(_)) => format!("brew install {brew}"),
        _ => format!("conda install -c conda-forge {conda}"),
    }
}

/// Out of the terminal's process group, so that Ctrl-C stops the planes first.
pub fn command(path: &Path, user: Option<(u32, u32)>) -> Command {
    let mut command = Command::new(path);
    command.env_clear().env("LC_ALL", "C").current_dir("/").process_group(0);
    command.envs(
        ["PATH", "LD_LIBRARY_PATH"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    if let Some((uid, gid)) = user {
        command.uid(uid).gid(gid);
    }
    command
}

/// Both stores take SIGINT as a request to stop cleanly.
fn interrupt(pid: Pid) {
    let _ = kill(pid, Signal::SIGINT);
    let _ = kill(pid, Signal::SIGCONT);
}

impl Launcher {
    async fn launch(&self) -> anyhow::Result<Running> {
        let Program { name, path, arguments, input, .. } = &self.program;
        if fs::metadata(&self.log).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            fs::rename(&self.log, self.log.with_extension("log.old"))?;
        }
        let log = File::options().create(true).append(true).mode(0o600).open(&self.log)?;
        let mut store = command(path, self.user);
        let spawning = store
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        let mut store =
            spawning.with_context(|| format!("cannot run {name} at {}", path.display()))?;
        if let Some(mut stdin) = store.stdin.take() {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        let mut watchdog = command(Path::new("/bin/sh"), None);
        watchdog.args([
            "-c",
            r#"read -r _; kill -INT "$0""#,
            &store.id().unwrap_or(u32::MAX).to_string(),
        ]);
        let watchdog = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Running { store, _watchdog: watchdog })
    }

    fn last_words(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(5)..].join("\n")
    }

    async fn supervise(self, mut running: Running, stopping: CancellationToken) {
        let name = self.program.name;
        while let Some(status) = stopping.run_until_cancelled(running.store.wait()).await {
            tracing::warn!(?status, log = %self.log.display(), "{name} stopped; starting it again");
            drop(running);
            running = loop {
                if stopping.run_until_cancelled(sleep(RESTART_DELAY)).await.is_none() {
                    return;
                }
                match self.launch().await {
                    Ok(running) => break running,
                    Err(error) => tracing::error!("{error:#}"),
                }
            };
        }
        running.store.id().into_iter().for_each(|pid| interrupt(Pid::from_raw(pid as i32)));
        if timeout(PATIENCE, running.store.wait()).await.is_err() {
            let _ = running.store.kill().await;
        }
    }
}

impl Supervised {
    /// Returns once the program accepts connections on this loopback port.
    pub async fn start(program: Program, dir: &DataDir, port: u16) -> anyhow::Result<Self> {
        let name = program.name;
        let log = dir.path().join(format!("{}.log", program.name.to_lowercase()));
        tracing::debug!(dir = %program.dir.name.display(), "starting {name}");
        let launcher = Launcher { program, user: dir.store_user, log };
        let mut running = launcher.launch().await?;
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            if timeout(POLL, running.store.wait()).await.is_ok() {
                bail!(
                    "{name} did not start. The end of {}:\n{}",
                    launcher.log.display(),
                    launcher.last_words()
                );
            }
        }
        let stopping = CancellationToken::new();
        Ok(Self { task: tokio::spawn(launcher.supervise(running, stopping.clone())), stopping })
    }

    pub async fn stop(self) {
        self.stopping.cancel();
        let _ = self.task.await;
    }
}

/// Stops a store that an earlier run left, if its pid file still names it.
pub async fn stop_leftover(pid_file: &Path, program: &str) -> anyhow::Result<()> {
    let text = fs::read_to_string(pid_file).unwrap_or_default();
    let Some(pid) = text.lines().next().and_then(|line| line.parse().ok()).filter(|pid| *pid > 1)
    else {
        return Ok(());
    };
    let is_store = || {
        if cfg!(target_os = "linux") {
            // Where the link can't be read, the process's name has to do.
            return match fs::read_link(format!("/proc/{pid}/cwd")) {
                Ok(cwd) => Some(&*cwd) == pid_file.parent(),
                Err(_) => fs::read(format!("/proc/{pid}/cmdline"))
                    .is_ok_and(|line| String::from_utf8_lossy(&line).contains(program)),
            };
        }
        let listed = std::process::Command::new("ps")
            .args(["-o", "comm=", "-p", &format!("{pid}")])
            .output();
        listed.is_ok_and(|listed| String::from_utf8_lossy(&listed.stdout).contains(program))
    };
    if is_store() {
        tracing::info!(pid, "stopping a {program} that an earlier run left behind");
        interrupt(Pid::from_raw(pid));
        let gone = timeout(PATIENCE, async {
            while is_store() {
                sleep(POLL).await;
            }
        });
        gone.await.with_context(|| {
            format!("process {pid} is still using the data directory; stop it first")
        })?;
    } else if kill(Pid::from_raw(pid), None).is_ok() {
        // The number now belongs to something else, which Postgres would take for itself.
        fs::remove_file(pid_file)?;
    }
    Ok(())
}
