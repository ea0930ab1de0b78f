#!/bin/bash
# Installs drone-edge as a service, from a bundle or from a checkout. Once installed, it is also `drone-edge-setup`.
#
#   install.sh                       install or upgrade, keeping the config and the state
#   install.sh --node FILE.json      the same, but the config is the bundle's, with these settings merged in
#   install.sh --root ROOTFS         bake the bundle into an image's root folder, such as Linux_for_Tegra/rootfs
#   install.sh --console             install the console from its own bundle, once the playbook has written its settings
#   install.sh rollback              go back to the release before this one
#   install.sh uninstall [--purge]   remove it; with --purge, also its config, keys, state and user
set -euo pipefail
shopt -s inherit_errexit
umask 022
export PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=systemd/platform.sh
source "$here/platform.sh"
# shellcheck source=systemd/releases.sh
source "$here/releases.sh"
# shellcheck source=systemd/image.sh
source "$here/image.sh"
# shellcheck source=systemd/console.sh
source "$here/console.sh"

usage() {
    sed -n '2,9s/^# \?//p' "$0"
}

# Verifies the bundle's checksums, and that it is for $1: `node` or `console`. Sets `files` and the `bundle_` variables.
open_bundle() {
    [ -f "$here/SHA256SUMS" ] || die "this needs a bundle: make one with \`drone-edge bundle\`, and run its install.sh"
    (cd "$here" && sha256sum --check --strict --quiet SHA256SUMS >&2) || die "the bundle is damaged: copy it again"
    # Only what is listed counts, as the bundle may have been unpacked over an older one.
    mapfile -t files < <(cut -c 67- "$here/SHA256SUMS")
    # shellcheck disable=SC1091
    source "$here/bundle.env"
    [ "${bundle_for:=node}" = "$1" ] || die "this bundle is for a $bundle_for, and not for a $1"
}

# shellcheck disable=SC2154
check_python() {
    local found
    found=$(/usr/bin/python3 -c 'import os, sys; print("Python %d.%d on" % sys.version_info[:2], os.uname().machine)')
    [ "$found" = "$bundle_python" ] || die "the bundle is for $bundle_python, and this is $found"
}

# shellcheck disable=SC2154
check_bundle_fits() {
    [ "$jetpack" = none ] || [ "$jetpack" = "$bundle_jetpack" ] ||
        die "this is JetPack $jetpack, and the bundle was made with --jetpack $bundle_jetpack"
    check_python
    [ "$jetpack" != none ] || echo "this is not a Jetson, so the model will run on the CPU"
}

install_packages() {
    local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600) core
    mapfile -t missing < <(missing_packages "${packages[@]}")
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing with apt: ${missing[*]}"
    if core=$(dpkg-query -W -f '${Version}' nvidia-l4t-core 2>/dev/null); then
        sed "s/@VERSION@/$core/" "$here/l4t.pref" >"$work/preferences"
        apt+=(-o "Dir::Etc::Preferences=$work/preferences")
    fi
    if [[ " ${files[*]} " == *" debs/Packages "* ]]; then
        mkdir -p "$work/lists/partial" && ln -s "$here/debs" "$work/debs"
        echo "deb [trusted=yes] file:$work/debs ./" >"$work/sources.list"
        apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
            -o APT::Sandbox::User=root)
    fi
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}"; } </dev/null >&2 ||
        die "cannot install ${missing[*]}; with no internet, make the bundle with --rootfs of this box's JetPack"
}

# Makes the Python environment, and sets `venv`.
# It holds exactly the bundle's wheels, and sees the system's GStreamer and TensorRT.
make_venv() {
    local file wheels=() sources=() pip
    # The folder is named by the checksums. pycuda's is that of its source, as no two builds of it are the same.
    venv=$OPT/venvs/$(grep -E '  (wheels|sources)/' "$here/SHA256SUMS" | grep -v '  wheels/pycuda-' | digest)
    [ ! -f "$venv/complete" ] || return 0
    for file in "${files[@]}"; do
        case $file in
        wheels/pip-*) pip=$here/$file/pip ;;&
        wheels/*) wheels+=("$here/$file") ;;
        sources/*) sources+=("$here/$file") ;;
        esac
    done
    echo "installing ${#wheels[@]} wheels"
    /usr/bin/python3 -m venv --clear --system-site-packages --without-pip "$venv"
    pip=(env PIP_CONFIG_FILE=/dev/null "$venv/bin/python" -I "$pip" --isolated install --quiet --no-cache-dir
        --disable-pip-version-check --no-index --no-deps --ignore-installed --no-build-isolation)
    "${pip[@]}" "${wheels[@]}"
    if [ "$jetpack" != none ] && [[ ${wheels[*]} != */wheels/pycuda-* ]]; then
        echo "building pycuda, which takes minutes"
        "${pip[@]}" "${sources[@]}"
    fi
    sync --file-system "$venv" && touch "$venv/complete"
}

# Makes the release's folder, and sets `release`.
# It holds all that an upgrade changes and a rollback restores, and is named by the checksum of that.
# shellcheck disable=SC2154
make_release() {
    local node=$1 staged=$OPT/staged
    rm -rf "$staged" && mkdir -p "$staged" "$OPT/releases"
    ln -s "$venv" "$staged/venv"
    install -m 755 -t "$staged" "$here"/*.sh
    install -m 644 -t "$staged" "$here"/*.service "$here/model.onnx"
    install -m 640 -g drone-edge -t "$staged" "$here/config.toml"
    if [ -n "$node" ]; then
        "$venv/bin/python" -I -m drone_edge.fleet.config "$here/config.toml" "$node" >"$work/node.toml"
        install -m 640 -g drone-edge -t "$staged" "$work/node.toml"
    fi
    release=$OPT/releases/$bundle_version-$(cd "$staged" && { echo "$venv" && sha256sum ./*.*; } | digest)
    sync --file-system "$staged"
    if [ -d "$release" ]; then rm -r "$staged"; else mv "$staged" "$release"; fi
}

install_bundle() {
    choose_platform /
    open_bundle node
    check_bundle_fits
    lock
    install_packages
    systemd-sysusers --inline 'u drone-edge - "drone-edge service" /var/lib/drone-edge' \
        'm drone-edge video' 'm drone-edge render'
    make_venv
    make_release "$1"
    activate "$release"
}

# A checkout makes a bundle for this box, so that there is only one way to install.
install_checkout() {
    choose_platform /
    files=()
    install_packages
    echo "fetching the Python packages"
    mkdir "$work/source" "$work/bundle"
    tar -C "$here/.." --exclude='./.*' --exclude=./build --exclude='./*.egg-info' -c . | tar -C "$work/source" -x
    /usr/bin/python3 -m venv --system-site-packages "$work/venv"
    "$work/venv/bin/pip" install --quiet --disable-pip-version-check --upgrade pip
    # Without the JetPack extra, which would compile pycuda twice, but with its limit on ONNX Runtime.
    "$work/venv/bin/pip" install --quiet --no-warn-conflicts "$work/source" \
        ${extra:+"$(grep -om 1 'onnxruntime<[0-9.]*' "$work/source/pyproject.toml")"}
    "$work/venv/bin/drone-edge" bundle --jetpack "$jetpack" --no-debs --output "$work/bundle.tar" >/dev/null
    tar -xf "$work/bundle.tar" -C "$work/bundle" --strip-components=1
    "$work/bundle/install.sh"
}

case "$#:${1:-}" in
1:-h | 1:--help) usage && exit ;;
0:)
    job=install_bundle
    [ -f "$here/bundle.env" ] || [ ! -f "$here/../pyproject.toml" ] || job=install_checkout
    ;;
2:--node) job=install_bundle ;;
2:--root) job=bake ;;
1:--inside-image) job=install_in_image ;;
1:--console) job=install_console ;;
1:rollback) job=rollback ;;
1:uninstall) job=uninstall ;;
2:uninstall) [ "$2" = --purge ] && job=purge ;;
esac
[ -n "${job:-}" ] || { usage >&2 && exit 2; }
[ "$(id -u)" = 0 ] || die "run this with sudo"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
$job "${2:-}"
