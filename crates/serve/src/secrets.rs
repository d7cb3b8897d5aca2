//! One deployment's passwords and keys.

use serde::{Deserialize, Serialize};
use toolgate_control_plane::database::{self, JOBS_ROLE, OWNER_ROLE, TENANT_ROLE};
use toolgate_core::seal::Keyring;
use toolgate_core::token::random_secret;

#[derive(Serialize, Deserialize)]
pub struct Passwords {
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

impl Passwords {
    pub fn generate() -> Self {
        let [redis_password, superuser_password, owner_password, tenant_password, jobs_password] =
            [(); 5].map(|()| random_secret());
        let [storage_keys, publish_keys, state_keys, audit_keys, signing_keys] =
            [(); 5].map(|()| Keyring::generate_setting());
        Self {
            redis_password,
            superuser_password,
            owner_password,
            tenant_password,
            jobs_password,
            storage_keys,
            publish_keys,
            state_keys,
            audit_keys,
            signing_keys,
        }
    }

    pub fn of_roles(&self) -> [(&str, &str); 3] {
        [
            (OWNER_ROLE, &self.owner_password),
            (TENANT_ROLE, &self.tenant_password),
            (JOBS_ROLE, &self.jobs_password),
        ]
    }

    /// In the order of `of_roles`. `postgres` is a host and a port.
    pub fn database_urls(&self, postgres: &str) -> [String; 3] {
        self.of_roles().map(|(role, password)| {
            format!("postgres://{role}:{password}@{postgres}/{}", database::NAME)
        })
    }

    /// Both planes' together.
    pub fn settings(&self, postgres: &str, redis: &str) -> Vec<(&'static str, String)> {
        let [owner, tenant, jobs] = self.database_urls(postgres);
        vec![
            ("TOOLGATE_DATABASE_URL", tenant),
            ("TOOLGATE_JOBS_DATABASE_URL", jobs),
            ("TOOLGATE_OWNER_DATABASE_URL", owner),
            ("TOOLGATE_REDIS_URL", format!("redis://default:{}@{redis}", self.redis_password)),
            ("TOOLGATE_STORAGE_KEYS", self.storage_keys.clone()),
            ("TOOLGATE_PUBLISH_KEYS", self.publish_keys.clone()),
            ("TOOLGATE_STATE_KEYS", self.state_keys.clone()),
            ("TOOLGATE_AUDIT_KEYS", self.audit_keys.clone()),
            ("TOOLGATE_SIGNING_KEYS", self.signing_keys.clone()),
        ]
    }
}
