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
from drone_edge.centre.console.exports import csv_chunks, write_negatives
from drone_edge.centre.console.history import History, Search
from drone_edge.centre.messages import Snapshot
from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.snapshots import snapshot
from tests.support.centre import NODE, alert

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
def history(tmp_path):
    with closing(History(tmp_path / "history.sqlite")) as history:
        yield history


def at(seconds, *arguments, **fields):
    return alert(*arguments, time_s=NOW + seconds, received_s=NOW + seconds, **fields)


def table(history):
    return list(csv.DictReader(io.StringIO(b"".join(csv_chunks(history, Search())).decode("utf-8-sig"), newline="")))


def test_format_1_opens(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "history.sqlite")) as db:
        db.executescript(FORMAT_1)
    history = History(path)
    assert history.store([at(5, 2, "end", track_id="t-1")], NOW) == {1}
    assert (history.nodes(), history.snapshot(1)) == ([NODE], b"\xff\xd8\xff")
    rows = [(row["time"], row["kind"], row["judged_by"], row["last_fix_latitude_deg"]) for row in table(history)]
    assert rows == [
        ("2027-01-15T08:00:00.000Z", "new", "night", "51.5"),
        ("2027-01-15T08:00:05.000Z", "end", "night", "51.5"),
    ]


@given(st.permutations(range(5)))
def test_a_track_is_the_same_in_any_order_of_arrival(order):
    new = at(0, 1, track_id="t")
    parts = new, new, at(2, 2, "update", track_id="t", zones=["Apron"]), at(4, 3, "end", track_id="t", confidence=0.2)
    history = History(None)
    for number in order:
        history.store([(*parts, Snapshot(NODE, "t", b"jpeg"))[number]], NOW)
    (track,) = history.search(Search(text="apron"))
    summary = [track[name] for name in ("first_s", "last_s", "confidence", "is_ended", "has_snapshot")]
    assert (summary, track["data"]["sequence"], len(history.alerts(track))) == ([NOW, NOW + 4, 0.93, 1, 1], 3, 3)


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ({}, [3, 2, 1]),
        ({"text": " SÜD  drone "}, [2]),
        ({"text": "test"}, [3]),
        ({"text": "%"}, []),
        ({"text": "' OR 1 --"}, []),
        ({"verdict": "waiting"}, [3, 2]),
        ({"verdict": "false_alarm"}, [1]),
        ({"since_s": NOW + 2, "until_s": NOW + 3}, [2]),
    ],
)
def test_search(history, search, expected):
    history.store([at(1, 1), at(2, 2, node="hafen/süd"), at(3, 3, test=True)], NOW)
    history.set_verdict([1], "false_alarm", "", NOW)
    assert [track["data"]["sequence"] for track in history.search(Search(**search))] == expected


def test_zones_with_spaces_in_their_names_stay_apart_in_the_table(history):
    history.store([at(0, 1, zones=["runway", "car park"])], NOW)
    assert [row["zones"] for row in table(history)] == ["runway, car park"]


def test_pages_miss_nothing_among_equal_times(history):
    history.store([at(0, number) for number in range(1200)], NOW)
    assert sorted(int(row["sequence"]) for row in table(history)) == list(range(1200))


def test_retention_takes_a_track_with_its_alerts_and_snapshot(history, tmp_path):
    history.store([at(0, 1), Snapshot(NODE, "t-1", b"old"), at(0, 2)], NOW)
    history.store([at(100, 3, "update", track_id="t-2")], NOW + 100)
    history.set_verdict([1, 2], "acknowledged", "night", NOW)
    history.prune(NOW + 50)
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as db:
        left = [db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("tracks", "alerts", "snapshots")]
    assert left == [1, 2, 0]


def test_a_track_that_awaits_a_verdict_survives_a_step_of_the_clock(history):
    (track,) = history.store([at(0, 1), Snapshot(NODE, "t-1", b"jpeg")], NOW)
    later_s = NOW + 400 * 86400
    history.prune(later_s - 90 * 86400)
    history.set_verdict([track], "acknowledged", "night", later_s)
    history.prune(later_s - 90 * 86400)
    assert (len(history.tracks([track])), history.snapshot(track)) == (1, b"jpeg")


@pytest.mark.parametrize(
    ("text", "cell"),
    [("=1+1", "'=1+1"), (" @A1", "' @A1"), ("-2", "'-2"), ("a;+b\n=c", "a;'+b\n'=c"), ('süd, "a"-1', 'süd, "a"-1')],
)
def test_csv_cells_stay_text_and_numbers_stay_numbers(history, text, cell):
    history.store([at(0, label=text, elevation_deg=-2.5)], NOW)
    assert [(row["label"], row["elevation_deg"]) for row in table(history)] == [(cell, "-2.5")]


@pytest.fixture
def negatives(history, tmp_path):
    """A white square on grey, so near the edge that the drawn box touches the close-up. Only one is to be exported."""
    pixels, box = np.full((500, 700, 3), 60, np.uint8), (676, 30, 696, 50)
    pixels[30:50, 676:696] = 255
    jpeg = snapshot(ImageBuffer.from_array(pixels), box)
    for number, (image, test) in enumerate([(jpeg, False), (jpeg, True), (jpeg[:900], False), (jpeg, False)], 1):
        found = at(0, number, box=box, frame_size=(700, 500), test=test)
        history.store([found, Snapshot(NODE, f"t-{number}", image)], NOW)
    with pytest.raises(InputError, match="no false alarm"):
        write_negatives(history, Search(), [], io.BytesIO())
    history.set_verdict([1, 2, 3], "false_alarm", "", NOW)
    write_negatives(history, Search(), ["drone", "bird"], file := io.BytesIO())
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
