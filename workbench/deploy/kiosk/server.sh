#!/bin/sh
# Runs the kiosk's server, and starts it again when it ends, stops answering, or has had its content updated.
#
#   sh server.sh [FLAG]...      The flags go to `workbench serve`.
#
# VENV names the Python environment. PATIENCE is how many seconds the server may go without a sign of life.
bundle=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
PATH=${VENV:+$VENV/bin:}$PATH
patience=${PATIENCE:-60}
has_answered='' server=''

is_running() {
    kill -0 "$server" 2>/dev/null
}

# An update puts another folder in the bundle's place.
is_current() {
    [ "$bundle" -ef /dev/fd/3 ]
}

stop() {
    kill "$server" 2>/dev/null && kill -CONT "$server"
    for _ in $(seq 25); do
        is_running && sleep 0.2
    done
    kill -KILL "$server" 2>/dev/null # an engine that holds an NPU has a process of its own, and frees it
}

trap 'seconds_left=$patience has_answered=yes' USR1
trap 'trap "" USR1; kill "$server" 2>/dev/null; wait; exit 0' TERM INT HUP
while :; do
    cd "$PWD" && exec 3<"$bundle" || exit 2
    seconds_left=$((300 + patience)) # a board's first start takes minutes
    KIOSK_WATCHER_PID=$$ workbench serve --config "$bundle/workbench.yaml" "$@" 3<&- &
    server=$!
    while is_running && is_current && [ "$seconds_left" -gt 0 ]; do
        sleep 1
        seconds_left=$((seconds_left - 1))
    done
    if ! is_running; then
        [ -n "$has_answered" ] || exit 2 # it has said what is wrong with its settings
        echo "The server ended. Starting it again." >&2
        sleep 2
    elif is_current; then
        echo "The server has stopped answering. Starting it again." >&2
    else
        echo "The content was updated. Starting the server again." >&2
    fi
    stop
done
