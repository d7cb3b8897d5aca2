//! One server in a config, as its client would reach it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use toolgate_core::ids::GrantId;
use toolgate_core::masking::is_secret_setting;
use url::Url;

use super::variables::{Variables, expand_own};
use toolgate_host::flags::web_url;

/// Each variable whose name starts so gives `wrap` a header for a remote server.
pub const HEADER_VARIABLE: &str = "TOOLGATE_HEADER";
/// Some clients give a server few of their variables, and `wrap` needs these to find its files.
pub const FOLDER_VARIABLES: [(&str, &str); 2] =
    [("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")];
pub const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];

pub const SIGN_IN_KEYS: [&str; 4] = ["oauth", "auth", "authProviderType", "headersHelper"];

#[derive(Clone)]
pub struct Entry {
    /// The keys that lead to it.
    pub place: Vec<String>,
    pub name: String,
    pub fields: Value,
    /// Its file's `inputs`, which VS Code asks for.
    pub inputs: Value,
    /// Codex fills no variable into a command or its environment.
    pub is_literal: bool,
}

/// With every variable filled in.
pub enum Target {
    Command { words: Vec<String>, env: BTreeMap<String, String>, dir: Option<PathBuf> },
    Remote { url: Url, headers: BTreeMap<String, String>, is_sse: bool },
}

fn text(value: &Value, key: &str) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => bail!("`{key}` holds something that is not text"),
    }
}

fn is_proxy_url(url: &str) -> bool {
    let id = url.trim_end_matches('/').rsplit_once("/mcp/").map(|(_, id)| id.parse::<GrantId>());
    id.is_some_and(|id| id.is_ok_and(|id| id.0.get_version_num() == 7))
}

impl Entry {
    /// A remote server under `wrap` as it would be written without. Any other, as it is.
    pub fn unwrapped(&self) -> Self {
        let env = &self.fields["env"];
        let words = self.words().unwrap_or_default();
        let ways = [("--remote", "TOOLGATE_REMOTE", "http"), ("--sse", "TOOLGATE_SSE", "sse")];
        let remote = ways.into_iter().find_map(|(flag, variable, kind)| {
            let apart = words.iter().skip_while(|word| *word != flag).nth(1).map(String::as_str);
            let joined =
                || words.iter().find_map(|word| word.strip_prefix(flag)?.strip_prefix('='));
            Some((apart.or_else(joined).or(env[variable].as_str())?, kind))
        });
        let Some((url, kind)) =
            remote.filter(|_| self.wrapped().is_some_and(|words| words.is_empty()))
        else {
            return self.clone();
        };
        let lines = env
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.starts_with(HEADER_VARIABLE));
        let headers: Value = lines
            .filter_map(|(_, line)| line.as_str()?.split_once(':'))
            .map(|(name, value)| (name, value.trim()))
            .collect();
        let fields =
            json!({"type": kind, "url": url, "headers": headers, "disabled": self.is_disabled()});
        Self { fields, ..self.clone() }
    }

    /// The same for one server in any client's config, protected on this machine or not.
    pub fn identity(&self, project: &Path) -> String {
        let own = self.unwrapped();
        let (words, settings) = match own.url_key().and_then(|key| own.fields[key].as_str()) {
            Some(url) => (vec![url.trim_end_matches('/').to_owned()], own.headers()),
            None => {
                let words =
                    self.wrapped().or_else(|| self.words().ok()).filter(|words| !words.is_empty());
                (words.unwrap_or_else(|| self.place.clone()), self.pairs("env"))
            }
        };
        // A setting may choose the server's tools. Each client names a variable in its own way.
        let is_plain = |(name, value): &(String, String)| {
            !is_secret_setting(name)
                && !value.contains("${input:")
                && FOLDER_VARIABLES.iter().all(|(own, _)| own != name)
        };
        let settings = settings.into_iter().flatten().filter(is_plain);
        let settings = BTreeMap::from_iter(
            settings.map(|(name, value)| (name.to_lowercase(), value.replace("${env:", "${"))),
        );
        // `npm start` and `uv run` mean something else in each project, as a relative path does.
        let is_of_project = |word: &String| {
            word.contains("${workspace")
                || Path::new(word).is_relative() && (word == "." || project.join(word).is_file())
        };
        let runs_script = words.get(1).is_some_and(|verb| verb == "run" || verb == "start")
            && !["docker", "podman", "pipx"].iter().any(|runner| words[0].contains(runner));
        let runs_script = runs_script && !words.iter().any(|word| Path::new(word).is_absolute());
        let is_of_project = runs_script || words.iter().any(is_of_project);
        let dir = own.fields["cwd"].as_str().or(is_of_project.then_some(""));
        json!([words, settings, dir.map(|dir| project.join(dir).display().to_string())]).to_string()
    }

    fn urls(&self) -> impl Iterator<Item = &str> {
        URL_KEYS.iter().filter_map(|key| self.fields[key].as_str()).filter(|url| !url.is_empty())
    }

    pub fn is_partly_protected(&self) -> bool {
        self.wrapped().is_some() || self.urls().any(is_proxy_url)
    }

    /// Clients differ on which they take, where an entry has several ways to its server.
    pub fn is_protected(&self) -> bool {
        self.is_partly_protected() && self.urls().all(is_proxy_url)
    }

    /// Its client gets it a credential, in a way that nothing else can take over.
    pub fn signs_in(&self) -> bool {
        let is_on =
            |value: &Value| !(value.is_null() || value == false || value["enabled"] == false);
        self.url_key().is_some() && SIGN_IN_KEYS.iter().any(|key| is_on(&self.fields[key]))
    }

    pub fn is_disabled(&self) -> bool {
        self.fields["disabled"] == true || self.fields["enabled"] == false
    }

    pub fn url_key(&self) -> Option<&'static str> {
        URL_KEYS
            .into_iter()
            .find(|key| self.fields[key].as_str().is_some_and(|url| !url.is_empty()))
    }

    /// The program, and the arguments that are written with it. Some clients take a whole line there.
    pub fn command(&self) -> anyhow::Result<Vec<String>> {
        match &self.fields["command"] {
            Value::Null => Ok(Vec::new()),
            Value::String(line)
                if self.fields["args"].as_array().is_some_and(|args| !args.is_empty())
                    || Path::new(&expand_own(line).unwrap_or_default()).is_file() =>
            {
                Ok(vec![line.clone()])
            }
            Value::String(line) => {
                shlex::split(line).context("its `command` has a quote that isn't closed")
            }
            _ => bail!("`command` must be text, with the arguments in `args`"),
        }
    }

    /// The command and all its arguments, as written.
    pub fn words(&self) -> anyhow::Result<Vec<String>> {
        let args = match &self.fields["args"] {
            Value::Null => &[][..],
            args => args.as_array().context("`args` must be a list")?,
        };
        self.command()?
            .into_iter()
            .map(Ok)
            .chain(args.iter().map(|arg| text(arg, "args")))
            .collect()
    }

    /// What follows `toolgate wrap ... --`, if that is what it runs.
    pub fn wrapped(&self) -> Option<Vec<String>> {
        let words = self.words().ok().filter(|words| {
            words.len() > 2
                && words[1] == "wrap"
                && (words[0].contains("toolgate") || ["--policy", "--url"].contains(&&*words[2]))
        })?;
        Some(words.into_iter().skip_while(|word| word != "--").skip(1).collect())
    }

    /// What `wrap` is given with this flag.
    pub fn wrapped_with(&self, flag: &str) -> Option<String> {
        let words = self.wrapped().and(self.words().ok())?;
        words.into_iter().take_while(|word| word != "--").skip_while(|word| word != flag).nth(1)
    }

    fn pairs(&self, key: &str) -> anyhow::Result<Vec<(String, String)>> {
        let Some(pairs) = self.fields.get(key).filter(|pairs| !pairs.is_null()) else {
            return Ok(Vec::new());
        };
        let pairs = pairs
            .as_object()
            .with_context(|| format!("`{key}` must be an object"))?
            .iter()
            .filter(|(_, value)| !value.is_null());
        pairs.map(|(name, value)| Ok((name.clone(), text(value, key)?))).collect()
    }

    /// As written, with Codex's ways of naming a variable in the others' form.
    pub fn headers(&self) -> anyhow::Result<Vec<(String, String)>> {
        let named = self
            .pairs("env_http_headers")?
            .into_iter()
            .map(|(header, name)| (header, format!("${{{name}}}")));
        let bearer = self.fields["bearer_token_env_var"]
            .as_str()
            .map(|name| ("Authorization".to_owned(), format!("Bearer ${{{name}}}")));
        Ok([self.pairs("headers")?, self.pairs("http_headers")?]
            .concat()
            .into_iter()
            .chain(named)
            .chain(bearer)
            .collect())
    }

    pub fn target(&self, project: &Path) -> anyhow::Result<Target> {
        let variables = Variables { project, own: &BTreeMap::new(), inputs: &self.inputs };
        let filled = |pairs: Vec<(String, String)>| {
            pairs
                .into_iter()
                .map(|(name, value)| Ok((name, variables.expand(&value, true)?)))
                .collect::<anyhow::Result<BTreeMap<_, _>>>()
        };
        let words = self.wrapped().map_or_else(|| self.words(), Ok)?;
        match (self.url_key(), self.command()?.is_empty() || words.is_empty()) {
            (Some(_), false) => bail!("it has both a `command` and a URL; keep one"),
            (None, true) => bail!("it has neither a `command` nor a URL"),
            (Some(key), true) => {
                let url = web_url(&variables.expand(&text(&self.fields[key], key)?, false)?)
                    .map_err(anyhow::Error::msg)?;
                Ok(Target::Remote {
                    url,
                    headers: filled(self.headers()?)?,
                    is_sse: self.fields["type"] == "sse",
                })
            }
            (None, false) => {
                let path = |key: &str| {
                    self.fields[key]
                        .as_str()
                        .map(|path| anyhow::Ok(project.join(variables.expand(path, false)?)))
                        .transpose()
                };
                let mut env = BTreeMap::new();
                if let Some(file) = path("envFile")? {
                    env = toolgate_host::files::parse_env(&toolgate_host::files::read_text(&file)?);
                }
                let words = if self.is_literal {
                    env.extend(self.pairs("env")?);
                    words
                } else {
                    env.extend(filled(self.pairs("env")?)?);
                    let variables = Variables { own: &env, ..variables };
                    words
                        .iter()
                        .map(|word| variables.expand(word, false))
                        .collect::<Result<_, _>>()?
                };
                Ok(Target::Command {
                    words,
                    env,
                    dir: Some(path("cwd")?.unwrap_or_else(|| project.to_owned())),
                })
            }
        }
    }
}
