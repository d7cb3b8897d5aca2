//! `toolgate scan`: rating a server's tools, with no service running.

mod ask;
mod overview;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::{Value, json};
use toolgate_core::text::printable;
use toolgate_core::tool::{Risk, ToolDefinition};
use toolgate_mcp::saved::{LIST_BYTES, read_tools};

pub use self::ask::{Asker, discovery_limits};
use self::report::Report;
use crate::configs::{self, Config, Entry, Target};
use toolgate_host::files::{self, print};
use toolgate_host::flags::{seconds, web_url};
use toolgate_host::network::own_egress;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate scan
  toolgate scan .mcp.json --yes
  toolgate scan https://mcp.example.com/mcp --header \"Authorization: Bearer $KEY\"
  toolgate scan tools.json --fail-on critical
  toolgate scan --json -- npx -y @modelcontextprotocol/server-memory")]
pub struct Scan {
    /// A server's URL, a saved tools/list or a client's config; `-` reads standard input [default: every config that is found]
    #[arg(value_name = "URL|FILE", conflicts_with = "command")]
    target: Option<String>,
    /// A stdio server to start, list and end
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// Start a config's commands without asking
    #[arg(long, short)]
    yes: bool,
    /// Print everything as JSON, the recommended policies too
    #[arg(long)]
    json: bool,
    /// Exit 1 if a tool has this risk or more: low, medium, high or critical. A poisoning finding is critical
    #[arg(long, env = "TOOLGATE_FAIL_ON", value_name = "RISK", value_parser = |text: &str| text.to_lowercase().parse::<Risk>())]
    fail_on: Option<Risk>,
    /// A header for the server, as `Name: value`; may be repeated
    #[arg(
        long,
        short = 'H',
        env = "TOOLGATE_HEADER",
        hide_env_values = true,
        value_name = "HEADER"
    )]
    header: Vec<String>,
    /// PEM certificates to trust, besides the system's
    #[arg(long, env = "TOOLGATE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long the server may take
    #[arg(long, env = "TOOLGATE_DISCOVERY_TIMEOUT_SECONDS", default_value = "60", value_name = "N", value_parser = seconds)]
    timeout_seconds: Duration,
}

fn read_limited(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = files::read(path, LIST_BYTES)?;
    ensure!(bytes.len() <= LIST_BYTES, "{} is over the limit of 64 MiB", path.display());
    Ok(bytes)
}

pub fn saved_tools(path: &Path) -> anyhow::Result<Vec<ToolDefinition>> {
    read_tools(&read_limited(path)?).with_context(|| format!("cannot use {}", path.display()))
}

/// What came of the servers in some configs.
#[derive(Default)]
struct Tally {
    servers: Vec<Value>,
    overview: overview::Overview,
    details: String,
    failed: usize,
    unasked: usize,
    risky: usize,
}

impl Scan {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        toolgate_host::runtime::interruptible(self.scan()).map(|()| ExitCode::SUCCESS)
    }

    fn asker(&self) -> anyhow::Result<Asker> {
        Ok(Asker::new(own_egress(self.ca_file.clone())?, self.timeout_seconds))
    }

    async fn scan(&self) -> anyhow::Result<()> {
        let report = match (self.target.as_deref(), self.command.first()) {
            (None, None) => {
                return self
                    .scan_configs(
                        configs::places()
                            .iter()
                            .filter_map(|path| Config::read(path).transpose())
                            .collect(),
                    )
                    .await;
            }
            (None, Some(program)) => {
                let target = Target::Command {
                    words: self.command.clone(),
                    env: Default::default(),
                    dir: None,
                };
                self.asker()?
                    .report(&target)
                    .await
                    .with_context(|| format!("cannot scan {program}"))?
            }
            (Some(url), _) if url.contains("://") => {
                let url = web_url(url).map_err(anyhow::Error::msg)?;
                let given = toolgate_host::flags::headers(&self.header)?;
                let headers = given
                    .iter()
                    .map(|(name, value)| {
                        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
                    })
                    .collect();
                let origin = url.origin().ascii_serialization();
                self.asker()?
                    .report(&Target::Remote { url, headers, is_sse: false })
                    .await
                    .with_context(|| format!("cannot scan {origin}"))?
            }
            (Some(file), _) => {
                let looks_like_url = file.contains(':') || file.ends_with("/mcp");
                ensure!(
                    !looks_like_url || Path::new(file).exists(),
                    "there is no file {file}; a URL starts with https:// or http://"
                );
                let bytes = read_limited(Path::new(file))?;
                let unusable = || format!("cannot use {file}");
                match read_tools(&bytes) {
                    Ok(tools) => Report::of(&tools),
                    Err(not_a_list) => {
                        let config =
                            Config::parse(Path::new(file), bytes).with_context(unusable)?;
                        return self
                            .scan_configs(vec![Ok(config
                                .ok_or(not_a_list)
                                .with_context(unusable)?)])
                            .await;
                    }
                }
            }
        };
        print(if self.json { serde_json::to_string_pretty(&report)? } else { report.table() });
        self.check_risk(self.fail_on.map_or(0, |threshold| report.count_at_or_above(threshold)))
    }

    fn check_risk(&self, risky: usize) -> anyhow::Result<()> {
        let Some(threshold) = self.fail_on else { return Ok(()) };
        ensure!(risky == 0, "the risk is {threshold} or more for {risky} of the tools");
        Ok(())
    }

    /// The inner error is why it was left alone.
    async fn scan_entry(
        &self,
        asker: &Asker,
        config: &Config,
        entry: &Entry,
    ) -> anyhow::Result<Result<Report, String>> {
        entry.words()?;
        match entry.objection(self.yes).await? {
            Some(why) => Ok(Err(why)),
            None => asker.report(&entry.target(&config.project(entry))?).await.map(Ok),
        }
    }

    async fn scan_config(&self, asker: &Asker, config: &Config, tally: &mut Tally) {
        for entry in &config.entries {
            let (mut json, text) = match self.scan_entry(asker, config, &entry.unwrapped()).await {
                Ok(Ok(report)) => {
                    tally.risky +=
                        self.fail_on.map_or(0, |threshold| report.count_at_or_above(threshold));
                    (json!(report), report.table())
                }
                Ok(Err(why)) => {
                    tally.unasked += usize::from(!entry.is_disabled());
                    (json!({"skipped": why}), format!("Not scanned: {why}."))
                }
                Err(error) => {
                    tally.failed += 1;
                    let error = entry.unwrapped().masked(&format!("{error:#}"));
                    (json!({"error": error}), format!("Not scanned: {error}."))
                }
            };
            (json["name"], json["file"]) =
                (json!(entry.name), json!(config.path.to_string_lossy()));
            json["protected"] = entry.is_protected().into();
            tally.overview.add(config, entry, &json);
            tally.servers.push(json);
            tally.details += &format!(
                "\n== {}, in {}\n{text}\n",
                printable(&entry.name, 80),
                config.path.display()
            );
        }
    }

    async fn scan_configs(&self, configs: Vec<anyhow::Result<Config>>) -> anyhow::Result<()> {
        let asker = self.asker()?;
        let mut tally = Tally::default();
        for config in configs {
            match config {
                Ok(config) => self.scan_config(&asker, &config, &mut tally).await,
                Err(error) => {
                    tally.failed += 1;
                    files::report(format_args!("error: {error:#}"));
                }
            }
        }
        let Tally { servers, overview, details, failed, unasked, risky } = tally;
        if self.json {
            // One server reads as it does when it is scanned alone.
            let mut all = if let [only] = &servers[..] { only.clone() } else { json!({}) };
            all["servers"] = servers.into();
            print(format!("{all:#}"));
        } else if servers.is_empty() {
            print("No server was found in a client's config.");
        } else {
            print(overview.text() + &details);
        }
        self.check_risk(risky)?;
        ensure!(failed == 0, "{failed} of the servers or files could not be scanned");
        ensure!(
            self.fail_on.is_none() || unasked == 0,
            "{unasked} of the servers went unscanned, so their risk isn't known; add --yes"
        );
        Ok(())
    }
}
