//! nginx as an ordinary process, on its own configuration.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::Process;

pub struct Nginx {
    pub process: Process,
    _dir: TempDir,
}

impl Nginx {
    /// `http` goes in the block of that name.
    pub fn start(workers: &str, http: &str) -> Self {
        let dir = TempDir::new().unwrap();
        // Started by root, its workers run as another user.
        std::fs::set_permissions(&dir, std::fs::Permissions::from_mode(0o755)).unwrap();
        let scratch = String::from_iter(
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|kind| format!("{kind}_temp_path {kind};")),
        );
        // Some builds assume a group that Debian lacks.
        let group = Command::new("id").args(["-gn", "nobody"]).output().unwrap().stdout;
        let group = String::from_utf8(group).unwrap();
        let text = format!(
            "user nobody {group}; daemon off; pid pid; error_log stderr notice; worker_processes {workers}; events {{}} http {{ access_log off; {scratch}\n{http} }}"
        );
        std::fs::write(dir.path().join("nginx.conf"), text).unwrap();
        let process = Process::start(
            Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()),
        )
        .wait_for("start worker process ");
        Self { process, _dir: dir }
    }
}
