//! Asking a running server for its tools.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use toolgate_core::text::printable;
use toolgate_egress::Egress;
use toolgate_mcp::client::{
    AuthPosture, Discovery, DiscoveryError, DiscoveryLimits, discover, discover_over,
};
use toolgate_mcp::link::Link;
use url::Url;

use super::LIST_BYTES;
use super::report::Report;
use crate::configs::{Entry, Target};
use crate::{settings, supervise, user};

pub struct Asker {
    pub egress: Egress,
    limits: DiscoveryLimits,
}

impl Target {
    fn header_map(&self) -> anyhow::Result<HeaderMap> {
        let Self::Remote { headers, .. } = self else { return Ok(HeaderMap::new()) };
        settings::headers(&Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{name}:{value}")),
        ))
    }
}

impl Entry {
    /// What reaching it does that its reader must agree to: a config may come from anyone's repository.
    pub fn hazard(&self) -> Option<String> {
        let Some(key) = self.url_key() else {
            let (words, names) = (
                self.wrapped().or_else(|| self.words().ok())?,
                self.fields["env"].as_object().into_iter().flatten(),
            );
            let names = String::from_iter(names.map(|(name, _)| format!("{name}=… ")));
            return Some(
                printable(
                    &format!(
                        "start {names}{}",
                        shlex::try_join(words.iter().map(|word| &**word)).ok()?
                    ),
                    4000,
                )
                .into_owned(),
            );
        };
        let (url, headers) = (self.fields[key].as_str()?, self.headers().ok()?);
        let uses_variables =
            url.contains('$') || headers.iter().any(|(_, value)| value.contains('$'));
        uses_variables.then(|| {
            printable(
                &format!(
                    "send values from your environment to {}",
                    url.split('?').next().unwrap_or_default()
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

impl Asker {
    pub fn new(egress: Egress, timeout: Duration) -> Self {
        Self {
            egress,
            limits: DiscoveryLimits {
                max_tools: 5000,
                max_pages: 500,
                max_bytes: LIST_BYTES,
                timeout,
            },
        }
    }

    /// Also whether it speaks the 2024 transport.
    pub async fn discover(&self, target: &Target) -> anyhow::Result<(Discovery, bool)> {
        let link = match target {
            Target::Command { words, env, dir } => {
                let mut command =
                    supervise::command(&Vec::from_iter(words.iter().map(OsString::from)))?;
                command
                    .envs(env.iter().filter(|(name, _)| !name.starts_with("TOOLGATE_")))
                    .current_dir(dir.as_deref().unwrap_or(".".as_ref()));
                Link::to_process(&mut command, LIST_BYTES)
                    .context("it can't be started in its folder")?
            }
            Target::Remote { url, is_sse, .. } => {
                let (uri, headers) = (url.as_str().parse()?, target.header_map()?);
                if !is_sse {
                    match discover(&self.egress, &uri, &headers, self.limits).await {
                        Err(DiscoveryError::OldTransport(_)) => {}
                        found => return Ok((found?, false)),
                    }
                }
                Link::to_sse(&self.egress, &uri, &headers, LIST_BYTES).await?
            }
        };
        Ok((discover_over(link, self.limits).await?, matches!(target, Target::Remote { .. })))
    }

    pub(super) async fn report(&self, target: &Target) -> anyhow::Result<Report> {
        let (found, _) = self.discover(target).await?;
        found.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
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
        Ok(Report::of_contact(found, Some(bare), auth))
    }
}
