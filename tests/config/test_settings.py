import pytest
from typer.main import get_command

from drone_edge.cli import app
from drone_edge.config.settings import Settings, load_settings
from drone_edge.core.errors import InputError
from drone_edge.service.sources import camera_sources


def from_file(tmp_path, data, **options):
    (tmp_path / "c.toml").write_bytes(data)
    return load_settings(options, tmp_path / "c.toml")


def test_options_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DRONE_EDGE_SITE", "variable")
    monkeypatch.setenv("DRONE_EDGE_NODE", "variable")
    monkeypatch.setenv("DRONE_EDGE_CAMERA", "gst:videotestsrc ! queue\ncsi://0")
    settings = from_file(tmp_path, b'site = "file"\nnode = "file"\nmin_score = 0.5', node="option", site=None)
    assert (settings.topic, settings.min_score) == ("drone-edge/variable/option", 0.5)
    assert settings.camera == ["gst:videotestsrc ! queue", "csi://0"]


def test_format_1_opens_as_people_type_it(tmp_path):
    text = '\ufeffversion = 1\r\ncamera = "/dev/video0"\r\nnode = 7\r\nstate-dir = "~/s"\r\nrequire_subscriber = false'
    settings = from_file(tmp_path, text.encode())
    assert (settings.camera, settings.node, settings.require_subscriber) == (["/dev/video0"], "7", False)
    assert settings.state_dir.is_absolute()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'site = "a/b"', "site: a name is"),
        (b'node = "#"', "node: a name is"),
        (b'camra = "rtsp://me:secret@x"', "c.toml, line 1: camra: no such key; the nearest is camera$"),
        (b'# state-dri = 1\r\n\r\nstate-dri = "x"', "line 3: state_dri: .* nearest is state_dir$"),
        (b"[cameras.a.zones]\nmask = [[0, 0], [0, 1], [1, 1]]\n[cameras.b]\nmask = []", "line 4: .* is masks$"),
        (b"[cameras.a]\n\npose = { heading = 3 }", "line 3: cameras.a.pose.heading: .* is heading_deg$"),
        (b"\n[cameras.a.poze]\ntilt_deg = 3", "line 2: cameras.a.poze: .* is pose$"),
        (b"\n[cameras.a.pose]\ntilt_deg = 3", "line 2: cameras.a.pose.latitude_deg: Field required"),
        (b'[cameras.a]\nbroker = "x"', "line 2: cameras.a.broker: this key belongs above the first"),
        (b"[cameras.a]\nmin-score = 0.5", "line 2: cameras.a.min-score: .* nearest is min_score$"),
        (b'\n[cameras."a/b"]', "line 2: .* a name is"),
        (b'camera = "a"\n' + b"".join(b"[cameras.c%d]\n" % n for n in range(16)), "limit of 16"),
        (b'metrics = "everywhere"', "line 1: metrics: it is a port"),
        (b"min_score = 50", "min_score: .* less than or equal to 1"),
        (b"version = 2", "version"),
        (b"site = airport", "c.toml: .*line 1"),
        ('site = "a"'.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2_000_000, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_named(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, data)


def test_tables_join_the_list_and_may_come_from_a_variable(monkeypatch):
    tables = '{"cam0": {"masks": [[[0, 0], [0, 1], [1, 1]]]}, "gate": {"source": "csi://1"}}'
    monkeypatch.setenv("DRONE_EDGE_CAMERAS", tables)
    cameras = load_settings({"camera": ["csi://0"]}, None).named_cameras
    assert {name: (c.source, len(c.masks)) for name, c in cameras.items()} == {
        "cam0": ("csi://0", 1),
        "gate": ("csi://1", 0),
    }
    with pytest.raises(InputError, match=r"\[cameras.cam0\] has no source"):
        camera_sources(load_settings({}, None))


def test_a_source_that_the_list_replaces_is_named(tmp_path, caplog):
    camera_sources(from_file(tmp_path, b'camera = ["rtsp://a", "rtsp://b"]\n[cameras]\ncam0.source = "rtsp://c"'))
    assert caplog.messages == ["the source in [cameras.cam0] is not watched, because the `camera` list replaces it"]


@pytest.mark.parametrize("place", ["config", "variable", "file", "credential"])
def test_passwords_arrive_exactly_from_each_place_and_are_never_shown(tmp_path, monkeypatch, place):
    password = " p@ss:w/#?%23 !MARKER "
    text = 'broker = "mqtts://me@centre"\ncamera = ["rtsp://ops.cam@a", "rtsp://ops.cam:own@b", "rtsp://c"]\n'
    for name in ("broker_password", "camera_password"):
        (tmp_path / name).write_bytes(f"\ufeff{password}\r\n".encode())
        if place == "config":
            text += f'{name} = "{password}"\n'
        elif place == "variable":
            monkeypatch.setenv(f"DRONE_EDGE_{name.upper()}", password)
        elif place == "file":
            text += f'{name} = "outranked"\n'
            monkeypatch.setenv(f"DRONE_EDGE_{name.upper()}_FILE", str(tmp_path / name))
        else:
            monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    settings = from_file(tmp_path, text.encode())
    broker, sources = settings.secured_broker(), camera_sources(settings)
    assert broker.login == ("me", password)
    assert [source.login for source in sources.values()] == [("ops.cam", password), ("ops.cam", "own"), None]
    assert "MARKER" not in f"{settings!r} {broker!r} {sources!r}"


def test_a_cameras_own_password_beats_the_shared_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "camera_password_b").write_text("credential")
    text = 'camera_password = 1234\n[cameras]\na.source = "rtsp://u@a"\nb.source = "rtsp://u@b"\n'
    sources = camera_sources(from_file(tmp_path, f'{text}c = {{source = "rtsp://u@c", password = "own"}}'.encode()))
    assert [source.login[1] for source in sources.values()] == ["1234", "credential", "own"]


def test_every_option_of_run_is_a_setting():
    options = {option.name for option in get_command(app).commands["run"].params}
    assert options - {"config"} <= set(Settings.model_fields)


def test_viewing_turns_recording_on_unless_the_size_is_given():
    chosen = [{}, {"remote": "view"}, {"remote": "view", "clips_mb": 0}]
    assert [load_settings(options, None).clips_mb for options in chosen] == [0, 2000, 0]
    with pytest.raises(InputError, match="remote"):
        load_settings({"remote": "all"}, None)
