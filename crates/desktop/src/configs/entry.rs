//! One server in a config, as its client would reach it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use regex::Regex;
use serde_json::Value;
use url::Url;

use toolgate_host::flags::web_url;

const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];

#[derive(Clone)]
pub struct Entry {
    /// The keys that lead to it.
    pub place: Vec<String>,
    pub name: String,
    pub fields: Value,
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

/// Fills in `${NAME}`, `${NAME:-default}`, `${env:NAME}` and VS Code's own. With `bare`, also a `$NAME` that is set.
fn expand(text: &str, project: &Path, bare: bool) -> anyhow::Result<String> {
    let mut expanded = String::new();
    let mut copied = 0;
    for found in Regex::new(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}|\$(\w+)")?.captures_iter(text) {
        let value = match found.get(1).map(|name| name.as_str()) {
            Some("workspaceFolder") => project.display().to_string(),
            Some("userHome") => std::env::home_dir().unwrap_or_default().display().to_string(),
            Some(name) if name.starts_with("input:") => {
                bail!("it uses ${{{name}}}, which only its client can ask for")
            }
            Some(name) => std::env::var(name)
                .ok()
                .or(found.get(2).map(|usual| usual.as_str().to_owned()))
                .with_context(|| format!("it uses ${{{name}}}, which is not set"))?,
            None => std::env::var(&found[3])
                .ok()
                .filter(|_| bare)
                .unwrap_or_else(|| found[0].to_owned()),
        };
        expanded += &(text[copied..found.get_match().start()].to_owned() + &value);
        copied = found.get_match().end();
    }
    Ok(expanded + &text[copied..])
}

impl Entry {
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
                    || Path::new(line).is_file() =>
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
        let filled = |pairs: Vec<(String, String)>| {
            pairs
                .into_iter()
                .map(|(name, value)| Ok((name, expand(&value, project, true)?)))
                .collect::<anyhow::Result<BTreeMap<_, _>>>()
        };
        let words = self.wrapped().map_or_else(|| self.words(), Ok)?;
        match (self.url_key(), self.command()?.is_empty() || words.is_empty()) {
            (Some(_), false) => bail!("it has both a `command` and a URL; keep one"),
            (None, true) => bail!("it has neither a `command` nor a URL"),
            (Some(key), true) => {
                let url = web_url(&expand(&text(&self.fields[key], key)?, project, false)?)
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
                        .map(|path| anyhow::Ok(project.join(expand(path, project, false)?)))
                        .transpose()
                };
                let mut env = BTreeMap::new();
                if let Some(file) = path("envFile")? {
                    env = toolgate_host::files::parse_env(&toolgate_host::files::read_text(&file)?);
                }
                env.extend(filled(self.pairs("env")?)?);
                let words = words
                    .iter()
                    .map(|word| expand(word, project, false))
                    .collect::<Result<_, _>>()?;
                Ok(Target::Command {
                    words,
                    env,
                    dir: Some(path("cwd")?.unwrap_or_else(|| project.to_owned())),
                })
            }
        }
    }
}
