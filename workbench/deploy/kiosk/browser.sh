#!/bin/sh
# Shows the kiosk full screen once its server answers, and opens it again when it is closed, crashes or is updated.
# Run it in the display's session: sh browser.sh
# Arguments go to Chromium.
set -eu
bundle=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
port=${WORKBENCH_PORT:-$(sed -n 's/^port: *\([0-9]*\).*/\1/p' "$bundle/workbench.yaml" 2>/dev/null || :)}
url=${WORKBENCH_URL:-http://127.0.0.1:${port:-7860}/}
browser=$(command -v chromium || command -v chromium-browser) || {
    echo "error: Chromium is not installed. On Debian: sudo apt install chromium" >&2
    exit 2
}
command -v curl >/dev/null || {
    echo "error: curl is not installed. On Debian: sudo apt install curl" >&2
    exit 2
}

# install.sh names its server's process, so that nothing outlives it.
end_with_the_server() {
    [ -z "${SERVER_PID:-}" ] || kill -0 "$SERVER_PID" 2>/dev/null || exit 2
}

# A new profile each time: nothing is kept, and a power cut leaves no "restore pages" prompt.
# For memory: --app builds no address bar, which has a process of its own, and the page needs no GPU or spare process.
open_browser() {
    profile=$(mktemp -d)
    "$browser" --kiosk --incognito --user-data-dir="$profile" --no-first-run --noerrdialogs --password-store=basic \
        --disable-background-networking --disable-component-update --disable-sync --disable-pinch \
        --disable-features=Translate,OverscrollHistoryNavigation,SpareRendererForSitePerProcess \
        --enable-features=NetworkServiceInProcess2 --disable-gpu --disable-extensions \
        --auto-accept-camera-and-microphone-capture \
        --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost' "$@" --app="$url" 3<&- &
    window=$!
}

close_browser() {
    if [ -n "$window" ] && kill "$window" 2>/dev/null; then
        for _ in $(seq 25); do
            ! kill -0 "$window" 2>/dev/null || sleep 0.2
        done
        kill -KILL "$window" 2>/dev/null || :
    fi
    rm -rf "$profile" || :
    window=''
}

# A page that crashes or runs out of memory leaves the browser open, with an error in its place.
has_lost_its_page() {
    if grep -qsa -e "--type=[r]enderer.*$profile" /proc/[0-9]*/cmdline; then
        had_a_page=yes
        return 1
    fi
    [ -n "$had_a_page" ]
}

window='' profile='' false_starts=0
trap close_browser EXIT
trap 'exit 0' TERM INT HUP
while [ "$false_starts" -lt 10 ]; do
    echo "Waiting for $url" >&2
    until curl --silent --noproxy '*' --max-time 10 --output /dev/null "$url"; do
        end_with_the_server
        sleep 1
    done
    exec 3<"$bundle" # an update puts another folder in its place
    open_browser "$@"
    had_a_page=''
    while kill -0 "$window" 2>/dev/null && [ "$bundle" -ef /dev/fd/3 ] && ! has_lost_its_page; do
        end_with_the_server
        sleep 2
    done
    close_browser
    if [ -n "$had_a_page" ]; then false_starts=0; else false_starts=$((false_starts + 1)); fi
done
echo "error: Chromium ended at once, ten times in a row. Run this in the display's session, and not as root." >&2
exit 2
