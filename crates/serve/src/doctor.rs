//! `toolgate doctor`: a line for each thing that a deployment needs. It changes nothing.

use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::{Method, StatusCode};
use toolgate_control_plane::{ControlPlane, Settings};
use toolgate_core::clock;
use toolgate_core::hosts::is_local;
use toolgate_core::ids::Shard;

use crate::control_plane::Options;
use toolgate_host::files::print;

const CLOCK_DIFFERENCE_MS: i64 = 5000;
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// What is worth a warning, if anything is.
type Finding = anyhow::Result<Option<String>>;

async fn roles(plane: &ControlPlane, options: &Options) -> Finding {
    if let Ok(url) = options.owner_url() {
        let advice = "it can't be migrated; check TOOLGATE_OWNER_DATABASE_URL";
        tokio::time::timeout(ANSWER_TIME, ControlPlane::try_owner(url))
            .await
            .context(advice)?
            .context(advice)?;
    }
    plane
        .unsafe_role()
        .await
        .context("it can't be used; check TOOLGATE_DATABASE_URL and TOOLGATE_JOBS_DATABASE_URL")?
        .map_or(Ok(None), |problem| bail!(problem))
}

async fn keys(plane: &ControlPlane) -> Finding {
    let tables = plane
        .tables_with_unreadable_secrets()
        .await
        .context("they can't be tried; has a control plane migrated the database?")?;
    ensure!(
        tables.is_empty(),
        "the configured ones don't open what is stored in {}",
        tables.join(", ")
    );
    Ok(None)
}

async fn redis(Settings { ledger, .. }: &Settings) -> Finding {
    let mut warning = None;
    for shard in Shard::all() {
        let health = ledger.health(shard).await?;
        if let Some(policy) =
            health.eviction_policy.as_ref().filter(|policy| !policy.starts_with("volatile-"))
        {
            bail!(
                "under `{policy}` it may evict counters and records; set `maxmemory-policy noeviction`"
            );
        }
        if !health.is_durable {
            warning = Some(
                "a restart would lose the records that aren't stored yet; set `appendonly yes`"
                    .to_owned(),
            );
        } else if (health.now_ms - clock::now().timestamp_millis()).abs() > CLOCK_DIFFERENCE_MS {
            warning =
                Some("its clock and this machine's differ by more than five seconds".to_owned());
        } else if let Some(policy) = health.eviction_policy {
            warning = Some(format!(
                "under `{policy}` no count is evicted, but short-lived keys may be; `noeviction` is best"
            ));
        }
    }
    ledger.check_ready().await?;
    Ok(warning)
}

async fn status_at(url: &str, path: &str, options: &Options) -> anyhow::Result<StatusCode> {
    let egress = options.shared.own_egress()?;
    let asking = tokio::time::timeout(
        ANSWER_TIME,
        egress.send(
            Method::GET,
            format!("{url}{path}").parse()?,
            Default::default(),
            Default::default(),
        ),
    );
    let answer = asking.await.with_context(|| format!("{url} did not answer"))?;
    Ok(answer.with_context(|| format!("{url} can't be reached"))?.status())
}

async fn plane_at(url: &str, options: &Options) -> Finding {
    let status = status_at(url, "/readyz", options).await?;
    ensure!(status.is_success(), "{url}/readyz answers {status}");
    Ok(url
        .strip_prefix("http://")
        .filter(|host| !is_local(host))
        .map(|_| format!("{url} has no TLS, so tokens travel in the clear")))
}

/// Where both planes share a host, it is the control plane that answers `/readyz`.
async fn gateway_at(url: &str, options: &Options) -> Finding {
    let status = status_at(url, "/mcp/none", options).await?;
    ensure!(
        status == StatusCode::UNAUTHORIZED,
        "{url}/mcp/ answers {status}, where a gateway would ask for a token; check that one runs, and that the load balancer sends /mcp to it"
    );
    plane_at(url, options).await
}

async fn forward_proxy(Settings { egress, public_url, .. }: &Settings) -> Option<Finding> {
    let own = url::Url::parse(public_url).ok()?;
    let place = format!("{}:{}", own.host_str()?, own.port_or_known_default()?);
    Some(match egress.try_proxy(place.parse().ok()?).await? {
        Ok(()) => Ok(None),
        Err(error) if error.kind() == ErrorKind::HostUnreachable => Ok(Some(format!(
            "it answers, but made no tunnel to {place}; register a server to see that it lets others through"
        ))),
        Err(error) => Err(anyhow!("{error}; check TOOLGATE_EGRESS_PROXY or HTTPS_PROXY")),
    })
}

async fn mail(Settings { mailer, .. }: &Settings) -> Finding {
    let Some(mailer) = mailer else {
        return Ok(Some(
            "none is set up, so addresses aren't verified and passwords are reset by the operator"
                .to_owned(),
        ));
    };
    mailer.check().await.map(|()| None).or_else(|why| {
        bail!("{why}; check TOOLGATE_SMTP_URL, and TOOLGATE_CA_FILE for a certificate of your own")
    })
}

async fn providers(plane: &ControlPlane) -> Finding {
    for provider in &plane.settings.providers {
        plane
            .check_provider(provider)
            .await
            .or_else(|why| bail!("for `{}`, {why}", provider.id))?;
    }
    Ok(None)
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    toolgate_host::runtime::interruptible(async {
        let plane = options.open_unbound()?;
        let Settings { public_url, gateway_url, .. } = &plane.settings;
        let found = tokio::join!(
            roles(&plane, options),
            keys(&plane),
            redis(&plane.settings),
            plane_at(public_url, options),
            gateway_at(gateway_url, options),
            mail(&plane.settings),
        );
        let mut all = vec![
            ("Postgres", found.0),
            ("Keys", found.1),
            ("Redis", found.2),
            ("Control plane", found.3),
            ("Gateway", found.4),
            ("Mail", found.5),
        ];
        all.extend(forward_proxy(&plane.settings).await.map(|finding| ("Forward proxy", finding)));
        if !plane.settings.providers.is_empty() {
            all.push(("Single sign-on", providers(&plane).await));
        }
        for (subject, finding) in &all {
            print(match finding {
                Ok(None) => format!("ok       {subject}"),
                Ok(Some(warning)) => format!("warning  {subject}: {warning}"),
                Err(error) => {
                    format!("FAILED   {subject}: {}", toolgate_core::text::cause_chain(&**error))
                }
            });
        }
        Ok(if all.iter().any(|(_, finding)| finding.is_err()) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    })
}
