//! What to paste into each client.

use serde_json::json;
use toolgate_control_plane::catalog::Package;

use crate::show::code;

/// Cursor allows 60 characters for a server's and a tool's name together.
const NAME_CHARS: usize = 20;

pub struct Snippet {
    pub client: &'static str,
    /// Where it goes.
    pub advice: &'static str,
    /// Empty where the client can't use a token.
    pub text: String,
}

/// One word to a POSIX shell, whatever it holds.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:@".contains(&byte));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Letters, digits and hyphens, which every client takes.
fn client_name(server: &str) -> String {
    let words = server.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String =
        words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(NAME_CHARS).collect();
    if name.is_empty() { "toolgate".to_owned() } else { name.trim_end_matches('-').to_owned() }
}

pub fn for_clients(server: &str, url: &str, token: &str) -> Vec<Snippet> {
    let (name, bearer) = (client_name(server), format!("Bearer {token}"));
    let (headers, header, address) = (
        json!({"Authorization": bearer}),
        shell_word(&format!("Authorization: {bearer}")),
        shell_word(url),
    );
    let config = |entry| code(&json!({"mcpServers": {&name: entry}}));
    let mut bridge = vec!["-y", "mcp-remote", url, "--header", "Authorization:${AUTHORIZATION}"];
    bridge.extend(url.starts_with("http:").then_some("--allow-http"));
    let variable = format!("{}_TOKEN", format!("toolgate-{name}").to_uppercase().replace('-', "_"));
    let all = [
        (
            "Claude Code",
            "Run this in a terminal.",
            format!("claude mcp add --transport http {name} {address} \\\n  --header {header}"),
        ),
        (
            "Claude Desktop",
            "Add this to `claude_desktop_config.json`. It takes only commands, so `mcp-remote` bridges.",
            config(json!({"command": "npx", "args": bridge, "env": {"AUTHORIZATION": bearer}})),
        ),
        (
            "Cursor",
            "Add this to `.cursor/mcp.json`.",
            config(json!({"url": url, "headers": headers})),
        ),
        (
            "VS Code",
            "Add this to `.vscode/mcp.json`.",
            code(&json!({"servers": {&name: {"type": "http", "url": url, "headers": headers}}})),
        ),
        (
            "Codex",
            "Add this to `~/.codex/config.toml`. Codex reads the token from the environment.",
            format!(
                "# In your shell: export {variable}={token}\n[mcp_servers.{name}]\nurl = {}\nbearer_token_env_var = \"{variable}\"",
                json!(url)
            ),
        ),
        (
            "Gemini CLI",
            "Add this to `~/.gemini/settings.json`.",
            config(json!({"httpUrl": url, "headers": headers})),
        ),
        (
            "Windsurf",
            "Add this to `~/.codeium/windsurf/mcp_config.json`.",
            config(json!({"serverUrl": url, "headers": headers})),
        ),
        (
            "claude.ai",
            "Its Connectors screen expects OAuth, and this proxy URL takes a token. Use Claude Desktop or Claude Code.",
            String::new(),
        ),
        (
            "ChatGPT",
            "It can't send a token, and this proxy URL needs one. Use Codex.",
            String::new(),
        ),
        (
            "curl",
            "Run this to see that the proxy URL works.",
            format!(
                "curl {address} \\\n  -H {header} \\\n  -H 'Content-Type: application/json' \\\n  -d '{}'",
                json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "curl", "version": "1"}}})
            ),
        ),
    ];
    all.into_iter().map(|(client, advice, text)| Snippet { client, advice, text }).collect()
}

/// Serves a stdio server at `http://127.0.0.1:8000/mcp`.
pub fn wrap_local(package: Option<&Package>) -> String {
    let command = match package.filter(|package| !package.name.starts_with('-')) {
        Some(Package { registry, name, .. }) if registry == "npm" => {
            format!("npx -y {}", shell_word(name))
        }
        Some(Package { registry, name, .. }) if registry == "pypi" => {
            format!("uvx {}", shell_word(name))
        }
        _ => "COMMAND".to_owned(),
    };
    format!("uvx mcp-proxy --port 8000 --pass-environment -- {command}")
}
