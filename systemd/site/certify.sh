#!/bin/bash
# Issues a site's certificates into FOLDER, making its authority first if there is none. It replaces nothing.
#
#   certify.sh FOLDER broker ADDRESS...   the broker's, for each host name or IP address by which it is reached
#   certify.sh FOLDER https ADDRESS...    the console's, for each host name or IP address that browsers use
#   certify.sh FOLDER NAME...             one for each node, and for `centre`
# shellcheck disable=SC2015
set -euo pipefail
umask 077
[ $# -ge 2 ] && [[ ${*:2} != @(broker|https) ]] || { sed -n '2,6s/^# \?//p' "$0" >&2 && exit 2; }
for name in "${@:2}"; do
    [[ $name =~ ^[A-Za-z0-9_.-]{1,64}$ || $2:$name =~ ^(broker|https):[0-9a-fA-F:]+$ ]] && [ "$name" != ca ] ||
        { echo "error: a name is 1 to 64 letters, digits, dots, hyphens or underscores, and not ca: $name" >&2 && exit 2; }
done
[[ $2 == @(broker|https) || ! " ${*:2} " =~ \ (broker|https)\  ]] ||
    { echo "error: give ${BASH_REMATCH[1]} first, then its addresses" >&2 && exit 2; }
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
    issue "$1" "$2" "keyUsage=critical,digitalSignature\nbasicConstraints=CA:FALSE\n$3" -CA ca.crt -CAkey ca.key
}

issue ca 7300 'keyUsage=critical,keyCertSign,cRLSign\nbasicConstraints=critical,CA:TRUE'
if [[ $1 == @(broker|https) ]]; then
    days=3650
    [ "$1" = broker ] || days=825 # the most that Apple's browsers accept
    [ ! -f "$1.crt" ] || echo "kept $1.crt; delete it first to change its addresses" >&2
    for address in "${@:2}"; do
        if [[ $address =~ ^[0-9.]+$|: ]]; then addresses+=("IP:$address"); else addresses+=("DNS:$address"); fi
    done
    issue_leaf "$1" $days "extendedKeyUsage=serverAuth\nsubjectAltName=$(IFS=, && echo "${addresses[*]}")"
else
    for name; do issue_leaf "$name" 3650 extendedKeyUsage=clientAuth; done
fi
