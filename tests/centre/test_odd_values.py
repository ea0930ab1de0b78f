import json
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge.centre.airspace import Airspace
from drone_edge.centre.bridges import cot
from drone_edge.centre.console.exports import csv_chunks
from drone_edge.centre.console.history import History, Search
from drone_edge.centre.messages import Alert, MessageParser
from drone_edge.centre.session import Session
from tests.support.centre import event, sight

NOW = 1_800_000_000.0
NUMBERS = st.floats() | st.integers() | st.sampled_from([2**53, -(2**53), 0, 90, 1e-3])
TEXT = st.text(st.characters(), max_size=5)
ODD = st.one_of(
    st.dictionaries(
        st.sampled_from(["azimuth_deg", "elevation_deg", "bearing_error_deg", "delay_s", "sequence"]), NUMBERS
    ),
    st.dictionaries(st.sampled_from(["track_id", "epoch", "camera", "label"]), TEXT),
    st.builds(
        dict, camera_position=st.builds(dict, latitude_deg=st.just(90), longitude_deg=st.just(0), altitude_m=NUMBERS)
    ),
)


@settings(max_examples=150)
@given(ODD)
def test_no_value_in_an_alert_stops_what_handles_it(odd):
    airspace, history, session = Airspace(), History(None), Session(None)
    for number, (x, changes) in enumerate([(-150, {}), (150, odd)]):
        fields = {"sequence": number, "time_s": NOW, "camera": f"cam{number}"} | sight((x, 0, 0), (0, 260, 40))
        message = MessageParser().read(*event(**fields | changes), NOW)
        airspace.update(message)
        json.dumps(history.tracks(history.store([message], NOW)), allow_nan=False)
        if isinstance(message, Alert) and session.is_new(message):
            session.sequences.record_alert(message)
            assert session.sequences.stored(message.node, message.event.data.epoch, 9)
        assert str(message).isprintable()
    history.store_fixes(fixes := airspace.fixes(NOW))
    shown = [ElementTree.fromstring(each.to_xml(uid)) for uid, each in cot.events(airspace.tracks, fixes).items()]
    assert shown
    assert all(abs(float(each.find("point").get("lat"))) <= 90 for each in shown)
    assert b"cam0" in b"".join(csv_chunks(history, Search()))
    assert len(session.sequences.new_gaps(NOW + 60)) <= 1
