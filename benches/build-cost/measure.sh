#!/usr/bin/env bash
# Builds from nothing, and prints the CPU time that it took and the number of crates.
# Usage: measure.sh ottla|rdkafka [--release]    a new project with that client
#        measure.sh quickstart                   the README's first command
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
subject=${1:?name ottla, rdkafka or quickstart}
shift
label=$subject${*:+ $*}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$scratch/target

# Takes a lock file, which keeps the versions the same from run to run, and the client's dependency.
new_project() {
    cargo new --quiet --vcs none "$scratch/shop"
    cd "$scratch/shop"
    cp "$1" .
    printf '%s\n' "$2" 'tokio = { version = "1", features = ["macros", "rt-multi-thread"] }' >> Cargo.toml
}

package=shop
case $subject in
    ottla)
        new_project "$root/Cargo.lock" "ottla = { path = '$root/client' }"
        awk '/^```$/ { inside = 0 } inside; /^```rust/ { inside = 1 }' "$root/README.md" > src/main.rs
        ;;
    rdkafka)
        new_project "$root/benches/peers/Cargo.lock" 'rdkafka = { version = "0.40", features = ["cmake-build"] }'
        cp "$root/benches/build-cost/rdkafka.rs" src/main.rs
        ;;
    quickstart)
        cd "$root"
        package=ottla-examples
        set -- --profile quickstart --bin quickstart
        ;;
    *) echo "no such subject: $subject" >&2; exit 2 ;;
esac

cargo fetch --quiet
crates=$(cargo tree --package "$package" --edges normal,build --prefix none | cut -d' ' -f1,2 | sort -u | wc -l)
TIMEFORMAT='%U %S %R'
{ time cargo build --quiet --package "$package" "$@" 2>&3; } 3>&2 2> "$scratch/time"
awk -v what="$label" -v crates="$((crates - 1))" \
    '{ printf "%s: %.0f CPU-seconds, %.0f s elapsed, %d crates\n", what, $1 + $2, $3, crates }' "$scratch/time"
