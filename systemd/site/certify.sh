#!/bin/bash
# Issues a site's certificates into FOLDER, making its authority first if there is none. It replaces nothing.
#
#   certify.sh FOLDER broker ADDRESS...   the broker's, for each host name or IP address by which it is reached
#   certify.sh FOLDER NAME...             one for each node, and for `centre`
# shellcheck disable=SC2015
set -euo pipefail
umask 077
[ $# -ge 2 ] && [ "${*:2}" != broker ] || { sed -n '2,5s/^# \?//p' "$0" >&2 && exit 2; }
for name in "${@:2}"; do
    [[ $name =~ ^[A-Za-z0-9_.-]{1,64}$ || $2:$name =~ ^broker:[0-9a-fA-F:]+$ ]] && [ "$name" != ca ] ||
        { echo "error: a name is 1 to 64 letters, digits, dots, hyphens or underscores, and not ca: $name" >&2 && exit 2; }
done
[[ $2 == broker || " ${*:2} " != *" broker "* ]] || { echo "error: give broker first, then its addresses" >&2 && exit 2; }
mkdir -p "$1" && cd "$1" && shift

# Issues one certificate. Takes its name, the days that it is valid, its extensions and openssl's signing options.
issue() {
    local complaints
    [ ! -f "./$1.crt" ] || return 0
    complaints=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -days "$2" \
        -config <(printf '[req]\ndistinguished_name=name\nx509_extensions=own\n[name]\n[own]\n%b\n' "$3") \
        -keyout "./$1.key" -out "./$1.crt" "${@:4}" 2>&1) || { echo "error: $complaints" >&2 && exit 1; }
    echo "$PWD/$1.crt"
}

issue_leaf() {
    issue "$1" 3650 "keyUsage=critical,digitalSignature\nbasicConstraints=CA:FALSE\n$2" -CA ca.crt -CAkey ca.key
}

issue ca 7300 'keyUsage=critical,keyCertSign,cRLSign\nbasicConstraints=critical,CA:TRUE'
if [ "$1" = broker ]; then
    [ ! -f broker.crt ] || echo "kept broker.crt; delete it first to change its addresses" >&2
    for address in "${@:2}"; do
        if [[ $address =~ ^[0-9.]+$|: ]]; then addresses+=("IP:$address"); else addresses+=("DNS:$address"); fi
    done
    issue_leaf broker "extendedKeyUsage=serverAuth\nsubjectAltName=$(IFS=, && echo "${addresses[*]}")"
else
    for name; do issue_leaf "$name" extendedKeyUsage=clientAuth; done
fi
