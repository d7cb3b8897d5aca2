//! The published package that a command runs, by which an organization knows a local server.

use std::path::Path;

/// The options of these runners that take a value, where that isn't the package.
const TAKE_A_VALUE: [&str; 24] = [
    "-e",
    "--env",
    "--env-file",
    "-v",
    "--volume",
    "--mount",
    "--name",
    "--network",
    "-w",
    "--workdir",
    "-u",
    "--user",
    "--platform",
    "--entrypoint",
    "--pull",
    "--publish",
    "--add-host",
    "--python",
    "--with",
    "--index",
    "--index-url",
    "--registry",
    "--directory",
    "--cache",
];

/// Those that take none, or take the package. After any other option, the next word could be either.
const TAKE_NO_VALUE: &str = "-y --yes -q --quiet --silent --offline --prefer-offline --prefer-online --no-install --bun \
    --isolated --refresh --no-cache --native-tls -i -t -it -ti --interactive --tty --rm --init --read-only \
    -p --package --from --spec --";

/// Bridges, launchers and interpreters, which stand for whatever they are pointed at.
const RUN_OTHERS: &str = "mcp-remote mcp-proxy supergateway @smithery/cli @modelcontextprotocol/inspector mcp fastmcp mcpo \
    tsx ts-node node python uv dotenv-cli @dotenvx/dotenvx cross-env envmcp";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// Such as `npm:@playwright/mcp`, with no version.
pub fn package_of(words: &[String]) -> Option<String> {
    let (program, rest) = words.split_first()?;
    let rest = Vec::from_iter(rest.iter().map(String::as_str));
    let (registry, arguments) = match (Path::new(program).file_stem()?.to_str()?, &rest[..]) {
        ("npx" | "bunx", all) | ("pnpm" | "yarn", ["dlx", all @ ..]) => ("npm", all),
        ("uvx", all) | ("pipx", ["run", all @ ..]) | ("uv", ["tool", "run", all @ ..]) => {
            ("pypi", all)
        }
        ("docker" | "podman", ["run", all @ ..]) => ("oci", all),
        _ => return None,
    };
    let mut arguments = arguments.iter().copied();
    let named = loop {
        match arguments.next()? {
            "-p" if registry != "npm" => drop(arguments.next()),
            option if TAKE_A_VALUE.contains(&option) => drop(arguments.next()),
            option if option.starts_with("--package=") || option.starts_with("--from=") => {
                break option.split_once('=')?.1;
            }
            option if is_among(option, TAKE_NO_VALUE) => {}
            option if option.starts_with('-') => option.contains('=').then_some(())?,
            name => break name,
        }
    };
    let name = match registry {
        "pypi" => named.split(['@', '=', '<', '>', '~', '[']).next()?.replace(['_', '.'], "-"),
        _ => {
            // A scope starts with an at sign, and an image's host may have a port.
            let last = named.rfind('/').map_or(0, |slash| slash + 1);
            named[..named[last..].find(['@', ':']).map_or(named.len(), |end| last + end)].to_owned()
        }
    };
    // A path or a URL is nobody's package.
    let is_own = !name.is_empty()
        && !is_among(&name, RUN_OTHERS)
        && !named.starts_with(['.', '/', '~'])
        && !named.contains("://");
    is_own.then(|| format!("{registry}:{}", name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_without_its_version_or_its_runners_options() {
        for (command, package) in [
            ("npx -y @playwright/mcp@latest --headless", Some("npm:@playwright/mcp")),
            ("/usr/local/bin/npx --package=tool@2 serve", Some("npm:tool")),
            ("uvx --python 3.12 Mcp_Server_Git==1.2 --repository .", Some("pypi:mcp-server-git")),
            (
                "docker run -i --rm -e TOKEN -p 80:80 registry.test:5000/acme/mcp:v1",
                Some("oci:registry.test:5000/acme/mcp"),
            ),
            ("npx mcp-remote https://example.com/mcp", None),
            ("npx -y @smithery/cli@latest run weather", None),
            ("docker run -i --net host acme/mcp", None),
            ("docker run -i --net=host acme/mcp", Some("oci:acme/mcp")),
            ("npx --loglevel error tool", None),
            ("uvx --from tool serve", Some("pypi:tool")),
            ("npx ./server", None),
            ("python server.py", None),
        ] {
            let words = Vec::from_iter(command.split(' ').map(str::to_owned));
            assert_eq!(package_of(&words).as_deref(), package, "{command}");
        }
    }
}
