# shellcheck shell=bash
# Part of install.sh: changes which release runs, and undoes the change if the service then fails.

OPT=/opt/drone-edge CONFIG=/etc/drone-edge/config.toml STATE=/var/lib/drone-edge UNITS=/etc/systemd/system
SETTLED_S=10 BLIND_S=120

digest() {
    sha256sum | cut -c -12
}

is_booted() {
    [ -d /run/systemd/system ]
}

lock() {
    mkdir -p $OPT && exec 9<$OPT
    flock --nonblock 9 || die "another install is under way"
}

# `replace_link` and `replace_file` replace their target atomically, so that a power cut leaves the old one or the new.
replace_link() {
    ln -sfn "$1" "$2.new" && mv -T "$2.new" "$2"
}

replace_file() {
    cmp -s "$1" "$2" || { install -D "${@:3}" "$1" "$2.new" && sync "$2.new" && mv "$2.new" "$2"; }
}

service_property() {
    systemctl show --value --property "$1" drone-edge.service
}

# Prints a checksum of all that needs a restart when it changes: the environment, the config and the unit.
restart_checksum() {
    cat <(readlink $OPT/current/venv) $CONFIG $UNITS/drone-edge.service 2>/dev/null | digest || true
}

# Release 0.1.0 would not start on an outbox of format 2. If $1 is that release, it gets the messages not yet sent.
downgrade_outbox() {
    [ -f $STATE/outbox.sqlite ] && ! grep -q downgrade_outbox "$1/releases.sh" || return 0
    ! is_booted || systemctl stop drone-edge.service
    "$1/venv/bin/python" -I - $STATE/outbox.sqlite <<'END' || true
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
if db.execute("PRAGMA user_version").fetchone() == (2,):
    db.executescript("""BEGIN; DELETE FROM messages WHERE id IN (SELECT id FROM deliveries WHERE sent_s NOT NULL);
        DROP TABLE deliveries; DROP TABLE run; PRAGMA user_version = 1; COMMIT;""")
db.close()
END
}

# Makes release $1 and config $2 the current ones. Restarts the service, or reloads it if only the model is new.
switch_to() {
    local before unit
    before=$(restart_checksum)
    downgrade_outbox "$1"
    replace_link "$1" $OPT/current
    replace_file "$2" $CONFIG -m 640 -g drone-edge
    for unit in "$1"/*.service; do replace_file "$unit" "$UNITS/${unit##*/}" -m 644; done
    mkdir -p /usr/local/bin /usr/local/sbin
    replace_link $OPT/current/venv/bin/drone-edge /usr/local/bin/drone-edge
    replace_link $OPT/current/install.sh /usr/local/sbin/drone-edge-setup
    install -d -m 750 -o drone-edge -g drone-edge $STATE
    systemctl --quiet --root=/ enable drone-edge.service
    sync --file-system $OPT $UNITS
    is_booted || return 0
    systemctl daemon-reload
    # A failure shows in await_service.
    if [ "$(restart_checksum)" = "$before" ]; then
        systemctl reload-or-restart drone-edge.service || true
    else
        systemctl restart drone-edge.service || true
    fi
}

# Succeeds once the service has run for SETTLED_S on the new model, with a status no worse than $1, its earlier one.
await_service() {
    local before=$1 pid status settled=0 blind=0
    pid=$(service_property MainPID)
    while [ $settled -lt $SETTLED_S ]; do
        sleep 1
        [ "$pid" != 0 ] && [ "$(service_property MainPID)" = "$pid" ] || return 1
        status=$(service_property StatusText)
        case $before:$status in
        *:*'preparing the model'*) settled=0 ;;
        ok*:blind,* | degraded*:blind,*) settled=0 && [ $((++blind)) -lt $BLIND_S ] || return 1 ;;
        *) settled=$((settled + 1)) ;;
        esac
    done
    [[ $status != *'kept the old model'* ]] || return 1
    [[ $status != *'on the CPU'* || $before == *'on the CPU'* || $before != @(ok|degraded)* ]]
}

# Succeeds if release $1 and config $2 are already installed and in use.
# An install that was cut short may have left the service on the old model.
is_in_place() {
    [ "$1" -ef $OPT/current ] && cmp -s "$2" $CONFIG &&
        cmp -s "$1/drone-edge.service" $UNITS/drone-edge.service &&
        systemctl --quiet --root=/ is-enabled drone-edge.service &&
        { ! is_booted || systemctl --quiet is-active drone-edge.service; } &&
        { ! is_booted || [[ $(service_property StatusText) != *@('preparing the model'|'kept the old model')* ]]; }
}

# Switches to release $1, and goes back to the old release if the service then fails.
activate() {
    local new=$1 old older config=$CONFIG kept=$CONFIG status=
    old=$(readlink -e $OPT/current) || true
    if [ -f "$new/node.toml" ]; then config=$new/node.toml; elif [ ! -f $CONFIG ]; then config=$new/config.toml; fi
    if is_in_place "$new" "$config"; then
        echo "unchanged: ${new##*/}"
        return
    fi

    # The old release keeps running while we check that the new one loads and accepts the config.
    "$new/venv/bin/python" -I -m drone_edge.fleet.config "$config" || die "nothing was changed"
    if [ -f $CONFIG ] && ! cmp -s "$config" $CONFIG; then cp -p $CONFIG $CONFIG.before && kept=$CONFIG.before; fi
    if is_booted; then status=$(service_property StatusText) && echo "starting ${new##*/}; a new engine takes minutes"; fi
    older=$(readlink -e $OPT/previous) || true
    [ -z "$old" ] || [ "$old" -ef "$new" ] || replace_link "$old" $OPT/previous
    switch_to "$new" "$config"

    if is_booted && ! await_service "$status"; then
        journalctl --quiet --no-pager --lines 15 --output cat --unit drone-edge.service >&2
        if [ -z "$old" ] || [[ $old -ef $new && $kept = "$CONFIG" ]]; then
            die "it is installed, but does not run: see \`sudo drone-edge doctor\`"
        fi
        if [ -n "$older" ]; then replace_link "$older" $OPT/previous; else rm -f $OPT/previous; fi
        switch_to "$old" "$kept"
        die "${new##*/} failed, so ${old##*/} is back"
    fi
    prune
    echo "installed: ${new##*/}"
    [ "$config" != $CONFIG ] || cmp -s "$new/config.toml" $CONFIG ||
        echo "kept $CONFIG; the bundle's differs, and is $OPT/current/config.toml"
}

# Deletes every release and environment except the current and the previous ones.
prune() {
    local used folder
    used=$(readlink -e $OPT/{current,previous}{,/venv}) || true
    for folder in "$OPT"/{releases,venvs}/*; do
        grep -qxF "$(readlink -e "$folder")" <<<"$used" || rm -r "$folder"
    done
}

rollback() {
    [ -d $OPT/previous ] || die "there is no earlier release to go back to"
    lock
    activate "$(readlink -e $OPT/previous)"
}

uninstall() {
    lock
    if [ -f $UNITS/drone-edge.service ]; then
        ! is_booted || systemctl stop drone-edge.service
        systemctl --quiet --root=/ disable drone-edge.service
    fi
    rm -rf $OPT $UNITS/drone-edge{,-first-boot}.service /usr/local/bin/drone-edge /usr/local/sbin/drone-edge-setup
    ! is_booted || systemctl daemon-reload
    echo "uninstalled"
}

purge() {
    uninstall
    rm -rf /etc/drone-edge $STATE $UNITS/drone-edge.service.d
    rm -rf /var/cache/drone-edge /etc/systemd/timesyncd.conf.d/drone-edge.conf # the playbook's
    ! getent passwd drone-edge >/dev/null || userdel drone-edge
    ! getent group drone-edge >/dev/null || groupdel drone-edge
}
