"""The `test-alert` command."""

import logging
from dataclasses import replace

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings

log = logging.getLogger(__name__)


@takes_settings("site", "node", "camera", "camera_password_file", "state_dir", *BROKER)
def test_alert(
    given: GivenSettings,
    as_json: shared.JsonOption = False,
) -> None:
    """Send an alert marked as a test, with this node's name, certificate and pose, and say how far it gets."""
    from drone_edge.alerts.events import EventBuilder
    from drone_edge.delivery.test_alert import send_test_alerts
    from drone_edge.fleet.installed import as_service_user, default_config
    from drone_edge.model.file import load_model
    from drone_edge.service.stored_setup import read_setup
    from drone_edge.service.views import camera_views

    with as_service_user():
        settings = replace(given, config=given.config or default_config()).load()
        digests = {path: load_model(path).digest for path in settings.model_paths}
        builders = {"cam0": EventBuilder(settings.topic, digests.get(settings.model, ""))}  # if there is no camera
        for name, camera in settings.named_cameras.items():
            pose = read_setup(settings, name).values.pose
            digest = digests[settings.for_camera(camera).model]
            builders[name] = EventBuilder(settings.topic, digest, {name: pose} if pose else {})
        outcome = send_test_alerts(
            settings,
            builders,
            camera_views(settings),
            on_sent=lambda event: shared.show(event.model_dump_json() if as_json else event),
        )
    if as_json:
        log.info("%s", outcome)
    else:
        shared.show(outcome)
