//! `up --demo`: a habit journal that speaks MCP, and an account that has it under a policy.

mod account;
mod journal;
mod protocol;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use toolgate_core::token::random_secret;

use toolgate_host::files;
use toolgate_listen as listen;

/// Kept, so that the registered server is still right after a restart.
#[derive(Serialize, Deserialize)]
struct Door {
    port: u16,
    /// What the demo's registration sends, as a real server's would.
    credential: String,
}

pub struct Server {
    pub address: SocketAddr,
    credential: String,
    dir: PathBuf,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    pub fn start(data_dir: &Path) -> anyhow::Result<Self> {
        let dir = data_dir.join("demo");
        std::fs::create_dir_all(&dir)?;
        let door = files::read_json(&dir.join("server.json"))?;
        let Door { port, credential } =
            door.unwrap_or_else(|| Door { port: 0, credential: random_secret() });
        let bind = |port| listen::bind((Ipv4Addr::LOCALHOST, port).into());
        let listener = bind(port).or_else(|_| bind(0))?;
        let address = listener.local_addr()?;
        files::write_json(
            &dir.join("server.json"),
            &Door { port: address.port(), credential: credential.clone() },
        )?;
        let router =
            protocol::router(journal::Journal::open(dir.join("journal.json"))?, &credential);
        let task = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, credential, dir, task })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
