# shellcheck shell=bash
# Paths and installers that the other scripts source.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloads and builds that do not depend on the checkout, shared by all of a user's clones.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/leat

sudo=()
((EUID == 0)) || sudo=(sudo)

apt_update() {
    "${sudo[@]}" apt-get update -qq >&2
}

apt_install() {
    echo "Installing $*" >&2
    apt_update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "$@" >&2
}

# Installs the Debian packages, given as COMMAND:PACKAGE, whose command is missing.
need() {
    local pair missing=()
    for pair; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# Puts a C compiler and a recent enough Rust on PATH.
need_rust() {
    local least installed
    need cc:build-essential
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    least=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    installed=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
    printf '%s\n' "$least" "$installed" | sort --version-sort --check=quiet && return
    if ! command -v rustup >/dev/null; then
        need curl:curl update-ca-certificates:ca-certificates
        curl --proto =https -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain none >&2
    fi
    rustup toolchain install "$least" --profile minimal --component clippy,rustfmt >&2
    export RUSTUP_TOOLCHAIN=$least
}

# cached NAME BUILDER FILE...
# Prints a cache directory named after the contents of the files. The first caller fills it by
# running BUILDER in it; callers that arrive meanwhile wait.
cached() {
    local name=$1 builder=$2 digest dir
    shift 2
    digest=$(cat "$@" | sha256sum)
    dir=$cache/$name-${digest:0:12}
    if [[ ! -e $dir/.complete ]]; then
        mkdir -p "$cache"
        (
            flock 3
            [[ -e $dir/.complete ]] && exit
            echo "Preparing $dir" >&2
            rm -rf "$dir"
            mkdir "$dir"
            cd "$dir" || exit
            "$builder" >&2
            touch .complete
        ) 3>"$dir.lock"
    fi
    echo "$dir"
}
