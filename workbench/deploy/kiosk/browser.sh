#!/bin/sh
# Shows the kiosk full screen, once its server answers. Run it in the display's session: sh browser.sh
# Arguments go to Chromium.
set -eu
port=${WORKBENCH_PORT:-$(sed -n 's/^port: *\([0-9]*\).*/\1/p' "$(dirname -- "$0")/workbench.yaml" 2>/dev/null || :)}
url=${WORKBENCH_URL:-http://127.0.0.1:${port:-7860}/}
browser=$(command -v chromium || command -v chromium-browser) || {
    echo "error: Chromium is not installed. On Debian: sudo apt install chromium" >&2
    exit 2
}
command -v curl >/dev/null || {
    echo "error: curl is not installed. On Debian: sudo apt install curl" >&2
    exit 2
}
echo "Waiting for $url" >&2
until curl --silent --noproxy '*' --output /dev/null "$url"; do
    # install.sh names its server's process, so that nothing is left waiting for one that could not start.
    [ -z "${SERVER_PID:-}" ] || kill -0 "$SERVER_PID" 2>/dev/null || exit 2
    sleep 1
done

# A new profile each time: nothing is kept, and a power cut leaves no "restore pages" prompt.
profile=$(mktemp -d)
trap 'rm -rf "$profile"' EXIT
"$browser" --kiosk --incognito --user-data-dir="$profile" --no-first-run --noerrdialogs --password-store=basic \
    --disable-background-networking --disable-component-update --disable-sync --disable-pinch \
    --disable-features=Translate,OverscrollHistoryNavigation --auto-accept-camera-and-microphone-capture \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost' "$@" "$url"
