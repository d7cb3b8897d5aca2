//! `toolgate scan`: rating a server's tools, with no service running.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::Value;
use toolgate_core::text::printable;
use toolgate_core::tool::{Risk, ToolDefinition};
use toolgate_mcp::client::{AuthPosture, Discovery, DiscoveryLimits, discover, discover_command};
use toolgate_risk::{Finding, Summary, Tool, policy_for};
use url::Url;

use crate::files::{self, print};
use crate::settings::{own_egress, seconds};

pub const LIST_BYTES: usize = 64 << 20;
const NAME_COLUMN: usize = 48;

#[derive(Args)]
#[command(after_help = "Examples:
  toolgate scan https://mcp.example.com/mcp --header \"Authorization: Bearer $KEY\"
  toolgate scan tools.json --fail-on critical
  toolgate scan --json -- npx -y @modelcontextprotocol/server-memory")]
pub struct Scan {
    /// A server's URL, or a file with a saved tools/list; `-` reads standard input
    #[arg(
        value_name = "URL|FILE",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    target: Option<String>,
    /// A stdio server to start, list and end
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Print everything as JSON, the recommended policy too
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

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    contact: Option<Contact>,
    tools: Vec<Tool>,
    recommended_policy: Value,
}

/// What a running server adds to its list.
#[derive(Serialize)]
struct Contact {
    remote_url: Option<Url>,
    auth: AuthPosture,
    server_info: Value,
    server_capabilities: Value,
    protocol_versions: Vec<String>,
}

pub fn saved_tools(path: &Path) -> anyhow::Result<Vec<ToolDefinition>> {
    let bytes = files::read(path, LIST_BYTES)?;
    anyhow::ensure!(bytes.len() <= LIST_BYTES, "{} is over the limit of 64 MiB", path.display());
    toolgate_mcp::saved::read_tools(&bytes)
        .with_context(|| format!("cannot use {}", path.display()))
}

impl Scan {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (definitions, contact) = match self.target.as_deref() {
            Some(file) if !file.contains("://") => (saved_tools(Path::new(file))?, None),
            url => self.ask(url).map(|(tools, contact)| (tools, Some(contact)))?,
        };
        let tools = Tool::rate_all(&definitions);
        let report = Report {
            summary: Summary::of(&tools),
            recommended_policy: policy_for(&tools),
            contact,
            tools,
        };
        print(if self.json { serde_json::to_string_pretty(&report)? } else { report.table() });

        let risk =
            |tool: &Tool| if tool.rating.is_poisoned() { Risk::Critical } else { tool.rating.risk };
        let Some(threshold) = self.fail_on else { return Ok(ExitCode::SUCCESS) };
        match report.tools.iter().filter(|tool| risk(tool) >= threshold).count() {
            0 => Ok(ExitCode::SUCCESS),
            count => {
                bail!("the risk is {threshold} or more for {count} of {} tools", report.tools.len())
            }
        }
    }

    fn ask(&self, url: Option<&str>) -> anyhow::Result<(Vec<ToolDefinition>, Contact)> {
        let limits = DiscoveryLimits {
            max_tools: 5000,
            max_pages: 500,
            max_bytes: LIST_BYTES,
            timeout: self.timeout_seconds,
        };
        let asking = async |stopping: tokio_util::sync::CancellationToken| {
            let found = match url {
                Some(url) => stopping.run_until_cancelled(self.ask_url(url, limits)).await,
                None => stopping.run_until_cancelled(self.ask_command(limits)).await,
            };
            found.context("interrupted")?
        };
        let (found, remote_url, auth) = crate::runtime::until_done(asking)?;
        found.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        let Discovery { tools, server_info, capabilities, protocol_versions, .. } = found;
        Ok((
            tools,
            Contact {
                remote_url,
                auth,
                server_info,
                server_capabilities: capabilities,
                protocol_versions,
            },
        ))
    }

    async fn ask_command(
        &self,
        limits: DiscoveryLimits,
    ) -> anyhow::Result<(Discovery, Option<Url>, AuthPosture)> {
        let mut command = tokio::process::Command::new(&self.command[0]);
        command.args(&self.command[1..]).stderr(Stdio::inherit());
        let found = discover_command(&mut command, limits)
            .await
            .with_context(|| format!("cannot scan {}", self.command[0].display()))?;
        Ok((found, None, AuthPosture::Local))
    }

    async fn ask_url(
        &self,
        text: &str,
        limits: DiscoveryLimits,
    ) -> anyhow::Result<(Discovery, Option<Url>, AuthPosture)> {
        let mut url = Url::parse(text)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .context("the URL must be an http or https one")?;
        let egress = own_egress(self.ca_file.clone())?;
        let header = |line: &String| {
            let (name, value) = line.split_once(':')?;
            Some((
                name.trim().parse::<HeaderName>().ok()?,
                value.trim().parse::<HeaderValue>().ok()?,
            ))
        };
        let headers: HeaderMap = self
            .header
            .iter()
            .map(header)
            .collect::<Option<_>>()
            .context("a --header must be written `Name: value`")?;
        let found = discover(&egress, &url.as_str().parse()?, &headers, limits).await;
        let found =
            found.with_context(|| format!("cannot scan {}", url.origin().ascii_serialization()))?;
        let has_credential = !headers.is_empty() || url.query().is_some();
        url.set_query(None);
        let _ = (url.set_username(""), url.set_password(None));
        let auth = if has_credential {
            AuthPosture::probe(&egress, &url.as_str().parse()?, limits).await
        } else {
            AuthPosture::Open
        };
        Ok((found, Some(url), auth))
    }
}

impl Report {
    fn table(&self) -> String {
        let mut tools = Vec::from_iter(&self.tools);
        tools.sort_by_key(|tool| {
            Reverse((tool.rating.is_poisoned(), tool.rating.category, tool.rating.blast_radius))
        });
        let name = |tool: &Tool| printable(&tool.name, NAME_COLUMN).into_owned();
        let width = tools
            .iter()
            .map(|tool| name(tool).chars().count())
            .max()
            .unwrap_or(0)
            .max("TOOL".len());
        let row = |[tool, category, risk, blast, confidence, why]: [&str; 6]| {
            format!("{tool:width$}  {category:11}  {risk:8}  {blast:6}  {confidence:10}  {why}\n")
        };
        let mut text = row(["TOOL", "CATEGORY", "RISK", "BLAST", "CONFIDENCE", "WHY"]);
        for tool in &tools {
            let rating = &tool.rating;
            let why = rating
                .evidence
                .first()
                .map(|evidence| {
                    format!("{}: {}", evidence.source, printable(&evidence.reason, 100))
                })
                .unwrap_or_default();
            text += &row([
                &name(tool),
                rating.category.as_str(),
                rating.risk.as_str(),
                rating.blast_radius.as_str(),
                rating.confidence.as_str(),
                &why,
            ]);
        }

        let of_tools = tools
            .iter()
            .flat_map(|tool| tool.rating.findings.iter().map(|finding| (name(tool), finding)));
        let mut findings: Vec<(String, &Finding)> = self
            .summary
            .findings
            .iter()
            .map(|finding| ("the server".to_owned(), finding))
            .chain(of_tools)
            .collect();
        findings.sort_by_key(|(_, finding)| Reverse(finding.severity));
        text += if findings.is_empty() { "" } else { "\nFindings, which are heuristic:\n" };
        for (subject, finding) in findings {
            let quote = if finding.kind.is_poisoning() {
                format!(" “{}”", finding.quote)
            } else {
                String::new()
            };
            text += &format!("  {:8}  {subject}: {}{quote}\n", finding.severity, finding.message);
        }

        let Summary { grade, tools_by_category, approximate_tokens, .. } = &self.summary;
        let counts = tools_by_category
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(category, count)| format!("{count} {category}"));
        let counts = if tools.is_empty() {
            "none".to_owned()
        } else {
            counts.collect::<Vec<_>>().join(", ")
        };
        text + &format!(
            "\nGrade {grade}. {}\nTools: {counts}. Their definitions cost about {approximate_tokens} tokens.\n--json adds the evidence and the recommended policy.",
            grade.in_words()
        )
    }
}
