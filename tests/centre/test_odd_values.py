import io
import json
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge.centre.bridges import cot
from drone_edge.centre.console import views
from drone_edge.centre.console.incident_export import write_export
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.search import Search
from drone_edge.centre.console.tables import found_alerts_csv
from drone_edge.centre.messages import Alert, MessageParser
from drone_edge.centre.session import Session
from tests.support.centre import OfflineConsole, event, sight

NOW = 1_800_000_000.0
NUMBERS = st.floats() | st.integers() | st.sampled_from([2**53, -(2**53), 0, 90, 1e-3])
TEXT = st.text(st.characters(), max_size=5)
ODD = st.one_of(
    st.dictionaries(
        st.sampled_from(["azimuth_deg", "elevation_deg", "bearing_error_deg", "delay_s", "sequence"]), NUMBERS
    ),
    st.dictionaries(st.sampled_from(["track_id", "epoch", "camera", "label"]), TEXT),
    st.builds(dict, box=st.tuples(NUMBERS, NUMBERS, NUMBERS, NUMBERS), camera=st.just("cam0")),
    st.builds(dict, frame_size=st.tuples(st.integers(-2, 2), st.integers())),
    st.builds(
        dict, camera_position=st.builds(dict, latitude_deg=st.just(90), longitude_deg=st.just(0), altitude_m=NUMBERS)
    ),
)


@settings(max_examples=150)
@given(ODD)
def test_no_value_in_an_alert_stops_what_handles_it(odd):
    console, session = OfflineConsole(now_s=NOW), Session(None)
    airspace, history = console.manager.airspace, console.history
    for number, (x, changes) in enumerate([(-150, {}), (150, odd)]):
        fields = {"sequence": number, "time_s": NOW, "camera": f"cam{number}"} | sight((x, 0, 0), (0, 260, 40))
        message = MessageParser().read(*event(**fields | changes), NOW)
        console.receive(message)
        if isinstance(message, Alert) and session.is_new(message):
            session.sequences.record_alert(message)
            assert session.sequences.stored(message.node, message.event.data.epoch, 9)
        assert str(message).isprintable()
    console.wait(6)
    for incident in console.incidents():
        record = IncidentRecord.read(history, incident.id, [])
        json.dumps(views.record_json(history.incidents, record, []), allow_nan=False)
        write_export(history, record, [], [], io.BytesIO())
    fixes = airspace.fixes(NOW)
    json.dumps(views.airspace_json(airspace.tracks, fixes, {}), allow_nan=False)
    shown = [ElementTree.fromstring(each.to_xml(uid)) for uid, each in cot.events(airspace.tracks, fixes).items()]
    assert shown
    assert all(abs(float(each.find("point").get("lat"))) <= 90 for each in shown)
    assert b"cam0" in b"".join(found_alerts_csv(history, Search()))
    assert len(session.sequences.new_gaps(NOW + 60)) <= 1
