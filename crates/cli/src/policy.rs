//! `toolgate policy`: working on policy files, with no service running.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::Context;
use clap::{Args, Subcommand};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::tool::{Category, ToolDefinition, ToolFacts, Trait};
use toolgate_desktop::policy_file::refuse;
use toolgate_policy::{Checked, Invalid, Person, Policy, Simulator, Suite, Trial};

use toolgate_host::files::{self, print};
use toolgate_host::flags::size;

#[derive(Subcommand)]
pub enum Command {
    /// Report errors and warnings, each with its place and the likely fix
    Check(crate::check::Options),
    /// Say what the policy does, in plain sentences
    Explain(Source),
    /// Judge one call, on fresh counters
    Eval(Box<Eval>),
    /// Print the policy as canonical JSON
    Fmt {
        #[command(flatten)]
        source: Source,
        /// Replace the file instead; its comments are not kept
        #[arg(long)]
        write: bool,
    },
    /// Run files of calls, and check each decision against the one expected
    Test {
        /// Test files, in JSON or YAML
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The policy to test, instead of the one that each file names
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
}

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    source: Source,
    /// The tool that is called
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    tool: String,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// The tool's rating: read, write, execute, destructive or financial
    #[arg(long, value_name = "C")]
    category: Option<Category>,
    /// Its traits, of reads_untrusted, reads_private and sends_out. A tool with no rating at all has them all
    #[arg(long, value_name = "A,B", value_parser = listed::<Trait>)]
    traits: Option<Listed<Trait>>,
    /// The person who calls, as {"email", "role", "groups"}. Without one it is a token
    #[arg(long, value_name = "JSON", value_parser = person)]
    caller: Option<Person>,
    /// When the call is made, as in 2027-01-05T14:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<DateTime>,
    /// The marks that the caller has
    #[arg(long, value_name = "A,B", value_parser = listed::<String>)]
    marks: Option<Listed<String>>,
    /// What the tool returns, to be inspected
    #[arg(long, value_name = "JSON")]
    result: Option<String>,
    /// The organization's baseline, which judges the call too
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

#[derive(Clone)]
struct Listed<T>(Vec<T>);

/// An empty text is an empty list.
fn listed<T: FromStr>(text: &str) -> Result<Listed<T>, T::Err> {
    text.split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map(Listed)
}

fn person(json: &str) -> serde_json::Result<Person> {
    serde_json::from_str(json)
}

fn time(text: &str) -> Result<DateTime, &'static str> {
    text.parse().map_err(|_| "give a time with its offset, such as 2027-01-05T14:00:00Z")
}

fn read_baseline(file: Option<PathBuf>, max_policy_bytes: usize) -> anyhow::Result<Option<Policy>> {
    file.map(|file| Ok(Source { file, tools: None, max_policy_bytes }.read()?.policy)).transpose()
}

impl Eval {
    fn run(self) -> anyhow::Result<()> {
        let policy = self.source.read()?.policy;
        let baseline = read_baseline(self.baseline, self.source.max_policy_bytes)?;
        let facts = self.source.facts()?;
        let trial = Trial {
            tool: &self.tool,
            arguments: &self.args,
            category: self.category,
            traits: self.traits.as_ref().map(|traits| &traits.0[..]),
            person: self.caller.as_ref(),
            now_ms: self.at.unwrap_or_else(clock::now).timestamp_millis(),
            marks: self.marks.as_ref().map_or(&[], |marks| &marks.0),
            result: self.result.as_deref(),
            ..Trial::default()
        };
        let evaluation =
            Simulator::new(&policy, &facts).under_baseline(baseline.as_ref()).call(&trial)?;
        // Line breaks in JSON are only ever spacing, and arguments keep theirs.
        print(serde_json::to_string(&evaluation)?.replace(['\r', '\n'], " "));
        Ok(())
    }
}

#[derive(Args)]
pub struct Source {
    /// The policy, in JSON or YAML; `-` reads standard input
    pub file: PathBuf,
    /// A saved tools/list, for the tools' ratings and schemas
    #[arg(long, value_name = "FILE")]
    pub tools: Option<PathBuf>,
    /// The longest policy document
    #[arg(long, env = "TOOLGATE_MAX_POLICY_BYTES", default_value = "2MiB", value_name = "SIZE", value_parser = size)]
    pub max_policy_bytes: usize,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(options) => return options.run(),
            Self::Test { files, policy } => return test(&files, policy.as_deref()),
            Self::Explain(source) => print(source.read()?.policy.explain().to_string().trim_end()),
            Self::Eval(eval) => eval.run()?,
            Self::Fmt { source, write } => {
                let canonical = source.read()?.policy.to_canonical_json();
                if write && source.file != Path::new("-") {
                    files::replace(&source.file, format!("{}\n", canonical.trim_end()).as_bytes())?;
                } else {
                    print(canonical.trim_end());
                }
            }
            Self::Schema => print(format_args!("{:#}", toolgate_policy::json_schema())),
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Source {
    pub fn parse(&self) -> anyhow::Result<Result<Checked, Invalid>> {
        Ok(toolgate_policy::read(
            &files::read(&self.file, self.max_policy_bytes)?,
            self.max_policy_bytes,
        ))
    }

    fn read(&self) -> anyhow::Result<Checked> {
        self.parse()?.or_else(|invalid| refuse(&self.file, &invalid))
    }

    pub fn rated_tools(&self) -> anyhow::Result<Option<Vec<(ToolDefinition, ToolFacts)>>> {
        let Some(path) = &self.tools else { return Ok(None) };
        let tools = toolgate_desktop::scan::saved_tools(path)?;
        let ratings = toolgate_risk::rate_all(&tools);
        let facts =
            Vec::from_iter(tools.iter().zip(&ratings).map(|(tool, rating)| rating.facts(tool)));
        Ok(Some(tools.into_iter().zip(facts).collect()))
    }

    fn facts(&self) -> anyhow::Result<HashMap<String, ToolFacts>> {
        let tools = self.rated_tools()?.unwrap_or_default();
        Ok(tools.into_iter().map(|(tool, facts)| (tool.name().to_owned(), facts)).collect())
    }
}

fn test(paths: &[PathBuf], policy: Option<&Path>) -> anyhow::Result<ExitCode> {
    let mut passed = 0;
    let mut failed = 0;
    let max_policy_bytes = toolgate_policy::DEFAULT_MAX_BYTES;
    for path in paths {
        let suite = Suite::read(&files::read(path, max_policy_bytes)?)
            .or_else(|invalid| refuse(path, &invalid))?;
        let beside = |name: &Option<String>| {
            name.as_ref().map(|name| path.parent().unwrap_or(path).join(name))
        };
        let file = policy.map(Path::to_owned).or_else(|| beside(&suite.policy));
        let file = file.with_context(|| {
            format!("{} names no `policy`; add one, or pass --policy", path.display())
        })?;
        let source = Source { file, tools: beside(&suite.tools), max_policy_bytes };
        let baseline = read_baseline(beside(&suite.baseline), max_policy_bytes)?;
        for result in suite.run(&source.read()?.policy, baseline.as_ref(), &source.facts()?) {
            match result.failure {
                None => print(format_args!("ok    {}", result.name)),
                Some(ref why) => {
                    print(format_args!("FAIL  {}\n      {}, {why}", result.name, path.display()))
                }
            }
            *(if result.failure.is_some() { &mut failed } else { &mut passed }) += 1;
        }
    }
    print(format_args!("\n{passed} passed, {failed} failed."));
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
