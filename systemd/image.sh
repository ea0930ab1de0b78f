# shellcheck shell=bash disable=SC2154,SC2086,SC2015
# Part of install.sh: installs a bundle into a root folder from which many boxes are flashed.

# Runs the installer inside the root. Its mounts and processes are private, so they end with it.
bake() {
    local root
    root=$(readlink -e "$1") && [ -f "$root/var/lib/dpkg/status" ] || die "$1 is not a root folder, such as Linux_for_Tegra/rootfs"
    [ ! "$root" -ef / ] || die "--root is for an image; leave it out to install on this machine"
    choose_platform "$root"
    open_bundle node
    [ "$jetpack" != none ] || [ ! -f "$root/../apply_binaries.sh" ] || die "run apply_binaries.sh first"
    chroot "$root" /bin/true || die "cannot run the programs in $1: install qemu-user-static and binfmt-support"
    # shellcheck disable=SC2016
    unshare --mount --pid --fork --kill-child bash -ec '
        mount -t proc proc "$1/proc"
        mount --rbind /dev "$1/dev"
        mount -t tmpfs -o mode=755 run "$1/run"
        mkdir "$1/run/bundle" && mount --bind -o ro "$2" "$1/run/bundle"
        chroot "$1" /usr/bin/env -i PATH=/usr/bin:/bin LANG=C.UTF-8 /run/bundle/install.sh --inside-image' bake "$root" "$here"
}

install_in_image() {
    local no_firmware=/opt/nvidia/l4t-packages/.nv-l4t-disable-boot-fw-update-in-preinstall
    [ "$here" = /run/bundle ] || die "give --root ROOTFS to bake an image"
    [ -z "$(find $STATE /etc/drone-edge/tls $OPT/releases/*/node.toml -type f 2>/dev/null)" ] ||
        die "this root has run as a node, and an image must hold no key, engine or alert: start from a fresh one"
    # Without this file, NVIDIA's packages look for a board to update as they install.
    if [ -n "$(l4t_in /)" ] && [ ! -e $no_firmware ]; then
        install -D /dev/null $no_firmware
        # shellcheck disable=SC2064
        trap "rm -rf $work $no_firmware" EXIT
    fi
    [ ! -f $CONFIG ] || mv $CONFIG $CONFIG.before
    install_bundle ''
    : >/etc/machine-id
    rm -f /var/lib/dbus/machine-id /var/lib/systemd/random-seed /etc/ssh/ssh_host_*
    touch /etc/drone-edge/unnamed
    echo "baked: each box takes its name and builds its engine when it first boots"
}
