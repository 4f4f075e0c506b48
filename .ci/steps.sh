# shellcheck shell=bash
# What .ci/run and .ci/long share. Source it after .ci/engine.sh.

# Most steps have these flags, so that nothing is built twice. They leave out the binary's default
# feature, which would give every test the C library's zstd.
# shellcheck disable=SC2034
everything=(--workspace --no-default-features --features "kcat,counterparts")
# shellcheck disable=SC2034
built=${CARGO_TARGET_DIR:-$PWD/target}/debug
# These slow a build down, and help only someone who edits and debugs. A panic still names its line.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

scratch=$(mktemp -d)
last_step=(true)
trap '"${last_step[@]}" || true; stop_background; stop_engine; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

on_exit() {
    last_step=("$@")
}

# install PROGRAM=PACKAGE...
install() {
    local pair missing=()
    for pair in "$@"; do
        PATH=$PATH:/usr/sbin command -v "${pair%=*}" > /dev/null || missing+=("${pair#*=}")
    done
    ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}

# install_headers PACKAGE...
install_headers() {
    dpkg --status "$@" > /dev/null 2>&1 || install_packages "$@"
}

install_packages() {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq "$@" > /dev/null
}

# run_steps ALL... -- CHOSEN...
run_steps() {
    local steps=()
    while [[ $1 != -- ]]; do
        steps+=("$1")
        shift
    done
    shift
    (($# == 0)) || steps=("$@")
    in_turn "${steps[@]}"
    echo "== passed in ${SECONDS}s"
}

in_turn() {
    local step
    for step in "$@"; do
        echo "== $step (at ${SECONDS}s)"
        "$step"
    done
}

# Runs steps in turn at the lowest priority, so that they take only what other steps leave idle.
start_background() {
    # Job control gives them a process group, by which stop_background ends them all.
    set -m
    (
        set +m
        renice -n 19 -p "$BASHPID" > /dev/null
        in_turn "$@"
    ) < /dev/null > "$scratch/background" 2>&1 &
    background=$!
    set +m
}

# Prints the output of those steps, and fails if one of them did.
finish_background() {
    local status=0
    wait "$background" || status=$?
    unset background
    cat "$scratch/background"
    return "$status"
}

stop_background() {
    [[ -n ${background:-} ]] || return 0
    kill -- "-$background" 2> /dev/null || true
}
