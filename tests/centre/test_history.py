import csv
import io
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.centre.console import pictures, retention
from drone_edge.centre.console.negatives import write_negatives
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.search import Search
from drone_edge.centre.console.tables import found_alerts_csv
from drone_edge.centre.messages import Snapshot
from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.snapshots import snapshot
from tests.support.centre import NODE, OfflineConsole, alert, sight

NOW = 1_800_000_000.0
FORMAT_1 = """
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, track_id TEXT NOT NULL, words TEXT NOT NULL,
    first_s REAL NOT NULL, last_s REAL NOT NULL, received_s REAL NOT NULL, confidence REAL NOT NULL,
    is_ended INTEGER NOT NULL, is_late INTEGER NOT NULL,
    fix TEXT, verdict TEXT, judged_by TEXT, judged_s REAL, UNIQUE (node, track_id)
);
CREATE INDEX searched ON tracks (first_s, id, verdict, words);
CREATE INDEX waiting ON tracks (id) WHERE verdict IS NULL;
CREATE INDEX by_age ON tracks (received_s);
CREATE TABLE alerts (
    track INTEGER NOT NULL, id TEXT NOT NULL, captured_s REAL NOT NULL, received_s REAL NOT NULL,
    payload BLOB NOT NULL, UNIQUE (track, id)
);
CREATE TRIGGER pruned AFTER DELETE ON tracks BEGIN DELETE FROM alerts WHERE track = old.id; END;
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL, track_id TEXT NOT NULL, received_s REAL NOT NULL,
    jpeg BLOB NOT NULL, UNIQUE (node, track_id)
);
CREATE INDEX snapshots_by_age ON snapshots (received_s);
CREATE TABLE nodes (name TEXT PRIMARY KEY);
INSERT INTO nodes VALUES ('airport/north-3');
INSERT INTO snapshots VALUES (1, 'airport/north-3', 't-1', 1800000000, x'ffd8ff');
INSERT INTO tracks VALUES (1, 'airport/north-3', 't-1', 'airport/north-3/cam0 drone t-1', 1800000000, 1800000000,
    1800000000, 0.93, 0, 0, '{"tracks": [["airport/north-3", "cam0", "t-1"]], "time_s": 1800000000,
    "latitude_deg": 51.5, "longitude_deg": -0.4, "altitude_m": 65, "height_m": 40, "major_m": 21, "minor_m": 12,
    "major_azimuth_deg": 3, "vertical_m": 10}', 'acknowledged', 'night', 1800000009);
INSERT INTO alerts VALUES (1, 'e-1', 1800000000, 1800000000, CAST('{"id": "e-1", "time": "2027-01-15T08:00:00Z",
    "source": "drone-edge/airport/north-3", "type": "drone-edge.alert.new", "data": {"schema": 1, "track_id": "t-1",
    "epoch": "e", "sequence": 1, "camera": "cam0", "label": "drone", "confidence": 0.93, "box": [1, 2, 3, 4],
    "frame_size": [1920, 1080], "model": "m", "clock_synced": true}}' AS BLOB));
PRAGMA user_version = 1;
"""


@pytest.fixture
def console():
    return OfflineConsole(now_s=NOW)


def at(seconds, *arguments, **fields):
    return alert(*arguments, time_s=NOW + seconds, received_s=NOW + seconds, **fields)


def table(console, **search):
    text = b"".join(found_alerts_csv(console.history, Search(**search))).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def prune(console, now_s, keep_days=90):
    with console.history.transaction():
        return retention.Retention(console.history, keep_days).prune(now_s)


def counts(console, *tables):
    return [console.history.db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables]


def test_format_1_opens_with_each_track_as_an_incident(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "history.sqlite")) as db:
        db.executescript(FORMAT_1)
    console = OfflineConsole(path, now_s=NOW + 5)
    console.receive(at(5, 2, "end", track_id="t-1"), at(5, 3, node="airport/other"))
    history = console.history
    assert (history.nodes(), history.snapshot(1)[0]) == ([NODE], b"\xff\xd8\xff")
    assert [(each.id, each.verdict) for each in console.incidents()] == [(1, "acknowledged"), (2, None)]
    rows = table(console, node=NODE)
    assert [(row["time"], row["kind"], row["judged_by"], row["last_fix_latitude_deg"]) for row in rows] == [
        ("2027-01-15T08:00:00.000Z", "new", "night", "51.5"),
        ("2027-01-15T08:00:05.000Z", "end", "night", "51.5"),
    ]
    record = IncidentRecord.read(history, 1, [])
    assert ([str(entry) for entry in record.log], record.tracks[0]["camera"]) == (["Acknowledged by night"], "cam0")
    assert [fix.latitude_deg for fix in record.fixes] == [51.5]


@given(st.permutations(range(5)))
def test_a_track_is_the_same_in_any_order_of_arrival(order):
    new = at(0, 1, track_id="t")
    parts = new, new, at(2, 2, "update", track_id="t", zones=["Apron"]), at(4, 3, "end", track_id="t", confidence=0.2)
    console = OfflineConsole(now_s=NOW + 4)
    for number in order:
        console.receive((*parts, Snapshot(NODE, "t", b"jpeg"))[number])
    (incident,) = console.incidents(text="apron")
    assert (incident.first_s, incident.last_s, incident.confidence, incident.is_ended) == (NOW, NOW + 4, 0.93, 1)
    assert console.history.incidents.picture(incident.id)
    assert [row["sequence"] for row in table(console)] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ({}, [4, 3, 2, 1]),
        ({"text": " SÜD  drone "}, [2]),
        ({"text": "test"}, [3]),
        ({"text": "t-2"}, [2]),
        ({"text": "%"}, []),
        ({"text": "' OR 1 --"}, []),
        ({"text": NODE}, [4, 3, 1]),
        ({"node": NODE}, [3, 1]),
        ({"verdict": "waiting"}, [4, 3, 2]),
        ({"verdict": "false_alarm"}, [1]),
        ({"since_s": NOW + 2, "until_s": NOW + 3}, [2]),
    ],
)
def test_search(console, search, expected):
    for each in at(1, 1), at(2, 2, node="hafen/süd"), at(3, 3, test=True), at(4, 4, node=f"{NODE}0"):
        console.receive(each)
    console.act("judge", 1, "false_alarm")
    assert [int(row["sequence"]) for row in table(console, **search)] == expected


def test_zones_with_spaces_in_their_names_stay_apart_in_the_table(console):
    console.receive(at(0, 1, zones=["runway", "car park"]))
    assert [row["zones"] for row in table(console)] == ["runway, car park"]


def test_pages_miss_nothing_among_equal_times(console):
    console.receive(*(at(0, number) for number in range(1200)))
    assert sorted(int(row["sequence"]) for row in table(console)) == list(range(1200))
    assert len(console.incidents()) == 1200


def test_retention_takes_an_incident_whole_unless_it_is_held_or_waiting(console):
    for number in 1, 2, 3:
        console.alert(node=f"site-{number}/pole", track_id="t", **sight((0, 0, 0), (0, 100, 10)))
        console.receive(Snapshot(f"site-{number}/pole", "t", b"jpeg"))
    console.act("judge", 1, "acknowledged")
    console.act("judge", 2, "acknowledged")
    console.act("hold", 2, True)
    console.wait(70)
    assert prune(console, NOW + 89 * 86400) == []
    assert prune(console, NOW + 400 * 86400) == [("site-1/pole", "cam0", "t")]
    prune(console, NOW + 400 * 86400)
    assert counts(console, "incidents", "tracks", "alerts", "points", "snapshots") == [2] * 5

    console.now_s = NOW + 400 * 86400  # as if the clock had been wrong
    console.act("judge", 3, "acknowledged")
    assert prune(console, console.now_s) == []


def test_the_caps_take_the_oldest_paths_and_snapshots_but_not_those_that_are_held(console, monkeypatch):
    monkeypatch.setattr(retention, "MAX_POINTS", 1)
    monkeypatch.setattr(retention, "MAX_SNAPSHOTS", 1)
    for number in 1, 2, 3:
        console.alert(node=f"site-{number}/pole", track_id="t", **sight((0, 0, 0), (0, 100, 10)))
        console.receive(Snapshot(f"site-{number}/pole", "t", b"jpeg"))
    console.act("hold", 1, True)
    prune(console, NOW)
    history = console.history
    kept = [(len(list(history.points(number))), bool(history.snapshot(number))) for number in (1, 2, 3)]
    assert kept == [(1, True), (0, False), (1, True)]


@pytest.mark.parametrize(
    ("text", "cell"),
    [("=1+1", "'=1+1"), (" @A1", "' @A1"), ("-2", "'-2"), ("a;+b\n=c", "a;'+b\n'=c"), ('süd, "a"-1', 'süd, "a"-1')],
)
def test_csv_cells_stay_text_and_numbers_stay_numbers(console, text, cell):
    console.receive(at(0, label=text, elevation_deg=-2.5))
    assert [(row["label"], row["elevation_deg"]) for row in table(console)] == [(cell, "-2.5")]


@pytest.mark.parametrize("size", [(1920, 1080), (320, 180), (480, 900)])
def test_no_part_of_a_snapshot_has_a_black_block(size):
    image = ImageBuffer.from_array(np.full((*size[::-1], 3), 200, np.uint8))
    stored = snapshot(image, (50, 50, 60, 60)), at(0, frame_size=size)
    for part in *pictures.split(*stored), Image.open(io.BytesIO(pictures.side_by_side(*stored))):
        assert np.asarray(part).max(axis=2).min() > 100


@pytest.fixture
def negatives(console, tmp_path):
    """A white square on grey, so near the edge that the drawn box touches the close-up. Only one is to be exported."""
    pixels, box = np.full((500, 700, 3), 60, np.uint8), (676, 30, 696, 50)
    pixels[30:50, 676:696] = 255
    jpeg = snapshot(ImageBuffer.from_array(pixels), box)
    for number, (image, test) in enumerate([(jpeg, False), (jpeg, True), (jpeg[:900], False), (jpeg, False)], 1):
        console.receive(at(0, number, box=box, frame_size=(700, 500), test=test), Snapshot(NODE, f"t-{number}", image))
    for number in 1, 2, 3:
        console.act("judge", number, "false_alarm")
    with pytest.raises(InputError, match="no false alarm"):
        write_negatives(console.history, Search(verdict="waiting"), [], io.BytesIO())
    write_negatives(console.history, Search(), ["drone", "bird"], file := io.BytesIO())
    zipfile.ZipFile(file).extractall(tmp_path / "set")
    return tmp_path / "set"


def test_a_hard_negative_is_a_background_at_its_true_size_with_no_box_drawn(negatives):
    (clip,) = read_labelled_set(negatives)
    pixels = np.asarray(Image.open(clip.path), int)
    assert clip.truth == {0: ()}
    assert np.ptp(pixels, axis=2).max() < 8
    assert (pixels[..., 0] > 200).any(axis=1).sum() == pytest.approx(20, abs=1)


def test_upstream_training_reads_hard_negatives(negatives, monkeypatch):
    data = pytest.importorskip("ultralytics.data")
    monkeypatch.setattr(data.utils, "check_font", lambda _: None)  # it would download one
    described = data.utils.check_det_dataset(negatives / "data.yaml", autodownload=False)
    (drones := negatives.parent / "drones/images").mkdir(parents=True)
    drones.with_name("labels").mkdir()
    Image.new("RGB", (64, 64)).save(drones / "a.png")
    (drones.with_name("labels") / "a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    both = data.YOLODataset([str(drones), described["train"]], data=described, augment=False)
    assert (described["names"], [len(sample["cls"]) for sample in both]) == ({0: "drone", 1: "bird"}, [1, 0])
