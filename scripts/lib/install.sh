# shellcheck shell=bash
# Finds what the scripts need, and installs what is missing with apt, Homebrew or conda.
# Sourced from the repository's root.

TOOLS="$PWD/target/tools"
# Postgres runs as an ordinary user, so root keeps its programs out of root's home.
if ((EUID == 0)); then
  PREFIX=/opt/toolgate-tools
else
  PREFIX="${XDG_DATA_HOME:-$HOME/.local/share}/toolgate-tools"
fi
export PATH="$TOOLS/node/bin:$TOOLS/venv/bin:$PATH:$PREFIX/bin:$HOME/.cargo/bin:/usr/sbin"

say() { printf '==> %s\n' "$*" >&2; }
fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}
has() { command -v "$1" >/dev/null; }

conda_tool() { command -v micromamba || command -v mamba || command -v conda; }

# conda_install DIRECTORY PACKAGE...
conda_install() {
  local action=create
  [[ -d $1/conda-meta ]] && action=install
  say "Installing ${*:2} from conda-forge into $1"
  "$(conda_tool)" "$action" --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  say "Installing $* with apt"
  "${as_root[@]}" apt-get update -qq || say "The package lists could not be updated; using those that are here"
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >&2
}

# install_package APT_NAME HOMEBREW_NAME CONDA_NAME. A way that needs no password comes first.
install_package() {
  if has apt-get && { ((EUID == 0)) || { has sudo && sudo -n true 2>/dev/null; }; }; then
    apt_install "$1"
  elif has brew && ((EUID != 0)); then
    say "Installing $2 with Homebrew"
    brew install "$2" >&2
  elif [[ -n $3 ]] && conda_tool >/dev/null; then
    conda_install "$PREFIX" "$3"
  elif has apt-get && has sudo && [[ -t 0 ]]; then
    apt_install "$1"
  else
    fail "$1 is missing, and none of apt, Homebrew and conda can install it for this user. Install it, then run this again."
  fi
}

# need PROGRAM APT_NAME HOMEBREW_NAME CONDA_NAME
need() { has "$1" || install_package "${@:2}"; }

# need_unpackaged PROGRAM HOMEBREW_NAME CONDA_NAME, for what Debian doesn't have.
need_unpackaged() {
  if has "$1"; then
    return
  elif conda_tool >/dev/null; then
    conda_install "$PREFIX" "$3"
  elif has brew; then
    brew install "$2" >&2
  else
    fail "$1 is missing. Install it, or conda or Homebrew, then run this again."
  fi
}

postgres_bin() {
  local found='' directory
  for directory in "$(dirname "$(command -v initdb || echo /none/x)")" \
    {/usr/local,/opt/homebrew,/home/linuxbrew/.linuxbrew}/opt/postgresql*/bin /usr/pgsql-*/bin /usr/lib/postgresql/*/bin; do
    [[ -x $directory/initdb ]] && found=$directory
  done
  [[ -n $found ]] && echo "$found"
}

need_stores() {
  postgres_bin >/dev/null || install_package postgresql postgresql@17 postgresql
  has valkey-server || need redis-server redis-server redis redis-server
}

need_rust() {
  has cargo || fail "Rust is missing. Install it with rustup (https://rustup.rs), then run this again."
  need cc build-essential gcc c-compiler
}

node_major() { node --version 2>/dev/null | sed -E 's/^v([0-9]+).*/\1/'; }

# The conformance suite needs Node 22.
need_node() {
  (($(node_major) + 0 >= 22)) && return
  if conda_tool >/dev/null; then
    conda_install "$TOOLS/node" nodejs=22
  else
    need npm npm node nodejs
    (($(node_major) + 0 >= 22)) && return
    say "Installing Node 22 with npm into $TOOLS/node"
    npm install --global --prefix "$TOOLS/node" node@22 >&2
  fi
  hash -r
}

# Runs COMMAND... unless STAMP shows that it already ran for this content of INPUT.
once_for() {
  local input=$1 stamp=$2
  cmp -s "$input" "$stamp" && return
  "${@:3}" >&2
  cp "$input" "$stamp"
}

install_node_packages() {
  say "Installing the TypeScript SDKs, the conformance suite and the browser driver into tests/sdk/node_modules"
  npm ci --prefix tests/sdk --no-audit --no-fund --loglevel error
}

install_python_packages() {
  say "Installing the Python SDK and its everything-server into $TOOLS"
  need python3 python3 python python
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python python
  rm -rf "$TOOLS/venv" "$TOOLS/sdist"
  hash -r
  python3 -m venv "$TOOLS/venv"
  local pip=("$TOOLS/venv/bin/pip" --quiet --disable-pip-version-check)
  "${pip[@]}" install -r tests/sdk/requirements.txt
  # The everything-server is only in the source distribution.
  "${pip[@]}" download --no-deps --no-binary mcp --dest "$TOOLS/sdist" "$(grep '^mcp==' tests/sdk/requirements.txt)"
  tar -xzf "$TOOLS"/sdist/mcp-*.tar.gz -C "$TOOLS/sdist" --strip-components 1
}

need_schemathesis() {
  has "$TOOLS/schemathesis/bin/schemathesis" && return
  say "Installing Schemathesis into $TOOLS/schemathesis"
  python3 -m venv "$TOOLS/schemathesis"
  "$TOOLS/schemathesis/bin/pip" install --quiet --disable-pip-version-check 'schemathesis>=4,<5' >&2
}

# deploy/nginx.conf uses `resolve`, which came in 1.27.3.
need_recent_nginx() {
  printf '%s\n' 1.27.3 "$(nginx -v 2>&1 | grep -oE '[0-9]+(\.[0-9]+)+')" | sort -CV && return
  conda_tool >/dev/null || fail "nginx is older than 1.27.3. Install a newer one, or conda, then run this again."
  [[ -d $TOOLS/nginx ]] || conda_install "$TOOLS/nginx" 'nginx>=1.27.3'
  export PATH="$TOOLS/nginx/sbin:$PATH"
}

# Sets TOOLGATE_TEST_BINARY, unless that already names one.
need_release_build() {
  [[ -n ${TOOLGATE_TEST_BINARY:-} ]] && return
  say "Building a release"
  cargo build --release --locked --package toolgate
  export TOOLGATE_TEST_BINARY="${CARGO_TARGET_DIR:-$PWD/target}/release/toolgate"
}

need_profiled_build() {
  TOOLGATE_TEST_BINARY=$(scripts/build-profiled)
  export TOOLGATE_TEST_BINARY
}

need_test_tools() {
  mkdir -p "$TOOLS"
  need_node
  once_for tests/sdk/package-lock.json tests/sdk/node_modules/.installed install_node_packages
  once_for tests/sdk/requirements.txt "$TOOLS/venv/.installed" install_python_packages
  need curl curl curl curl
  need git git git git
  need pkill procps proctools procps-ng
  need nginx nginx-light nginx nginx
  has firefox || [[ -d /Applications/Firefox.app ]] || need firefox-esr firefox-esr firefox firefox
  need pgbouncer pgbouncer pgbouncer pgbouncer
  need tinyproxy tinyproxy-bin tinyproxy ""
  [[ -n ${CHROMIUM:-} ]] || has chromium-browser || has google-chrome || [[ -d "/Applications/Google Chrome.app" ]] ||
    need chromium chromium chromium ''
}
