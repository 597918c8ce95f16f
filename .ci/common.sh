# shellcheck shell=bash
# Shared by the checks. It moves to the repository's root, and removes what a check leaves behind.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/ci
scratch=$(mktemp -d)
server_pid=
export PATH="$tools/python/bin:$tools/node/node_modules/.bin:$PATH"
export MYPY_CACHE_DIR="$tools/mypy"

clean_up() {
    if [[ -n $server_pid ]]; then
        kill "$server_pid" 2>/dev/null || true
        wait "$server_pid" || true
    fi
    rm -rf "$scratch"
}
trap clean_up EXIT

# Starts the debug binary, or $TIDEGATE_BINARY, on a free port. Sets $url.
start_server() {
    [[ -n ${TIDEGATE_BINARY:-} ]] || cargo build --locked --quiet
    local log=$scratch/server.log
    : >"$log"
    "${TIDEGATE_BINARY:-$target/debug/tidegate}" serve --listen 127.0.0.1:0 \
        --data-dir "$scratch/data" --log-format json 2>>"$log" &
    server_pid=$!
    for _ in {1..300}; do
        url=$(sed -n 's/.*"url":"\([^"]*\)".*/\1/p' "$log")
        [[ -z $url ]] || return 0
        kill -0 "$server_pid" 2>/dev/null || break
        sleep 0.1
    done
    cat "$log" >&2
    echo "the server did not start" >&2
    return 1
}

# Fails if the server died, does not stop cleanly, or logged an error.
stop_server() {
    local status=0
    kill "$server_pid" || true
    wait "$server_pid" || status=$?
    server_pid=
    if grep -E '"level":"ERROR"|panicked' "$scratch/server.log" >&2 || ((status != 0)); then
        echo "the server logged an error, or its exit status ($status) is not 0" >&2
        return 1
    fi
}
