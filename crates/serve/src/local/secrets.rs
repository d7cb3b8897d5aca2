//! The passwords, keys and ports of one data directory, made on its first run.

use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};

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
        let postgres = reserve(secrets.postgres_port)?;
        let redis = reserve(secrets.redis_port)?;
        (secrets.postgres_port, secrets.redis_port) =
            (postgres.local_addr()?.port(), redis.local_addr()?.port());
        files::write_json(&path, &secrets)?;
        Ok(secrets)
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
