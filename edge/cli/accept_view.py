"""The `accept-view` command."""

import time
from dataclasses import replace
from typing import Annotated

from typer import Argument

from drone_edge.cli import shared
from drone_edge.cli.settings import GivenSettings, takes_settings
from drone_edge.core.errors import DroneEdgeError, InputError

_ANSWER_S = 10.0


@takes_settings("state_dir")
def accept_view(
    given: GivenSettings, camera: Annotated[str, Argument(metavar="NAME", help="The camera, such as cam0.")]
) -> None:
    """Take what a camera sees now as its usual view, after it has been moved on purpose."""
    from drone_edge.camera.sight.store import ViewFile
    from drone_edge.delivery.state_folder import is_in_use
    from drone_edge.fleet.installed import as_service_user, default_config

    with as_service_user():
        state_dir = replace(given, config=given.config or default_config()).load().state_dir
        file = ViewFile(state_dir, camera)
        known = sorted(path.stem for path in ViewFile(state_dir, "any").path.parent.glob("[!.]*.npz"))
        if camera not in known:
            raise InputError(f"{state_dir} has no view of a camera {camera}; it has {', '.join(known) or 'none'}")
        if not is_in_use(state_dir):
            file.path.unlink()
        else:
            file.acceptance.touch()
            deadline = time.monotonic() + _ANSWER_S
            while file.acceptance.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            if file.acceptance.exists():
                file.acceptance.unlink(missing_ok=True)
                raise DroneEdgeError(f"the service has not accepted the view of {camera}; see its log")
    shared.show(f"{camera} learns its view again. If it points elsewhere now, correct its pose, zones and masks.")
