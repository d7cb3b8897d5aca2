//! The passwords, keys and ports of one data directory, made on its first run.

use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};
use toolgate_control_plane::database::{self, JOBS_ROLE, OWNER_ROLE, TENANT_ROLE};
use toolgate_core::seal::Keyring;
use toolgate_core::token::random_secret;

use super::data_dir::DataDir;
use crate::files;

#[derive(Serialize, Deserialize)]
pub struct Secrets {
    pub postgres_port: u16,
    pub redis_port: u16,
    pub redis_password: String,
    pub superuser_password: String,
    owner_password: String,
    tenant_password: String,
    jobs_password: String,
    storage_keys: String,
    publish_keys: String,
    state_keys: String,
    audit_keys: String,
    signing_keys: String,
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
        let (postgres, redis) = (reserve(secrets.postgres_port)?, reserve(secrets.redis_port)?);
        (secrets.postgres_port, secrets.redis_port) =
            (postgres.local_addr()?.port(), redis.local_addr()?.port());
        files::write_json(&path, &secrets)?;
        Ok(secrets)
    }

    fn generate() -> Self {
        Self {
            postgres_port: 0,
            redis_port: 0,
            redis_password: random_secret(),
            superuser_password: random_secret(),
            owner_password: random_secret(),
            tenant_password: random_secret(),
            jobs_password: random_secret(),
            storage_keys: Keyring::generate_setting(),
            publish_keys: Keyring::generate_setting(),
            state_keys: Keyring::generate_setting(),
            audit_keys: Keyring::generate_setting(),
            signing_keys: Keyring::generate_setting(),
        }
    }

    pub fn role_passwords(&self) -> [(&str, &str); 3] {
        [
            (OWNER_ROLE, &self.owner_password),
            (TENANT_ROLE, &self.tenant_password),
            (JOBS_ROLE, &self.jobs_password),
        ]
    }

    fn database_url(&self, role: &str, password: &str, database: &str) -> String {
        format!("postgres://{role}:{password}@127.0.0.1:{}/{database}", self.postgres_port)
    }

    pub fn superuser_url(&self) -> String {
        self.database_url("postgres", &self.superuser_password, "postgres")
    }

    pub fn owner_url(&self) -> String {
        self.database_url(OWNER_ROLE, &self.owner_password, database::NAME)
    }

    pub fn store_addresses(&self) -> String {
        format!("127.0.0.1:{},127.0.0.1:{}", self.postgres_port, self.redis_port)
    }

    pub fn settings(&self) -> Vec<(&'static str, String)> {
        vec![
            (
                "TOOLGATE_DATABASE_URL",
                self.database_url(TENANT_ROLE, &self.tenant_password, database::NAME),
            ),
            (
                "TOOLGATE_JOBS_DATABASE_URL",
                self.database_url(JOBS_ROLE, &self.jobs_password, database::NAME),
            ),
            ("TOOLGATE_OWNER_DATABASE_URL", self.owner_url()),
            (
                "TOOLGATE_REDIS_URL",
                format!("redis://default:{}@127.0.0.1:{}", self.redis_password, self.redis_port),
            ),
            ("TOOLGATE_STORAGE_KEYS", self.storage_keys.clone()),
            ("TOOLGATE_PUBLISH_KEYS", self.publish_keys.clone()),
            ("TOOLGATE_STATE_KEYS", self.state_keys.clone()),
            ("TOOLGATE_AUDIT_KEYS", self.audit_keys.clone()),
            ("TOOLGATE_SIGNING_KEYS", self.signing_keys.clone()),
        ]
    }
}
