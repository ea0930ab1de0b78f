import pytest

from drone_edge.camera import identity


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Lays out /dev as udev would, for device numbers given by port. All cameras are of one make, with no serial."""
    monkeypatch.setattr(identity, "LINKS", tmp_path)

    def lay_out(**numbers):
        for path in [*tmp_path.glob("*/*"), *tmp_path.glob("video*")]:
            path.unlink()
        for port, number in numbers.items():
            (tmp_path / f"video{number}").touch()
            for link in (tmp_path / "by-path" / port, tmp_path / "by-id/make"):
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(f"../video{number}")

    return lay_out


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ({"a": 0, "b": 1}, ["video0", "video1"]),
        ({"a": 2, "b": 1}, ["video2", "video1"]),
        ({"a": 1, "b": 0}, ["video1", "video0"]),
        ({"b": 0}, [None, "video0"]),
        ({"b": 1, "c": 4}, ["video4", "video1"]),
    ],
)
def test_each_camera_keeps_to_its_own_device(plug, tmp_path, ports, expected):
    devices, addresses = identity.DeviceRegistry(), [str(tmp_path / name) for name in ("video0", "video1")]
    assert devices.find(addresses[0]) is None
    plug(b=1, a=0)
    for address in addresses:
        devices.remember(address, devices.find(address))
    plug(**ports)
    assert [(found := devices.find(address)) and (tmp_path / found).resolve().name for address in addresses] == expected


def test_a_restart_remembers_but_neither_a_reboot_nor_another_config_does(plug, tmp_path):
    cache, old, new = tmp_path / "devices.json", str(tmp_path / "video0"), str(tmp_path / "video1")
    plug(a=0)
    identity.DeviceRegistry(cache, "boot", [old]).remember(old, old)
    plug(a=1)
    assert identity.DeviceRegistry(cache, "boot", [old]).find(old) == str(tmp_path / "by-path/a")
    assert identity.DeviceRegistry(cache, "boot", [new]).find(new) == new
    assert identity.DeviceRegistry(cache, "next boot", [old]).find(old) is None
    cache.write_text("{")
    assert identity.DeviceRegistry(cache, "boot", [old]).find(old) is None
