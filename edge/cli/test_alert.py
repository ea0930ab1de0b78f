"""The `test-alert` command."""

from dataclasses import replace

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings


@takes_settings("site", "node", *BROKER)
def test_alert(
    given: GivenSettings,
    as_json: shared.JsonOption = False,
) -> None:
    """Send an alert marked as a test, with this node's name, certificate and pose."""
    from drone_edge.alerts.events import EventBuilder
    from drone_edge.delivery.probe import send_test_alert
    from drone_edge.fleet.installed import as_service_user, default_config
    from drone_edge.model.file import load_model

    with as_service_user():
        settings = replace(given, config=given.config or default_config()).load()
        builder = EventBuilder(settings.topic, load_model(settings.model).digest, settings.poses)
        broker = settings.secured_broker()
        for camera in settings.named_cameras or ["cam0"]:
            for event in send_test_alert(broker, builder, camera, require_subscriber=settings.require_subscriber):
                shared.show(event.model_dump_json() if as_json else event)
