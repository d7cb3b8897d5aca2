//! The private Postgres.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{Instant, sleep};
use toolgate_control_plane::database::{migrate, provision};

use super::child::{self, Program, Supervised, install_advice};
use super::data_dir::{DataDir, give};
use super::secrets::Secrets;
use toolgate_host::user::on_path;

const SCRATCH: &str = "postgres.new";
const OLDEST_VERSION: u32 = 14;
/// It may have a long log to replay after a crash.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Where systems keep one directory for each version, and what its name starts with.
const HOMES: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
];

fn output_of(program: &Path, argument: &str) -> Option<String> {
    let output = std::process::Command::new(program).arg(argument).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn major_version(bin: &Path) -> Option<u32> {
    let text =
        output_of(&bin.join("postgres"), "--version").filter(|_| bin.join("initdb").exists())?;
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn usual_places() -> Vec<PathBuf> {
    let mut places = Vec::from_iter(
        on_path("postgres")
            .and_then(|file| Some(fs::canonicalize(file).ok()?.parent()?.to_owned())),
    );
    places.extend(output_of(Path::new("pg_config"), "--bindir").map(PathBuf::from));
    for (home, prefix) in HOMES {
        let entries = fs::read_dir(home).into_iter().flatten().flatten();
        let versions =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        places.extend(versions.map(|entry| entry.path().join("bin")));
    }
    places
}

/// The newest version, unless the data needs a particular one.
pub fn find(given: Option<&Path>, dir: &DataDir) -> anyhow::Result<PathBuf> {
    let needed = fs::read_to_string(dir.path().join("postgres/PG_VERSION"))
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let places = given.map_or_else(usual_places, |given| vec![given.to_owned()]);
    let installed = places.into_iter().filter_map(|bin| Some((major_version(&bin)?, bin)));
    let suitable = installed.filter(|(version, _)| {
        needed.map_or(*version >= OLDEST_VERSION, |needed: u32| needed == *version)
    });
    let (_, bin) = suitable.max().with_context(|| {
        let (which, advice) = match needed {
            Some(version) => (
                format!("{version}, which made this data directory,"),
                install_advice(&format!("postgresql-{version}"), &format!("postgresql@{version}"), &format!("postgresql={version}")),
            ),
            None => (format!("{OLDEST_VERSION} or later"), install_advice("postgresql", "postgresql@17", "postgresql")),
        };
        format!("Postgres {which} was not found; install it with `{advice}`, or set TOOLGATE_POSTGRES_BIN")
    })?;
    Ok(std::path::absolute(bin)?)
}

pub async fn stop_leftover(dir: &DataDir) -> anyhow::Result<()> {
    child::stop_leftover(&dir.path().join("postgres/postmaster.pid"), "postgres").await
}

/// In a directory of its own first, so that an interrupted run leaves nothing half made.
async fn initialize(bin: &Path, dir: &DataDir, secrets: &Secrets) -> anyhow::Result<()> {
    tracing::info!("making a new database");
    // The `initdb` of a run that was killed may still be writing, so its directory is never used again.
    let name = format!("{SCRATCH}.{}", std::process::id());
    let scratch_path = dir.path().join(&name);
    let scratch = dir.store_dir(&name)?;
    fs::write(scratch_path.join("password"), &secrets.passwords.superuser_password)?;
    dir.store_user.map_or(Ok(()), |user| give(&scratch_path.join("password"), user))?;
    let mut initdb = child::command(&bin.join("initdb"), dir.store_user);
    initdb
        .arg("--pgdata")
        .arg(scratch.name.join("data"))
        .arg("--pwfile")
        .arg(scratch.name.join("password"));
    initdb.args(["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
    let output = initdb
        .stdin(Stdio::null())
        .output()
        .await
        .with_context(|| format!("cannot run initdb in {}", bin.display()))?;
    ensure!(
        output.status.success(),
        "initdb failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    fs::rename(scratch_path.join("data"), dir.path().join("postgres"))?;
    Ok(fs::remove_dir_all(scratch_path)?)
}

pub async fn start(bin: &Path, dir: &DataDir, secrets: &Secrets) -> anyhow::Result<Supervised> {
    for entry in fs::read_dir(dir.path())?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(SCRATCH) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    if !dir.path().join("postgres/PG_VERSION").exists() {
        initialize(bin, dir, secrets).await?;
    }
    let own = dir.store_dir("postgres")?;
    let port = format!("port={}", secrets.postgres_port);
    let settings = [
        &port,
        "listen_addresses=127.0.0.1",
        "unix_socket_directories=",
        "max_connections=200",
        "log_checkpoints=off",
    ];
    let mut arguments: Vec<OsString> = vec!["-D".into(), own.name.clone().into()];
    arguments.extend(settings.into_iter().flat_map(|setting| ["-c".into(), setting.into()]));
    let program = Program {
        name: "Postgres",
        path: bin.join("postgres"),
        arguments,
        input: String::new(),
        dir: own,
    };
    Supervised::start(program, dir, secrets.postgres_port).await
}

/// Makes the roles and the database, and migrates it.
pub async fn prepare(secrets: &Secrets) -> anyhow::Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    while let Err(error) = provision(&secrets.superuser_url(), &secrets.passwords.of_roles()).await
    {
        let is_starting =
            error.as_database_error().is_some_and(|error| error.code().as_deref() == Some("57P03"));
        if !is_starting || Instant::now() > deadline {
            return Err(error).context("the database could not be set up");
        }
        sleep(Duration::from_millis(30)).await;
    }
    migrate(&secrets.owner_url()).await.context("the database could not be migrated")
}
