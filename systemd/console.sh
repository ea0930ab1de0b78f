# shellcheck shell=bash disable=SC2154,SC2034,SC2086
# Part of install.sh: installs the console, whose settings the playbook has written, and proves that it answers.

CONSOLE=drone-edge-console ANSWER_S=60

# Prints a checksum of all that the console reads only at its start. It follows its file of users by itself.
console_checksum() {
    { readlink $OPT/current && find /etc/$CONSOLE $UNITS/$CONSOLE.service -type f ! -name users -exec sha256sum {} +; } |
        sort | digest
}

# Succeeds once the service's own process listens, as another program might answer on the same port.
await_console() {
    local pid
    for _ in $(seq $ANSWER_S); do
        pid=$(systemctl show --value --property MainPID $CONSOLE.service)
        [[ $(ss --listening --tcp --processes --numeric) != *"pid=$pid,"* ]] || return 0
        sleep 1
    done
    return 1
}

install_console() {
    OPT=/opt/$CONSOLE jetpack=none
    open_bundle console
    check_python
    [ -f /etc/$CONSOLE/options ] || die "/etc/$CONSOLE/options is missing; the playbook writes it"
    lock
    make_venv
    replace_link "$venv" $OPT/current
    replace_file "$here/site/$CONSOLE.service" $UNITS/$CONSOLE.service -m 644
    systemctl --quiet --root=/ enable $CONSOLE.service
    is_booted || die "the console is installed, but cannot start, as systemd is not running"

    # The checksum is saved only after a good start, so a run that failed or was cut short is made up for.
    local outcome=unchanged
    if [ "$(console_checksum)" != "$(cat $OPT/started 2>/dev/null)" ] || ! systemctl --quiet is-active $CONSOLE.service; then
        outcome=installed
        rm -f $OPT/started
        systemctl daemon-reload
        systemctl restart $CONSOLE.service || true
    fi
    if ! await_console; then
        journalctl --quiet --no-pager --lines 15 --output cat --unit $CONSOLE.service >&2
        die "the console does not run"
    fi
    console_checksum >$OPT/started
    find $OPT/venvs -mindepth 1 -maxdepth 1 ! -path "$venv" -exec rm -r {} +
    echo "$outcome: the console $bundle_version"
}
