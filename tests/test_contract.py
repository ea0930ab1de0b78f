import json
from pathlib import Path

from drone_edge.contract import AlertEvent
from tests.support.alerts import BUILDER, alert


def test_an_alert_has_the_published_fields():
    event = json.loads(BUILDER.alert_event(alert(), "e1", 812).model_dump_json())
    assert isinstance(event["data"].pop("clock_synced"), bool)
    assert event == json.loads("""{
        "specversion": "1.0", "id": "e1-812-t-1", "source": "drone-edge/airport/north-3",
        "type": "drone-edge.alert.new",
        "time": "2027-01-02T10:15:03.120Z", "datacontenttype": "application/json",
        "data": {"schema": 1, "track_id": "t-1", "epoch": "e1", "sequence": 812, "camera": "cam0", "label": "drone",
                 "confidence": 0.9312, "box": [812.0, 203.5, 829.0, 212.0], "frame_size": [1920, 1080],
                 "azimuth_deg": null, "elevation_deg": null, "bearing_error_deg": null, "camera_position": null,
                 "zones": [], "model": "0123456789abcdef", "test": false, "late": false, "delay_s": null}}""")


def test_the_documented_schema_is_the_models():
    """After a change, write `AlertEvent.model_json_schema()` to that file."""
    assert (
        json.loads((Path(__file__).parents[1] / "docs/alert.schema.json").read_text()) == AlertEvent.model_json_schema()
    )
