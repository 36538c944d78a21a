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
curl --silent --show-error --noproxy '*' --retry 300 --retry-delay 1 --retry-connrefused --output /dev/null "$url"

# A new profile each time: nothing is kept, and a power cut leaves no "restore pages" prompt.
profile=$(mktemp -d)
trap 'rm -rf "$profile"' EXIT
"$browser" --kiosk --incognito --user-data-dir="$profile" --no-first-run --noerrdialogs --password-store=basic \
    --disable-background-networking --disable-component-update --disable-sync --disable-pinch \
    --disable-features=Translate,OverscrollHistoryNavigation --auto-accept-camera-and-microphone-capture \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost' "$@" "$url"
