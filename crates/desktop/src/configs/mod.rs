//! MCP clients' config files: finding them, reading their servers, and editing one in place.

mod edit;
mod entry;
mod package;
mod secrets;
mod variables;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use toolgate_core::text::decode_unicode;
use toolgate_mcp::saved::read_values;

pub use self::edit::Edit;
pub use self::entry::{Entry, FOLDER_VARIABLES, HEADER_VARIABLE, SIGN_IN_KEYS, Target, URL_KEYS};
pub use self::package::package_of;
pub use self::secrets::Secrets;
pub use self::variables::expand_own;
use toolgate_host::files;
use toolgate_host::user;
use toolgate_mcp::saved::LIST_BYTES;

const IN_A_PROJECT: [&str; 6] = [
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
const AT_HOME: [&str; 8] = [
    ".copilot/mcp-config.json",
    ".gemini/config/mcp_config.json",
    ".config/devin/mcp_config.json",
    ".claude.json",
    ".cursor/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".codeium/windsurf/mcp_config.json",
];
/// Each variable moves a client's folder.
const MOVED_BY: [(&str, &str); 2] =
    [("CLAUDE_CONFIG_DIR", ".claude.json"), ("CODEX_HOME", "config.toml")];
const EDITORS: [&str; 2] = ["Code/User", "Code - Insiders/User"];
const SECTIONS: [&[&str]; 5] =
    [&["mcpServers"], &["servers"], &["mcp_servers"], &["mcp", "servers"], &["mcp.servers"]];

#[derive(Clone)]
pub struct Config {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// Decoded, with line feeds alone.
    pub text: String,
    pub is_toml: bool,
    pub entries: Vec<Entry>,
}

fn personal_places() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let settings = [
        user::base_dir("XDG_CONFIG_HOME", ".config").unwrap_or_default(),
        home.join("Library/Application Support"),
    ];
    let mut all = Vec::from(AT_HOME.map(|file| home.join(file)));
    all.extend(MOVED_BY.iter().filter_map(|(variable, file)| {
        Some(PathBuf::from(std::env::var_os(variable).filter(|dir| !dir.is_empty())?).join(file))
    }));
    for dir in settings {
        all.push(dir.join("Claude/claude_desktop_config.json"));
        for editor in EDITORS.map(|editor| dir.join(editor)) {
            let mut profiles = Vec::from_iter(
                editor
                    .join("profiles")
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|profile| profile.path()),
            );
            profiles.sort();
            all.extend(
                [editor].into_iter().chain(profiles).flat_map(|profile| {
                    ["mcp.json", "settings.json"].map(|file| profile.join(file))
                }),
            );
        }
    }
    all
}

/// The files of this folder's project and of this user that exist, each once.
pub fn places() -> Vec<PathBuf> {
    let mut seen = std::collections::HashSet::new();
    let all = personal_places().into_iter().chain(IN_A_PROJECT.map(PathBuf::from));
    all.filter(|path| {
        let is_blank =
            |bytes: Vec<u8>| decode_unicode(&bytes).is_ok_and(|text| text.trim().is_empty());
        !files::read(path, LIST_BYTES).is_ok_and(is_blank)
            && path.canonicalize().is_ok_and(|real| seen.insert(real))
    })
    .collect()
}

/// In a file of settings, any other key may be an extension's, whatever it looks like.
fn sections(root: &Value, is_settings: bool) -> Vec<Vec<String>> {
    let usual = SECTIONS.iter().map(|path| Vec::from_iter(path.iter().map(|key| key.to_string())));
    // Claude Code keeps each project's own servers in the user's file.
    let projects = root["projects"].as_object().into_iter().flat_map(|all| all.keys());
    let mut found = Vec::from_iter(usual.chain(
        projects.map(|project| ["projects", project, "mcpServers"].map(str::to_owned).into()),
    ));
    found.retain(|path| !path.iter().fold(root, |value, key| &value[key]).is_null());
    found.retain(|path| !is_settings || path != &["servers"]);
    let is_server = |entry: &Value| entry["command"].is_string() || entry["url"].is_string();
    let is_bare = !is_settings
        && root.as_object().is_some_and(|all| {
            all.values().any(is_server)
                && all
                    .iter()
                    .all(|(name, entry)| entry.is_object() || name.starts_with(['/', '_', '$']))
        });
    if found.is_empty() && is_bare { vec![Vec::new()] } else { found }
}

impl Config {
    /// `None` if it is well formed but has no place for servers.
    pub fn parse(path: &Path, bytes: Vec<u8>) -> anyhow::Result<Option<Self>> {
        let text = decode_unicode(&bytes).map_err(|_| {
            anyhow!("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")
        })?;
        ensure!(!text.trim().is_empty(), "it is empty");
        let json = read_values(&bytes);
        let is_toml = path.extension().is_some_and(|extension| extension == "toml")
            || (json.is_err() && text.contains("[mcp_servers"));
        let roots = if is_toml {
            // The error's own text quotes the line, with any secret in it.
            vec![toml_edit::de::from_str(&text).map_err(|error| {
                let before = text.bytes().take(error.span().unwrap_or_default().start);
                let line = before.filter(|byte| *byte == b'\n').count() + 1;
                anyhow!("it is not valid TOML: {}, at line {line}", error.message())
            })?]
        } else {
            json?
        };
        let mut entries = Vec::new();
        let mut has_section = false;
        for (root, section) in roots.iter().flat_map(|root| {
            sections(root, path.ends_with("settings.json"))
                .into_iter()
                .map(move |section| (root, section))
        }) {
            let Some(servers) = section.iter().fold(root, |value, key| &value[key]).as_object()
            else {
                bail!("`{}` must be an object, with each server under its name", section.join("."));
            };
            let servers = servers
                .iter()
                .filter(|(name, fields)| fields.is_object() || !name.starts_with(['/', '_', '$']));
            entries.extend(servers.map(|(name, fields)| Entry {
                place: [&section[..], std::slice::from_ref(name)].concat(),
                name: name.clone(),
                fields: fields.clone(),
                inputs: root.get("inputs").unwrap_or(&root["mcp"]["inputs"]).clone(),
                is_literal: is_toml,
            }));
            has_section = true;
        }
        Ok(has_section.then(|| Self { path: path.to_owned(), bytes, text, is_toml, entries }))
    }

    pub fn read(path: &Path) -> anyhow::Result<Option<Self>> {
        Self::parse(path, files::read(path, LIST_BYTES)?)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// Whether it is a client's own file in the user's home, and in no repository. Any other may get committed.
    pub fn is_private(&self) -> bool {
        let Ok(real) = self.path.canonicalize() else { return false };
        personal_places().iter().any(|place| place.canonicalize().is_ok_and(|place| place == real))
            && !self.is_in_repository()
    }

    pub fn is_in_repository(&self) -> bool {
        self.path
            .canonicalize()
            .is_ok_and(|real| real.ancestors().any(|dir| dir.join(".git").exists()))
    }

    /// The folder that the client starts this server in, as far as can be told.
    pub fn project(&self, entry: &Entry) -> PathBuf {
        let path = std::path::absolute(&self.path).unwrap_or_default();
        let here = std::env::current_dir().unwrap_or_default();
        let depth = IN_A_PROJECT
            .iter()
            .find(|file| path.ends_with(file) && !self.is_private())
            .map(|file| file.split('/').count());
        let own = if entry.place[0] == "projects" {
            entry.place.get(1).map(Path::new)
        } else {
            depth.and_then(|depth| path.ancestors().nth(depth))
        };
        own.filter(|dir| dir.is_dir()).map_or(here, Path::to_owned)
    }
}
