#!/bin/bash
# The console's life under systemd. test_console.py runs it in a container, in a folder that holds the site's files.
set -euo pipefail
trap 'journalctl --no-pager --unit drone-edge-console >journal; tail -n 40 played' EXIT
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
UNIT=drone-edge-console URL=https://127.0.0.1:8443
COMMAND=/opt/$UNIT/current/bin/drone-edge

play() { python3 -m ansible playbook -i inventory.json $UNIT/site/playbook.yml "$@" >played 2>&1; }
fails_with() { ! play "${@:2}" && grep -q "$1" played; }
pid() { systemctl show --value --property MainPID $UNIT; }
ask() { curl --silent --fail --cacert certs/ca.crt --cookie cookies --cookie-jar cookies "$URL/$1" "${@:2}"; }
log_in() { ask login --json "{\"name\": \"$1\", \"password\": \"long enough\"}"; }
passed() { echo "passed: $*"; }

mosquitto -c mosquitto.conf &
echo 'night:long enough' >plain
fails_with 'has a plain password' -e console_users=plain
passed plain passwords are refused

play
log_in night
[ "$(ask api/operator)" = '"night"' ]
[ "$(ps -o user:20= -p "$(pid)")" = $UNIT ]
[ "$(stat -c '%a %U' /var/lib/$UNIT /etc/$UNIT/https.key)" = "700 $UNIT"$'\n640 root' ]
passed install

before=$(pid)
play
grep -q 'changed=0 ' played
echo 'long enough' | $COMMAND add-user day --users users
play
log_in day
[ "$(pid)" = "$before" ]
passed neither a second run nor a new user restarts it

kill -KILL "$before"
[ "$(ask api/operator --retry 60 --retry-delay 1 --retry-all-errors)" = '"day"' ]
passed it comes back after a kill, with its logins

fails_with 'would get no alerts\|cannot subscribe' -e console_broker=mqtts://127.0.0.1:8884
passed a broker that is not there fails the run

echo json://127.0.0.1:8885/secret >notify.txt
echo '{"type": "Feature", "properties": {"name": "fence"},
    "geometry": {"type": "Polygon", "coordinates": [[[0, 0], [0.01, 0], [0, 0.01], [0, 0]]]}}' >site.geojson
play -e 'console_notify_file=notify.txt console_plan=site.geojson' --diff
[[ $(ps -ww -o args= -p "$(pid)") == *"--notify-file /etc/$UNIT/notify-file --plan /etc/$UNIT/plan "* ]]
[ "$(stat -c '%a %G' /etc/$UNIT/notify-file)" = "640 $UNIT" ]
[ "$(grep -c /secret played)" = 0 ]
passed the optional files

sed -i 's/ANSWER_S=60/ANSWER_S=10/' $UNIT/console.sh
(cd $UNIT && cut -c 67- SHA256SUMS | xargs sha256sum >../sums && mv ../sums SHA256SUMS)
tar -cf hurried.tar $UNIT
fails_with 'No such option' -e 'console_options=--unheard-of console_bundle=hurried.tar'
passed a console that does not start fails the run

play
[ ! -e /etc/$UNIT/notify-file ]
ask api/operator
passed the next run repairs it

systemd-analyze verify --recursive-errors=no /etc/systemd/system/$UNIT.service
systemd-analyze security $UNIT | tail -n 1
