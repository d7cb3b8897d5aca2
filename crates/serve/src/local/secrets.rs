//! The passwords, keys and ports of one data directory, made on its first run.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use toolgate_core::seal::Keyring;

use super::data_dir::DataDir;
use crate::secrets::Passwords;
use toolgate_host::files;

#[derive(Serialize, Deserialize)]
pub struct Secrets {
    pub postgres_port: u16,
    pub redis_port: u16,
    #[serde(flatten)]
    pub passwords: Passwords,
}

/// The same port as last time if it is free, so that running planes find their stores again.
fn reserve(port: u16) -> std::io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}

impl Secrets {
    pub fn load(dir: &DataDir) -> anyhow::Result<Self> {
        let path = dir.path().join("secrets.json");
        let stored = files::read_json(&path)?;
        anyhow::ensure!(
            stored.is_some() || !dir.path().join("postgres").exists(),
            "{} is missing, and the database beside it can't be opened without it; restore it from a backup",
            path.display()
        );
        let mut secrets = stored.unwrap_or_else(Self::generate);
        secrets.check_has_every_key(dir)?;
        let postgres = reserve(secrets.postgres_port)?;
        let redis = reserve(secrets.redis_port)?;
        (secrets.postgres_port, secrets.redis_port) =
            (postgres.local_addr()?.port(), redis.local_addr()?.port());
        files::write_json(&path, &secrets)?;
        Ok(secrets)
    }

    /// The env files are written anew from these secrets, which would lose a key that was added there alone.
    fn check_has_every_key(&self, dir: &DataDir) -> anyhow::Result<()> {
        let paths = ["control-plane.env", "gateway.env"].map(|name| dir.path().join(name));
        for (name, own) in self.settings().into_iter().filter(|(name, _)| name.ends_with("_KEYS")) {
            let member = name.trim_start_matches("TOOLGATE_").to_lowercase();
            let own: Keyring =
                own.parse().with_context(|| format!("`{member}` in secrets.json can't be read"))?;
            for path in paths.iter().filter(|path| path.exists()) {
                let written = files::parse_env(&files::read_text(path)?).remove(name);
                let is_known = |keys: Keyring| keys.highest_version() <= own.highest_version();
                anyhow::ensure!(
                    written.is_none_or(|keys| keys.parse().is_ok_and(is_known)),
                    "{} is about to be written anew, and its {name} has a key that would be lost; add the key to `{member}` in secrets.json, or to drop it, delete this file",
                    path.display(),
                );
            }
        }
        Ok(())
    }

    fn generate() -> Self {
        Self { postgres_port: 0, redis_port: 0, passwords: Passwords::generate() }
    }

    fn addresses(&self) -> [String; 2] {
        [self.postgres_port, self.redis_port].map(|port| format!("127.0.0.1:{port}"))
    }

    pub fn superuser_url(&self) -> String {
        format!(
            "postgres://postgres:{}@{}/postgres",
            self.passwords.superuser_password,
            self.addresses()[0]
        )
    }

    pub fn owner_url(&self) -> String {
        let [owner, ..] = self.passwords.database_urls(&self.addresses()[0]);
        owner
    }

    pub fn store_addresses(&self) -> String {
        self.addresses().join(",")
    }

    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let [postgres, redis] = self.addresses();
        self.passwords.settings(&postgres, &redis)
    }
}
