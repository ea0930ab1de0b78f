"""The `bundle` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from drone_edge.cli import shared
from drone_edge.core.errors import InputError


def bundle(
    rootfs: Annotated[
        Path | None,
        Option(
            help="The boxes' root folder, such as Linux_for_Tegra/rootfs, which tells their JetPack and their system "
            "packages. [default: / on a Jetson]"
        ),
    ] = None,
    jetpack: Annotated[
        str,
        Option(metavar="RELEASE", help="Such as 6.2 or 7.2, or `none` for a machine like this one, on its CPU."),
    ] = "",
    config: Annotated[Path | None, Option(help="The site's config. [default: a commented one]")] = None,
    model: shared.ModelOption = None,
    no_debs: Annotated[
        bool, Option("--no-debs", help="Leave out the system packages, for boxes that have them or can fetch them.")
    ] = False,
    console: Annotated[
        str | None,
        Option(metavar="PYTHON", help="Bundle the console instead, for a server with this Python, such as 3.12."),
    ] = None,
    machine: Annotated[
        Literal["x86_64", "aarch64"] | None, Option(help="That server's processor. [default: x86_64]")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The archive. [default: drone-edge-bundle.tar, or drone-edge-console.tar]"),
    ] = None,
) -> None:
    """Make one archive that installs on a Jetson, into its image or on the console's server, with no network."""
    from drone_edge.fleet.bundle import make_console_bundle
    from drone_edge.fleet.jetpack import console_target
    from drone_edge.fleet.tools import sha256_of

    if console is None:
        if machine:
            raise InputError("--machine needs --console")
        output = output or Path("drone-edge-bundle.tar")
        _bundle_node(output, rootfs, jetpack, config, model, no_debs=no_debs)
    elif rootfs or jetpack or config or model:
        raise InputError("--console takes only --machine and --output; the inventory gives the console's settings")
    else:
        output = output or Path("drone-edge-console.tar")
        shared.check_output(output, Path())
        make_console_bundle(output, console_target(console, machine or "x86_64"))
    shared.show(f"{sha256_of(output)}  {output}")


def _bundle_node(
    output: Path, rootfs: Path | None, jetpack: str, config: Path | None, model: Path | None, *, no_debs: bool
) -> None:
    from drone_edge.fleet.bundle import make_bundle
    from drone_edge.fleet.jetpack import find_target

    for source in (config, model):
        shared.check_output(output, source or Path())
    root = rootfs or Path("/")
    target = find_target(root, jetpack)
    if not target.is_jetson and not jetpack:
        raise InputError(
            f"{root} holds no JetPack; give --rootfs Linux_for_Tegra/rootfs, after apply_binaries.sh, "
            "or a release, as in --jetpack 6.2 --no-debs"
        )
    if (rootfs or not no_debs) and find_target(root).jetpack != target.jetpack:
        raise InputError(
            f"the system packages for JetPack {jetpack} cannot be told from {root}; give --rootfs "
            "Linux_for_Tegra/rootfs of that release, or --no-debs if the boxes have them or can fetch them"
        )
    can_compile = target.is_jetson and Path("/usr/local/cuda/bin/nvcc").exists() and find_target() == target
    make_bundle(output, target, model=model, config=config, rootfs=None if no_debs else root, prebuild=can_compile)
