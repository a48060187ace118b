#!/usr/bin/env bash
# Makes sure that the named tools are there: need.sh java maven postgres ...
#
# In CI, as root on Debian, a missing tool is installed. Anywhere else this changes nothing outside
# the user's cache folder, and fails with the command that installs what is missing.
set -euo pipefail

cache="${SEMEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/semel}"

java_is_recent() {
    local major
    major=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') || return 1
    [ "${major:-0}" -ge 17 ]
}

present() {
    case "$1" in
        java) java_is_recent ;;
        jdk) java_is_recent && command -v javac ;;
        maven) command -v mvn ;;
        postgres) command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' ;;
        compiler) command -v cc && command -v c++ && command -v make ;;
        openssl-headers) pkg-config --exists openssl || brew --prefix --installed openssl@3 ;;
        compose) docker compose version || command -v docker-compose ;;
        prometheus) command -v prometheus && command -v promtool ;;
        venv) python3 -c 'import ensurepip, venv' ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# The Debian package, then the Homebrew formula.
packages() {
    case "$1" in
        java) echo default-jre-headless openjdk ;;
        jdk) echo default-jdk-headless openjdk ;;
        postgres) echo postgresql postgresql ;;
        compiler) echo build-essential make ;;
        openssl-headers) echo libssl-dev openssl@3 ;;
        compose) echo docker-compose docker-compose ;;
        chromedriver) echo chromium-driver chromedriver ;;
        venv) echo python3-venv python ;;
        ps) echo procps procps ;;
        taskset) echo util-linux util-linux ;;
        *) echo "$1" "$1" ;;
    esac
}

need_system_tool() {
    local debian brew
    present "$1" && return
    read -r debian brew <<<"$(packages "$1")"
    if [ -n "${CI:-}" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        echo "Installing $debian" >&2
        apt-get update -qq >&2
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$debian" >&2
        present "$1" && return
    fi
    case "$1" in
        java | jdk) echo "Java 17 or later is needed and was not found. Install it with one of:" ;;
        *) echo "$1 is needed and was not found. Install it with one of:" ;;
    esac >&2
    echo "  sudo apt-get install $debian" >&2
    echo "  brew install $brew" >&2
    exit 1
}

need_python_tool() {
    [ -x "$cache/python/bin/$1" ] && return
    need_system_tool venv
    echo "Installing $1 in $cache/python" >&2
    [ -x "$cache/python/bin/pip" ] || python3 -m venv "$cache/python"
    "$cache/python/bin/pip" install --quiet --disable-pip-version-check "$2" >&2
}

for tool in "$@"; do
    case "$tool" in
        compiler) for part in compiler pkg-config openssl-headers; do need_system_tool "$part"; done ;;
        ruff) need_python_tool ruff ruff ;;
        mypy) need_python_tool mypy mypy ;;
        *) need_system_tool "$tool" ;;
    esac
done
