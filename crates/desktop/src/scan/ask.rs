//! Asking a running server for its tools.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use toolgate_client::link::Link;
use toolgate_client::{
    AuthPosture, Discovery, DiscoveryError, DiscoveryLimits, discover, discover_over,
};
use toolgate_core::masking::with_path_keys;
use toolgate_core::text::printable;
use toolgate_egress::Egress;
use url::Url;

use super::report::Report;
use crate::configs::{Entry, Secrets, Target};
use crate::supervise;
use toolgate_host::files;
use toolgate_host::user;
use toolgate_mcp::saved::LIST_BYTES;

const STDERR_LINE_BYTES: u64 = 64 << 10;
/// For a failed child's last words.
const STDERR_WAIT: Duration = Duration::from_millis(300);

pub struct Asker {
    pub egress: Egress,
    limits: DiscoveryLimits,
}

impl Target {
    fn header_map(&self) -> anyhow::Result<HeaderMap> {
        let Self::Remote { headers, .. } = self else { return Ok(HeaderMap::new()) };
        toolgate_host::flags::headers(&Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{name}:{value}")),
        ))
    }
}

impl Entry {
    /// What reaching it does that its reader must agree to: a config may come from anyone's repository.
    pub fn hazard(&self) -> Option<String> {
        let Some(key) = self.url_key() else {
            let words = self.wrapped().or_else(|| self.words().ok())?;
            let names = self.fields["env"].as_object().into_iter().flatten();
            let names = String::from_iter(names.map(|(name, _)| format!("{name}=… ")));
            let words = Vec::from_iter(words.iter().map(|word| self.masked(word)));
            let line = shlex::try_join(words.iter().map(|word| &**word));
            let line = line.unwrap_or_else(|_| format!("{words:?}"));
            return Some(printable(&format!("start {names}{line}"), 4000).into_owned());
        };
        let url = self.fields[key].as_str()?;
        let headers = self.headers().ok()?;
        let uses_variables =
            url.contains('$') || headers.iter().any(|(_, value)| value.contains('$'));
        uses_variables.then(|| {
            printable(
                &format!(
                    "send values from your environment to {}",
                    self.masked(url.split('?').next().unwrap_or_default())
                ),
                400,
            )
            .into_owned()
        })
    }

    /// The reason to leave it alone, if there is one.
    pub async fn objection(&self, is_agreed: bool) -> anyhow::Result<Option<String>> {
        Ok(match self.hazard() {
            _ if self.is_disabled() => Some("it is turned off".to_owned()),
            Some(hazard)
                if !is_agreed
                    && !user::agrees(&format!("For {}: {hazard}?", printable(&self.name, 80)))
                        .await? =>
            {
                Some(format!("it would {hazard}, which takes your yes or --yes"))
            }
            _ => None,
        })
    }
}

/// Passes on what a child says, with no escape codes and none of its config's secrets.
async fn relay_stderr(pipe: pipe::Receiver, secrets: Secrets) {
    let mut reader = BufReader::new(pipe);
    let mut line = Vec::new();
    while (&mut reader)
        .take(STDERR_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        files::report(secrets.masked(&String::from_utf8_lossy(line.trim_ascii_end())));
        line.clear();
    }
}

pub fn discovery_limits(timeout: Duration) -> DiscoveryLimits {
    DiscoveryLimits { max_tools: 5000, max_pages: 500, max_bytes: LIST_BYTES, timeout }
}

impl Asker {
    pub fn new(egress: Egress, timeout: Duration) -> Self {
        Self { egress, limits: discovery_limits(timeout) }
    }

    /// Also whether it speaks the 2024 transport.
    pub async fn discover(&self, target: &Target) -> anyhow::Result<(Discovery, bool)> {
        let mut relay = None;
        let link = match target {
            Target::Command { words, env, dir } => {
                let mut command =
                    supervise::command(&Vec::from_iter(words.iter().map(OsString::from)))?;
                command
                    .envs(env.iter().filter(|(name, _)| !name.starts_with("TOOLGATE_")))
                    .current_dir(dir.as_deref().unwrap_or(".".as_ref()));
                let (writer, reader) = pipe::pipe()?;
                relay = Some(tokio::spawn(relay_stderr(reader, Secrets::of_child(words, env))));
                Link::to_process(command.stderr(writer.into_blocking_fd()?), LIST_BYTES)
                    .context("it can't be started in its folder")?
            }
            Target::Remote { url, is_sse, .. } => {
                let uri = url.as_str().parse()?;
                let headers = target.header_map()?;
                if !is_sse {
                    match discover(&self.egress, &uri, &headers, self.limits).await {
                        Err(DiscoveryError::OldTransport(_)) => {}
                        found => return Ok((found?, false)),
                    }
                }
                Link::to_sse(&self.egress, &uri, &headers, LIST_BYTES).await?
            }
        };
        let found = discover_over(link, self.limits).await;
        if let Some(relay) = relay.filter(|_| found.is_err()) {
            let _ = tokio::time::timeout(STDERR_WAIT, relay).await;
        }
        Ok((found?, matches!(target, Target::Remote { .. })))
    }

    pub(super) async fn report(&self, target: &Target) -> anyhow::Result<Report> {
        let (found, _) = self.discover(target).await?;
        found.warnings.iter().for_each(|warning| files::report(format_args!("warning: {warning}")));
        let Target::Remote { url, headers, .. } = target else {
            return Ok(Report::of_contact(found, None, AuthPosture::Local));
        };
        let mut bare = Url::clone(url);
        bare.set_query(None);
        let _ = (bare.set_username(""), bare.set_password(None));
        let auth = match headers.is_empty() && url.query().is_none() {
            true => AuthPosture::Open,
            false => AuthPosture::probe(&self.egress, &bare.as_str().parse()?, self.limits).await,
        };
        Ok(Report::of_contact(found, Some(with_path_keys(&bare, |_| "hidden".to_owned())), auth))
    }
}
