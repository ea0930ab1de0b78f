"""From the nodes' messages to incidents, on a simulated clock."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.incidents import fly_many
from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.centre.console import incident_manager
from drone_edge.centre.console.incident_export import write_export
from drone_edge.centre.console.quiet import QuietRequest, QuietTerms
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.videos import Video
from drone_edge.centre.incidents import IncidentEvent
from drone_edge.centre.messages import Snapshot
from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.snapshots import snapshot
from tests.support.centre import OfflineConsole, alert, box_of, event, plan, sight, square

WEST, EAST = (-150, 0, 0), (150, 0, 0)
JPEG = snapshot(ImageBuffer.from_array(np.full((1080, 1920, 3), 150, np.uint8)), (812, 203, 829, 212))


def line(start, velocity=(0, 0, 0)):
    return lambda time_s: np.add(start, np.multiply(velocity, time_s))


def by_both(path, track_id="t"):
    return {("a/west", track_id): (WEST, path), ("a/east", track_id): (EAST, path)}


SOUTHWARD = line((20, 400, 40), (0, -10, 0))


@pytest.fixture
def console():
    return OfflineConsole(remind_after_s=60)


@pytest.fixture
def site(tmp_path):
    """A console whose plan has a fence around a yard, and a road outside it."""
    features = (
        square("fence", (0, 100), 150),
        square("yard", (0, 150), 40),
        square("road", (0, 500), 120, severity="note"),
    )
    return OfflineConsole(areas=plan(tmp_path / "plan.geojson", *features))


def kinds(console):
    return [each.type.rpartition(".")[2] for each in console.events()]


def states(console):
    return [incident.verdict or incident.severity_name for incident in console.incidents()]


def test_simulated_flights_give_one_incident_for_each_drone():
    outcomes = fly_many(12, seed=0)
    flights = outcomes[1] + outcomes[2]
    assert sum(flight.is_right for flight in flights) >= 11
    assert not any(flight.has_ghost for flight in flights)
    assert np.median([error for flight in flights for error in flight.velocity_errors_m_s]) < 1.5


def test_one_drone_on_two_cameras_is_one_incident_with_one_notice_and_a_path(site):
    site.fly(1, by_both(SOUTHWARD))
    site.receive(Snapshot("a/west", "t", JPEG))
    assert [(incident.id, incident.fix) for incident in site.incidents()] == [(1, None)]  # they have yet to agree
    site.fly(8, by_both(lambda time_s: SOUTHWARD(time_s + 1)))
    site.act("judge", 1, "acknowledged")
    site.end()
    site.wait(25)

    (incident,) = site.incidents()
    assert incident.place == "340 m north of east, heading for the yard at 10 m/s"
    assert kinds(site) == ["opened", "moved", "judged", "closed"]  # a `moved` that waits is replaced by the next
    (notice,) = site.notices
    assert (notice.title, "m north of east" in notice.body, notice.jpeg[:2]) == (
        "Warning: drone at a",
        True,
        b"\xff\xd8",
    )
    record = IncidentRecord.read(site.history, 1, site.areas)
    assert (len(record.fixes) >= 8, record.fixes[0].time_s - incident.first_s < 1) == (True, True)
    assert [moment.text.split()[:2] for moment in record.ends()] == [
        *(["First", "seen"], ["First", "located"], ["Last", "located"], ["Last", "seen"])
    ]


def test_two_cameras_that_each_see_a_different_drone_make_no_ghost(console):
    """The bearings cross exactly at first, and never miss by more than their stated errors allow."""
    start = 20, 260, 40
    views = {("a/west", "t"): (WEST, line(start, (0, -8, 0))), ("a/east", "t"): (EAST, line(start, (0, 8, 0)))}
    console.fly(0.5, views)
    console.act("judge", 1, "acknowledged")
    console.fly(5, views)
    assert [(incident.verdict, incident.fix) for incident in console.incidents()] == [
        ("acknowledged", None),
        (None, None),
    ]


def test_two_level_drones_that_both_cameras_see_are_told_apart_by_their_paths(console):
    paths = line((20, 260, 40), (0, -8, 0)), line((-40, 260, 40), (0, 8, 0))
    views = by_both(paths[0], "0") | dict(reversed(by_both(paths[1], "1").items()))
    console.fly(8, dict(sorted(views.items(), key=lambda view: view[0] != ("a/east", "1"))))
    tracks = [{key.track_id for key in incident.fix.tracks} for incident in console.incidents()]
    assert sorted(map(sorted, tracks)) == [["0"], ["1"]]


@pytest.mark.parametrize(
    ("gap_s", "box", "count"), [(2, None, 1), (12, None, 1), (30, None, 2), (0, (1900, 1000, 1911, 1011), 2)]
)
def test_a_camera_without_a_pose_joins_a_short_loss_but_not_a_long_one_or_a_jump(console, gap_s, box, count):
    console.alert(track_id="1")
    console.wait(3)
    console.alert("end", track_id="1")
    console.wait(gap_s)
    console.alert(track_id="2", **{"box": box} if box else {})
    assert len(console.incidents()) == count


def test_a_new_drone_is_not_hidden_in_a_false_alarm(console):
    console.fly(3, {("a/west", "bird"): (WEST, SOUTHWARD)})
    console.act("judge", 1, "false_alarm")
    console.end()
    console.fly(1, {("a/east", "drone"): (EAST, SOUTHWARD)})
    assert states(console) == ["false_alarm", "alarm"]


@pytest.mark.parametrize("verdict", ["false_alarm", "acknowledged"])
@pytest.mark.parametrize("velocity", [(0, 0, 0), (8, 0, 0)])
def test_a_lamp_with_a_verdict_hides_no_drone_whose_bearing_crosses_its_own(console, verdict, velocity):
    lamp = {("a/west", "lamp"): (WEST, line((20, 260, 40)))}
    console.fly(2, lamp)
    console.act("judge", 1, verdict)
    console.fly(10, lamp | {("a/east", "drone"): (EAST, line((20, 260, 40), velocity))})
    assert [(each.verdict, each.fix) for each in console.incidents()] == [(verdict, None), (None, None)]


def test_a_drone_that_stops_to_hover_keeps_its_fix_through_a_short_loss(console):
    console.fly(5, by_both(SOUTHWARD))
    hovering = line(SOUTHWARD(5))
    console.fly(3, by_both(hovering))
    console.end(box=box_of(sight(WEST, SOUTHWARD(5))), only="a/west")
    console.fly(5, {("a/west", "again"): (WEST, hovering), ("a/east", "t"): (EAST, hovering)})
    assert [console.now_s - incident.fix.time_s < 2 for incident in console.incidents()] == [True]


def test_two_cameras_of_a_node_may_use_one_track_id(console):
    console.receive(*(event(n, time_s=console.now_s, track_id="1", camera=f"cam{n}") for n in (1, 2)))
    assert states(console) == ["alarm", "alarm"]


def test_incidents_that_prove_to_be_one_drone_are_merged_with_their_logs(console):
    console.alert(track_id="1")
    console.wait(2)
    console.alert(track_id="2")  # the node has yet to end the first track
    console.act("judge", 2, "acknowledged")
    console.act("hold", 2, True)
    console.wait(1)
    console.alert("end", track_id="1")
    (incident,) = console.incidents()
    assert (incident.id, incident.verdict, incident.is_held) == (1, "acknowledged", True)
    assert [entry.action for entry in IncidentRecord.read(console.history, 2, []).log] == [
        "acknowledged",
        "held",
        "regrouped",
    ]
    assert [each.data.merged_into for each in console.events() if each.type.endswith("closed")] == [1]
    with pytest.raises(InputError, match="joined to another"):
        console.act("judge", 2, "false_alarm")


@pytest.mark.parametrize(
    ("zones", "acknowledged", "state"),
    [
        (("road", "fence"), None, "alarm"),
        (("road", "fence"), 1, "alarm"),
        (("road", "fence"), 2, "acknowledged"),
        (("fence", "road"), 2, "alarm"),
    ],
)
def test_a_merge_keeps_the_higher_severity_and_only_a_verdict_on_that(site, zones, acknowledged, state):
    site.alert(node="a/west", track_id="1", zones=zones[:1])
    site.wait(2)
    for kind, zone in ("new", "road"), ("update", zones[1]), ("update", "road"), ("update", "road"):
        site.alert(kind, node="a/west", track_id="2", zones=[zone])
    site.restart()  # only the incident now remembers the second alert's zone
    if acknowledged:
        site.act("judge", acknowledged, "acknowledged")
    site.wait(1)
    site.alert("end", node="a/west", track_id="1", zones=["road"])
    site.wait(1)
    assert states(site) == [state]


def test_a_restart_keeps_one_drone_together_and_two_apart(console):
    other = line((-200, 300, 120), (5, 0, 0))
    console.fly(6, by_both(SOUTHWARD) | by_both(other, "u"))
    console.restart()
    console.fly(6, by_both(lambda t: SOUTHWARD(t + 6)) | by_both(lambda t: other(t + 6), "u"))
    assert [console.now_s - incident.fix.time_s < 2 for incident in console.incidents()] == [True, True]
    assert (kinds(console).count("opened"), len(console.notices)) == (2, 2)


def test_a_backlog_of_two_nodes_is_one_late_incident(console):
    then_s = console.now_s - 3600
    for node, camera in ("a/west", WEST), ("a/east", EAST):
        for number, (kind, time_s) in enumerate([("new", 0), ("update", 2), ("end", 9)]):
            seen = sight(camera, SOUTHWARD(min(time_s, 6)))
            console.receive(event(number, kind, node, then_s + time_s, track_id="t", **seen))
        console.wait(5)
    assert [(incident.is_late, incident.is_waiting) for incident in console.incidents()] == [(True, True)]
    assert [notice.time_s for notice in console.notices] == [then_s + 9]


def test_every_verdict_is_kept(console):
    console.alert()
    for operator, verdict in ("ann", "acknowledged"), ("bo", "false_alarm"), ("ann", None):
        console.act("judge", 1, verdict, operator=operator)
    lines = "Acknowledged by ann", "Called a false alarm by bo", "Verdict taken back by ann"
    assert (tuple(map(str, console.history.incidents.log(1))), states(console)) == (lines, ["alarm"])


@pytest.mark.parametrize(
    ("verdict", "expected"), [(None, ["incident", "unanswered"]), ("acknowledged", ["incident"]), ("false_alarm", [])]
)
def test_people_are_told_once_and_again_if_nobody_answers(console, verdict, expected):
    console.alert()
    if verdict:
        console.act("judge", 1, verdict)
    console.wait(200)
    assert [notice.kind for notice in console.notices] == expected


def test_people_are_told_of_a_flight_that_waited_for_the_disk(console):
    then_s = console.now_s - 60
    console.receive(
        *(alert(n, kind, time_s=then_s, received_s=then_s, track_id="t") for n, kind in enumerate(("new", "end")))
    )
    console.wait(10)
    assert [notice.kind for notice in console.notices] == ["incident"]


def test_in_a_flood_the_sites_take_turns_and_each_gets_its_fix(console, monkeypatch):
    monkeypatch.setattr(incident_manager, "TRACKS_PER_BATCH", 2)
    cameras = {"west": WEST, "east": EAST}
    console.receive(
        *(
            event(node=f"{site}/{name}", time_s=console.now_s, **sight(camera, (20, 400, 40)))
            for site in "abc"
            for name, camera in cameras.items()
        )
    )
    for located in 1, 2, 3:
        assert [bool(incident.fix) for incident in console.incidents()] == [number < located for number in range(3)]
        console.receive()


def test_severity_follows_the_place_and_a_rise_needs_a_new_verdict(site):
    inward = line((0, 560, 40), (0, -20, 0))
    site.fly(1, by_both(inward))
    assert states(site) == ["alarm"]  # its place is not known yet
    site.fly(4, by_both(lambda time_s: inward(time_s + 1)))
    assert (states(site), site.history.incidents.count_waiting(), site.notices) == (["note"], 0, [])
    site.fly(6, by_both(lambda time_s: inward(time_s + 5)))
    assert states(site) == ["warning"]
    site.act("judge", 1, "acknowledged")
    site.fly(6, by_both(lambda time_s: inward(time_s + 11)))
    assert states(site) == ["alarm"]
    assert [notice.title for notice in site.notices] == ["Warning: drone at a", "Alarm: drone at a"]


def test_a_drone_that_can_no_longer_be_located_is_an_alarm_again(site):
    site.fly(6, by_both(line((-30, 500, 40), (5, 0, 0))))
    assert states(site) == ["note"]
    site.fly(15, {("a/west", "t"): (WEST, line((0, 500, 40)))})
    assert states(site) == ["alarm"]


def test_what_was_done_about_an_unplaced_alarm_does_not_answer_a_later_real_one(site):
    inward = line((0, 370, 40), (0, -8, 0))
    site.fly(6, {("a/west", "t"): (WEST, inward)})
    site.act("judge", 1, "acknowledged")
    site.fly(5, by_both(lambda time_s: inward(time_s + 6)))
    assert [(each.verdict, each.severity_name) for each in site.incidents()] == [("acknowledged", "warning")]
    site.fly(8, by_both(lambda time_s: inward(time_s + 11)))
    assert (states(site), len({notice.key for notice in site.notices})) == (["alarm"], 2)


@pytest.mark.parametrize("is_begun_live", [True, False])
def test_a_backlog_is_judged_by_every_zone_that_it_passed(site, is_begun_live):
    steps = enumerate([("new", "road"), ("update", "fence"), ("end", "road")])
    first, *rest = (event(n, kind, "a/west", site.now_s + n, track_id="t", zones=[zone]) for n, (kind, zone) in steps)
    site.receive(*[first] * is_begun_live)
    site.wait(120)
    site.receive(*[first] * (not is_begun_live), *rest)
    site.wait(6)
    assert (states(site), len(site.notices), site.events()[-1].data.is_waiting) == (["alarm"], 1, True)


def quiet(console, seconds=600, **scope):
    console.act("start_quiet", QuietRequest(site="a", until_s=console.now_s + seconds, reason="survey", **scope))


def test_an_authorised_flight_is_recorded_in_silence_and_the_next_one_alarms(console):
    quiet(console, 12)
    console.fly(6, by_both(SOUTHWARD))
    console.end()
    console.wait(4)
    assert (states(console), console.notices, console.incidents()[0].fix is None) == (["authorised"], [], False)
    assert str(console.history.incidents.log(1)[0]) == "Authorised by night: all of a: survey"
    console.fly(6, by_both(lambda time_s: SOUTHWARD(time_s + 13), "next"))
    assert (states(console), len(console.notices)) == (["authorised", "alarm"], 1)


@pytest.mark.parametrize("scope", [{"seconds": 3}, {"node": "a/west"}, {"node": "a/west", "camera": "cam0"}])
def test_a_flight_that_outlasts_or_leaves_its_quiet_period_alarms(console, scope):
    quiet(console, **scope)
    console.fly(2, {("a/west", "t"): (WEST, SOUTHWARD)})
    assert states(console) == ["authorised"]
    console.fly(3, by_both(lambda time_s: SOUTHWARD(time_s + 2)))
    assert states(console) == ["alarm"]


def test_a_quiet_period_covers_no_other_site_no_test_and_no_earlier_incident(console):
    console.alert(node="a/early")
    quiet(console)
    console.alert(node="b/pole")
    console.alert(node="a/pole", test=True)
    console.wait(2)
    assert states(console) == ["alarm"] * 3


@pytest.mark.parametrize(
    ("views", "seconds", "state"),
    [
        pytest.param(by_both(line((0, 130, 30), (0, 2, 0))), 15, "authorised", id="inside"),
        pytest.param(by_both(line((0, 130, 30), (0, 6, 0))), 15, "alarm", id="it leaves"),
        pytest.param({("a/west", "t"): (WEST, line((150, 300, 30)))}, 15, "alarm", id="behind it, never located"),
        pytest.param({("a/west", "t"): (WEST, line((0, 150, 30)))}, 2, "alarm", id="gone before it is located"),
        pytest.param({("a/west", "t"): (WEST, line((-200, 150, 30)))}, 0.25, "alarm", id="elsewhere"),
    ],
)
def test_a_quiet_area_covers_only_a_drone_that_is_shown_to_be_in_it(site, views, seconds, state):
    quiet(site, area="yard")
    site.fly(seconds, views)
    site.end()
    assert states(site) == [state]


@pytest.mark.parametrize(("began_s", "nodes"), [(-100, ["a/west"]), (5, ["a/east", "a/west"])])
def test_a_backlog_is_authorised_only_if_all_of_it_was_covered(console, began_s, nodes):
    quiet(console, node="a/west")
    start_s, cameras = console.now_s, {"a/west": WEST, "a/east": EAST}
    console.wait(120)
    console.receive(
        *(
            event(number, kind, node, start_s + time_s, track_id="t", **sight(cameras[node], (0, 260, 40)))
            for end_s, node in zip((10, 20), nodes, strict=False)
            for number, kind, time_s in ((1, "new", began_s), (2, "end", end_s))
        )
    )
    assert states(console) == ["alarm"]


def test_a_quiet_spot_covers_only_what_stays_there(console):
    console.alert(track_id="lamp")
    console.act("quiet_spot", 1, QuietTerms(until_s=console.now_s + 3600, reason="a lamp"))
    console.alert("end", track_id="lamp")
    console.wait(70)
    console.alert(track_id="again")
    console.alert(track_id="elsewhere", box=(100, 100, 110, 110))
    assert states(console) == ["false_alarm", "authorised", "alarm"]
    console.wait(2)
    console.alert("update", track_id="again", box=(900, 203, 917, 212))
    assert states(console)[1] == "alarm"


@pytest.mark.parametrize(
    ("scope", "cause"), [({"seconds": -1}, "future"), ({"seconds": 4e6}, "31 days"), ({"area": "moat"}, "no area")]
)
def test_a_quiet_period_must_expire_and_name_a_real_place(site, scope, cause):
    with pytest.raises(InputError, match=cause):
        quiet(site, **scope)


def test_an_export_stands_alone_and_keeps_text_as_text(site, tmp_path):
    markup = "=<script>&"
    site.fly(7, by_both(SOUTHWARD), zones=[markup], label=markup)
    site.receive(Snapshot("a/west", "t", JPEG))
    site.end(zones=["apron"])
    site.act("judge", 1, "false_alarm", operator=markup)
    write_export(site.history, IncidentRecord.read(site.history, 1, site.areas), [], [], file := io.BytesIO())
    zipfile.ZipFile(file).extractall(folder := tmp_path / "export")

    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    sums = {line[66:]: line[:64] for line in files.pop("SHA256SUMS").decode().splitlines()}
    assert sums == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    report = files["report.html"].decode()
    assert ("<script>" in report, "Entered the zone apron" in report, "0123456789abcdef" in report) == (
        False,
        True,
        True,
    )
    assert f",'{markup}," in files["log.csv"].decode()
    path = ElementTree.fromstring(files["path.kml"]).find(".//{*}LineString/{*}coordinates").text.split()
    assert float(path[-1].split(",")[1]) == pytest.approx(site.incidents()[0].fix.latitude_deg, abs=2e-4)
    assert [clip.truth for clip in read_labelled_set(folder / "training")] == [{0: ()}]


def test_a_video_without_a_time_is_exported(console, tmp_path):
    console.alert()
    (path := tmp_path / "1.mp4").write_bytes(b"video")
    videos = [Video(1, "a/west", "cam0", "stored", start_s=start_s, path=path) for start_s in (None, console.now_s)]
    write_export(console.history, IncidentRecord.read(console.history, 1, []), videos, [], file := io.BytesIO())
    report = zipfile.ZipFile(file).read("report.html").decode()
    assert ("whose time is not known" in report, "from 2027-01-15T08:00:00.000Z by" in report) == (True, True)


def test_the_documented_schema_is_the_models():
    """After a change, write `IncidentEvent.model_json_schema()` to that file."""
    documented = Path(__file__).parents[2] / "docs/incident.schema.json"
    assert json.loads(documented.read_text()) == IncidentEvent.model_json_schema()
