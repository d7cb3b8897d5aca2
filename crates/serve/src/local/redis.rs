//! The private Redis.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::child::{self, Program, Supervised, install_advice};
use super::data_dir::DataDir;
use super::secrets::Secrets;
use toolgate_host::user::on_path;

pub fn find(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let found = given
        .map(Path::to_owned)
        .or_else(|| on_path("redis-server"))
        .or_else(|| on_path("valkey-server"));
    let advice = || {
        format!(
            "Redis was not found; install it with `{}`, or set TOOLGATE_REDIS_SERVER",
            install_advice("redis-server", "redis", "redis-server")
        )
    };
    Ok(std::path::absolute(found.with_context(advice)?)?)
}

/// Records pass through quickly, so at the usual 64 MB a busy Redis rewrites its file every few seconds.
pub const SETTINGS: &str =
    "appendonly yes\nauto-aof-rewrite-min-size 256mb\nmaxmemory-policy noeviction\n";

pub async fn stop_leftover(dir: &DataDir) -> anyhow::Result<()> {
    child::stop_leftover(&dir.path().join("redis/redis.pid"), "-server").await
}

pub async fn start(server: &Path, dir: &DataDir, secrets: &Secrets) -> anyhow::Result<Supervised> {
    let own = dir.store_dir("redis")?;
    let configuration = format!(
        "bind 127.0.0.1\nport {}\nrequirepass {}\npidfile redis.pid\nsave \"\"\n{SETTINGS}",
        secrets.redis_port, secrets.passwords.redis_password,
    );
    let arguments = vec!["-".into(), "--dir".into(), own.name.clone().into()];
    let program = Program {
        name: "Redis",
        path: server.to_owned(),
        arguments,
        input: configuration,
        dir: own,
    };
    Supervised::start(program, dir, secrets.redis_port).await
}
