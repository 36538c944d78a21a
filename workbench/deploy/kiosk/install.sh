#!/bin/sh
# Installs the kiosk from this folder and starts it. It needs Python and no network, and writes nothing here.
#
#   sh install.sh [FLAG]...      for this user, until Ctrl-C. The flags go to `workbench serve`.
#   sudo sh install.sh --boot    in /opt/workbench, as a service that starts now and at every boot.
#
# PYTHON names the Python to use. DESTDIR is put before every path that --boot writes.
set -eu
unset PYTHONPATH PYTHONHOME
bundle=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)

fail() {
    echo "error: $*" >&2
    exit 2
}

check_machine() {
    [ -f "$bundle/wheels/PLATFORM" ] || fail "The folder wheels is incomplete. Copy the bundle again."
    read -r system machine version instructions <"$bundle/wheels/PLATFORM"
    remedy="Make the bundle with --platform $(uname -m), and --python for a Python other than 3.11."
    [ "$(uname -sm)" = "$system $machine" ] || fail "The packages are for $system $machine, not $(uname -sm). $remedy"
    for instruction in $instructions; do
        [ ! -r /proc/cpuinfo ] || grep -qw "$instruction" /proc/cpuinfo ||
            fail "This bundle's llama.cpp uses $instruction, which this CPU lacks. $remedy"
    done
    for python in ${PYTHON:+"$PYTHON"} "python$version" python3; do
        [ "$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" != "$version" ] || return 0
    done
    fail "The packages are for Python $version, which was not found. Set PYTHON to it. Or: $remedy"
}

check_files() {
    echo "Checking the files" >&2
    (cd "$bundle" && sha256sum --check --quiet SHA256SUMS >&2) || fail "Files are changed or missing. Copy the bundle again."
}

wanted_packages() {
    grep '  wheels/' "$bundle/SHA256SUMS"
}

# The list of packages is written last, so an install that was cut short is done again.
has_packages() {
    [ -x "$venv/bin/python" ] && wanted_packages | cmp -s - "$venv/packages"
}

install_packages() {
    echo "Installing the packages in $venv" >&2
    "$python" -m venv --clear --without-pip "$venv" || fail "Cannot make a Python environment in $venv."
    pip=$(printf %s "$bundle"/wheels/pip-*.whl) # it runs from inside its own wheel
    PIP_CONFIG_FILE=/dev/null "$venv/bin/python" "$pip/pip" --isolated install --quiet \
        --no-index --no-deps --no-cache-dir --disable-pip-version-check "$@" "$bundle"/wheels/*.whl ||
        fail "The packages could not be installed. Mend the cause shown above, and run this again."
    wanted_packages >"$venv/packages"
}

start_for_this_user() {
    venv=${XDG_DATA_HOME:-$HOME/.local/share}/edge-llm-workbench/venv
    if ! has_packages; then
        check_files
        install_packages --no-compile # Python compiles only what it imports, at the first start
    fi
    previous=
    for flag; do # the browser must know the port too
        case $previous,$flag in --port,* | *,--port=*) export WORKBENCH_PORT="${flag#--port=}" ;; esac
        previous=$flag
    done
    if [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ] && ! grep -qi '^page: *false' "$bundle/workbench.yaml"; then
        SERVER_PID=$$ sh "$bundle/browser.sh" &
    fi
    VENV=$venv exec sh "$bundle/server.sh" "$@"
}

start_at_every_boot() {
    root=${DESTDIR:-}
    home=$root/opt/workbench venv=$root/opt/workbench/venv key_file=$root/etc/workbench/key
    [ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "--boot needs root. Run: sudo sh install.sh --boot"
    command -v systemctl >/dev/null || fail "--boot needs systemd. Leave it out to start the kiosk for this user."
    if grep -qi '^require_key: *true' "$bundle/workbench.yaml" && [ -z "${WORKBENCH_API_KEY:-}" ]; then
        [ -s "$key_file" ] || fail "This kiosk requires a key. Run: sudo WORKBENCH_API_KEY=... sh install.sh --boot"
    fi
    # The service runs with ProtectHome, under which systemd hides every user's home folder on the device.
    case $("$python" -c 'import sys; print(sys.base_prefix)') in
    /home/* | /root/*) [ -n "$root" ] || fail "The service cannot see a Python in a home folder. Set PYTHON to another." ;;
    esac
    check_files
    umask 022 # the service runs as a user of its own
    mkdir -p "$home" "$root/etc/systemd/system" "$root/etc/xdg/autostart" "$root/etc/workbench"
    if ! [ "$bundle" -ef "$home/bundle" ]; then
        rm -rf "$home/bundle.new"
        cp -R "$bundle" "$home/bundle.new" || fail "Cannot copy the bundle to $home. Check its free space."
        chmod -R u+w,a+rX,go-w "$home/bundle.new"
        if [ -f "$home/bundle/workbench.yaml" ]; then # the operator may have edited it there
            cp "$home/bundle/workbench.yaml" "$home/workbench.yaml.previous"
        fi
        rm -rf "$home/bundle"
        mv "$home/bundle.new" "$home/bundle"
    fi
    has_packages || install_packages --compile # the service may not write beside the code
    if [ -n "${WORKBENCH_API_KEY:-}" ]; then
        quoted=$(printf %s "$WORKBENCH_API_KEY" | sed 's/["\\$`]/\\&/g')
        (umask 077 && printf 'WORKBENCH_API_KEY="%s"\n' "$quoted" >"$key_file")
    fi
    cat "$bundle/workbench.service" >"$root/etc/systemd/system/workbench.service"
    printf '[Desktop Entry]\nType=Application\nName=Kiosk\nExec=sh /opt/workbench/bundle/browser.sh\n' \
        >"$root/etc/xdg/autostart/workbench.desktop"
    systemctl daemon-reload
    systemctl enable workbench
    systemctl restart workbench
    echo "The service is started, and the browser opens at the desktop's next login. Its log: journalctl -u workbench"
}

case " $* " in
*" --help "* | *" -h "*) sed -n '2,7s/^# \{0,1\}//p' "$0" ;;
" --boot ") check_machine; start_at_every_boot ;;
*" --boot "*) fail "--boot takes no other flags. Put settings in workbench.yaml." ;;
*) check_machine; start_for_this_user "$@" ;;
esac
