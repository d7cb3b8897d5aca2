//! `toolgate init`: secrets for a deployment whose stores someone else runs, in a folder for each part of it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgMatches, Args};
use toolgate_control_plane::database::{NAME, OWNER_ROLE};
use url::Url;

use crate::control_plane;
use crate::gateway;
use crate::local::EnvFile;
use crate::secrets::Passwords;
use toolgate_host::files::{self, print};
use toolgate_host::user;

#[derive(Args)]
#[command(
    after_help = "Example:\n  toolgate init /etc/toolgate --postgres db.internal:5432 --redis cache.internal:6379"
)]
pub struct Options {
    /// Where the files go. Those that exist keep their contents
    dir: PathBuf,
    /// Where the control plane reaches Postgres
    #[arg(
        long,
        env = "TOOLGATE_POSTGRES_ADDRESS",
        default_value = "127.0.0.1:5432",
        value_name = "HOST:PORT",
        value_parser = host_and_port
    )]
    postgres: String,
    /// Where both planes reach Redis
    #[arg(
        long,
        env = "TOOLGATE_REDIS_ADDRESS",
        default_value = "127.0.0.1:6379",
        value_name = "HOST:PORT",
        value_parser = host_and_port
    )]
    redis: String,
    /// Give a folder's files to the user that its service runs as, such as gateway=65532; may be repeated
    #[arg(long, value_name = "FOLDER=UID", value_parser = owner)]
    owner: Vec<(String, u32)>,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(&format!("store://{text}")).ok();
    url.filter(|url| url.has_host() && url.path().is_empty() && !text.contains(['@', '?', '#']))
        .map(|url| url.authority().to_owned())
        .ok_or("expected a host and a port with no scheme or user, such as db.internal:5432")
}

fn owner(text: &str) -> Result<(String, u32), &'static str> {
    let folders = ["control-plane", "gateway", "postgres", "redis"];
    text.split_once('=')
        .filter(|(folder, _)| folders.contains(folder))
        .and_then(|(folder, user)| Some((folder.to_owned(), user.parse().ok()?)))
        .ok_or("expected control-plane, gateway, postgres or redis, then `=` and a user's number")
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let dir = user::private(self.dir)?;

        // Each secret's file is private. A service's own user has to reach a certificate that is put beside them.
        fs::set_permissions(&dir, Permissions::from_mode(0o711))?;
        let passwords =
            files::read_json(&dir.join("secrets.json"))?.unwrap_or_else(Passwords::generate);
        let settings = passwords.settings(&self.postgres, &self.redis);
        let none = ArgMatches::default();
        let roles =
            String::from_iter(passwords.of_roles().map(|(role, password)| {
                format!("create role {role} login password '{password}';\n")
            }));
        let contents = [
            ("secrets.json", serde_json::to_string_pretty(&passwords)?),
            ("control-plane/env", EnvFile::<control_plane::Options>::new(&none, &settings).text()),
            ("gateway/env", EnvFile::<gateway::Options>::new(&none, &settings).text()),
            ("postgres/password", passwords.superuser_password.clone()),
            (
                "postgres/roles.sql",
                format!(
                    "{roles}grant {OWNER_ROLE} to current_user;\ncreate database {NAME} owner {OWNER_ROLE};\n"
                ),
            ),
            (
                "redis/redis.conf",
                format!(
                    "requirepass {}\n{}",
                    passwords.redis_password,
                    crate::local::REDIS_SETTINGS
                ),
            ),
        ];
        for (name, text) in contents {
            let path = dir.join(name);
            if path.exists() {
                print(format!("Kept {} as it is", path.display()));
            } else {
                fs::create_dir_all(path.with_file_name(""))?;
                files::replace(&path, text.as_bytes())?;
                print(format!("Wrote {}", path.display()));
            }
            if fs::metadata(&path)?.mode() & 0o044 != 0 {
                fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            }
            if let Some((_, user)) = self.owner.iter().find(|(folder, _)| name.starts_with(folder))
            {
                chown(&path, Some(*user), None).with_context(|| {
                    format!("cannot give {} to the user {user}", path.display())
                })?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
