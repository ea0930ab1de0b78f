#!/bin/bash
# A node's life under real systemd, on a real V4L2 camera. test_guest.py runs it in the guest, among the bundles.
set -Eeuo pipefail
[ -d /sys/bus/platform/drivers/vivid ] && [ "${OUT:-}" = /out ] || exit 2 # never on a real machine
trap 'journalctl --no-pager -o short-monotonic -u "drone-edge*" >$OUT/journal' EXIT
trap 'echo "failed at line $LINENO: $(property StatusText)"' ERR

property() { systemctl show --value -p "$1" drone-edge; }
passed() { echo "passed: $1 (at $SECONDS s; $(property StatusText))"; }
await() {
    for _ in {1..100}; do
        ! "$@" || return 0
        sleep 3
    done
    return 1
}
says() { [[ $(property StatusText) =~ $1 ]]; }
is_process() { [ "$(property MainPID)" = "$1" ]; }
# The process is checked first, or the state that is read could still be the old one's.
is_new_process() { ! is_process "$1" && [ "$(property ActiveState)" = active ] && says "$seeing"; }
fails() { ! "$@"; }
seeing='^(ok|degraded)'
# Fewer frames, since the processor is emulated. After a replug the camera may have another number.
set_camera() { v4l2-ctl -d /dev/v4l/by-path/platform-vivid.0-video-index0 -c percentage_of_dropped_buffers=80,horizontal_movement=4; }

# shellcheck disable=SC1091
source lend.sh
set_camera
/usr/sbin/mosquitto -d -c mosquitto.conf
await mosquitto_sub -E -t x -h 127.0.0.1 -p 8883 --cafile certs/ca.crt --cert certs/centre.crt --key certs/centre.key
mosquitto_sub -t 'drone-edge/+/+/alerts' -h 127.0.0.1 -p 8883 --cafile certs/ca.crt --cert certs/centre.crt \
    --key certs/centre.key >"$OUT/alerts" 2>/dev/null &
install -D -m 644 -t /etc/drone-edge/tls certs/{ca.crt,north-3.*}
touch /etc/drone-edge/unnamed

first/install.sh --node node.json
await says "$seeing"
pid=$(property MainPID)
[[ $(stat -c %U "/proc/$pid") == drone-edge && $(hostname) == orin-* ]]
passed "install and start"

await grep -q alert.new "$OUT/alerts"
passed "alert"

systemd-analyze verify --recursive-errors=no /etc/systemd/system/drone-edge*.service >"$OUT/verify" 2>&1
systemd-analyze security --threshold=40 drone-edge | tail -n 1
drone-edge doctor --json --support /root/support.zip >"$OUT/doctor" || true
cp /root/support.zip "$OUT"
passed "hardening"

kill -STOP "$pid"
await is_new_process "$pid"
pid=$(property MainPID)
passed "watchdog"

remodelled/install.sh --node node.json
digest=$(sha256sum remodelled/model.onnx | cut -c -16)
says "model $digest"
is_process "$pid"
passed "model swap"

fails bad-model/install.sh --node node.json
says "model $digest"
is_process "$pid"
cmp remodelled/model.onnx /opt/drone-edge/current/model.onnx
passed "old model kept"

release=$(readlink /opt/drone-edge/current)
upgraded/install.sh --node node.json
ls -d /opt/drone-edge/current/venv/lib/*/site-packages/added-*
await is_new_process "$pid"
pid=$(property MainPID)
drone-edge-setup rollback
[ "$(readlink /opt/drone-edge/current)" = "$release" ]
await is_new_process "$pid"
passed "upgrade and rollback"

fails bad-release/install.sh --node node.json
[ "$(readlink /opt/drone-edge/current)" = "$release" ]
await says "$seeing"
passed "failed upgrade undone"

pid=$(property MainPID)
echo vivid.0 >/sys/bus/platform/drivers/vivid/unbind
await says ^blind
sleep 70 # longer than the watchdog waits
echo vivid.0 >/sys/bus/platform/drivers/vivid/bind
await set_camera
await says "$seeing"
is_process "$pid"
passed "replug"

drone-edge-setup uninstall
fails pgrep -u drone-edge
passed "uninstall"
