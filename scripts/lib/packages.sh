# shellcheck shell=bash
# Scans published MCP servers. One runs with no network, an empty environment, and never as root. Linux only.
# Sourced after install.sh. Sets `toolgate`, and `work`, a folder that is removed at the end.

need_rust
need_node
need jq jq jq jq
if [[ -z ${TOOLGATE_TEST_BINARY:-} ]]; then
  cargo build --locked --package toolgate
fi
toolgate=${TOOLGATE_TEST_BINARY:-${CARGO_TARGET_DIR:-$PWD/target}/debug/toolgate}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

# Bun and uv install in a fraction of the time that npm and pip take.
[[ -d $TOOLS/bun ]] || npm install --prefix "$TOOLS/bun" --no-audit --no-fund --loglevel error bun >&2
[[ -d $TOOLS/uv ]] || python3 -m pip install --quiet --target "$TOOLS/uv" uv >&2

# install REGISTRY PACKAGE VERSION FOLDER, with none of the package's code run. Prints the version.
install() {
  if [[ $1 == npm ]]; then
    echo '{}' >"$4/package.json"
    "$TOOLS/bun/node_modules/.bin/bun" add --cwd "$4" --silent --ignore-scripts "$2@${3:-latest}" >&2 || return
    ln -s node_modules/.bin "$4/bin"
    jq -r .version "$4/node_modules/$2/package.json"
  else
    # The system's Python, which any user can run.
    /usr/bin/python3 -m venv --without-pip "$4"
    "$TOOLS/uv/bin/uv" pip install --quiet --python "$4" --only-binary :all: "$2${3:+==$3}" >&2 || return
    "$TOOLS/uv/bin/uv" pip show --python "$4" "$2" | sed -n 's/^Version: //p'
  fi
}

# scan_package REGISTRY PACKAGE COMMAND [VERSION]. Its own process namespace ends whatever the server leaves behind.
scan_package() (
  say "Scanning $2"
  home=$(mktemp -d -p "$work")
  trap 'rm -rf "$home"' EXIT
  version=$(install "$1" "$2" "${4:-}" "$home") || exit
  read -ra words <<<"$3"
  cd "$home" || exit
  confined=(unshare --map-root-user --net --pid --kill-child)
  if ((EUID == 0)); then
    chown nobody "$home"
    confined=(unshare --net --pid --kill-child setpriv --reuid nobody --regid 65534 --clear-groups --pdeathsig keep)
  fi
  "$toolgate" scan --json -- "${confined[@]}" env -i "HOME=$home" "PATH=$home/bin:$PATH" "${words[@]}" |
    jq -e --arg registry "$1" --arg name "$2" --arg version "$version" \
      '. + {package: {$registry, $name, $version}, attribution: "A scan of \($name) \($version)"}'
)
