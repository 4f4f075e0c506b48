# shellcheck shell=bash
# What .ci/run and .ci/long share. Source it after .ci/engine.sh.

scratch=$(mktemp -d)
last_step=(true)
trap '"${last_step[@]}" || true; stop_engine; rm -rf "$scratch"' EXIT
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

install_packages() {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq "$@" > /dev/null
}

# run_steps ALL... -- CHOSEN...
run_steps() {
    local step steps=()
    while [[ $1 != -- ]]; do
        steps+=("$1")
        shift
    done
    shift
    (($# == 0)) || steps=("$@")
    for step in "${steps[@]}"; do
        echo "== $step (at ${SECONDS}s)"
        "$step"
    done
    echo "== passed in ${SECONDS}s"
}
