"""The `zones` command."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from drone_edge.cli import shared
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)


def zones(
    cameras: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Cameras. [default: all]")] = None,
    config: Annotated[Path | None, Option(envvar="DRONE_EDGE_CONFIG", help="The TOML file of `run`.")] = None,
    source: Annotated[
        str | None, Option("--from", metavar="SRC", help="Draw on this image, video or camera instead.")
    ] = None,
    state_dir: Annotated[Path | None, Option(help="That of `run`, which holds the console's changes.")] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the images go.")] = Path(),
) -> None:
    """Draw each camera's zones and masks on its image, with the changes that were made in the console."""
    from drone_edge.camera.source import Source
    from drone_edge.camera.still import capture_still
    from drone_edge.config.settings import load_settings
    from drone_edge.drawing.zones import draw_zones
    from drone_edge.files import make_folder, replacing
    from drone_edge.fleet import installed
    from drone_edge.service.stored_setup import read_setup

    config = config or (None if source else installed.default_config())
    settings = load_settings({"state_dir": state_dir}, config)
    if config and config.resolve() == installed.CONFIG_PATH and "state_dir" not in settings.model_fields_set:
        settings.state_dir = installed.STATE_DIR
    if not settings.named_cameras:
        settings.camera = [source or ""]
    chosen = {name: settings.camera_named(name) for name in cameras or settings.named_cameras}
    make_folder(output)
    has_failed = False
    for name, camera in chosen.items():
        try:
            if not (text := source or camera.source):
                raise InputError("it has no source; give a --config that names one, or an image with --from")
            setup = read_setup(settings, name)
            zoning = setup.values
            still = capture_still(Source.parse(text, settings.password_of_camera(name)))
            image = draw_zones(still, zoning)
        except InputError as error:
            log.error("error: %s: %s", name, error)
            has_failed = True
            continue
        path = output / f"{name}.zones.png"
        with replacing(path) as partial:
            image.save(partial)
        origins = "".join(f"; {key} set by {each.by} in the console" for key, each in setup.from_console.items())
        shared.show(f"{path}  zones {len(zoning.zones)}, masks {len(zoning.masks)}{origins}")
    if has_failed:
        raise Exit(InputError.exit_status)
