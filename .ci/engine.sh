# shellcheck shell=bash
# A private Podman service for the tests. It shares no storage or settings with any other.
#
#   source .ci/engine.sh
#   start_engine    # points testkit at it
#   stop_engine     # removes its containers and images too

start_engine() {
    engine_dir=$(mktemp -d /tmp/ottla-engine.XXXXXX)
    # Settings that also work without systemd, inside a virtual machine or another container.
    cat > "$engine_dir/containers.conf" <<'CONF'
[containers]
netns = "host"
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
# How long the monitor of an ended program lingers to report its status. The default is 300.
exit_command_delay = 10
runtime = "runc"
CONF
    engine=(env "CONTAINERS_CONF=$engine_dir/containers.conf" podman
        --root "$engine_dir/root" --runroot "$engine_dir/run" --tmpdir "$engine_dir/tmp")
    local socket=$engine_dir/podman.sock

    # The shell that becomes the service writes down its id, which sudo would hide.
    # shellcheck disable=SC2016
    as_root sh -c 'echo $$ > "$0" && exec "$@"' "$engine_dir/pid" \
        "${engine[@]}" system service --time 0 "unix://$socket" \
        < /dev/null > "$engine_dir/log" 2>&1 &
    engine_job=$!

    for _ in $(seq 300); do
        [[ -S $socket ]] && break
        sleep 0.1
    done
    if [[ ! -S $socket ]]; then
        echo "Podman did not start:" >&2
        cat "$engine_dir/log" >&2
        return 1
    fi
    as_root chown "$(id -u)" "$socket"
    export DOCKER_HOST=unix://$socket OTTLA_KAFKA_BACKEND=containers OTTLA_KAFKA_IMAGE=built
}

stop_engine() {
    [[ -n ${engine_dir:-} ]] || return 0
    as_root "${engine[@]}" rm --all --force --time 0 > /dev/null || true
    as_root kill "$(cat "$engine_dir/pid")" || true
    wait "$engine_job" || true
    # Podman's monitors run a last clean-up, which would make the folder again.
    for _ in $(seq 30); do
        pgrep -f "$engine_dir/" > /dev/null || break
        sleep 1
    done
    as_root umount --quiet "$engine_dir/root/overlay" || true
    as_root rm -rf "$engine_dir"
    unset engine_dir DOCKER_HOST OTTLA_KAFKA_BACKEND OTTLA_KAFKA_IMAGE
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --non-interactive "$@"; fi
}
