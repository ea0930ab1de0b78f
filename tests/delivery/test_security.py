import subprocess
from pathlib import Path

import pytest

from drone_edge.broker import Broker, Tls
from drone_edge.core.errors import InputError
from drone_edge.demo.mosquitto import free_port
from tests.support.alerts import BUILDER, alert
from tests.support.media import wait_until

PASSWORD = "p@ss:w/#?%23 !MARKER"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A private authority, with a certificate for the broker at 127.0.0.1 and one for a node; and a stranger."""
    folder = tmp_path_factory.mktemp("pki")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, how in {"ca": "-addext keyUsage=keyCertSign", "server": signed, "node": signed, "stranger": ""}.items():
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} {how}"
        command = f"openssl {request} -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    locking = "openssl pkey -in node.key -out locked.key -aes128 -passout pass:word"
    subprocess.run(locking.split(), cwd=folder, check=True)
    return folder


def files(tls):
    return {f"broker_{name}": path for name, path in tls._asdict().items()}


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_mutual_tls_under_a_private_authority(broker, running, pki, scheme):
    port, protocol = free_port(), "protocol websockets\nsocket_domain ipv4" if scheme == "wss" else ""
    server = f"cafile {pki}/ca.crt\ncertfile {pki}/server.crt\nkeyfile {pki}/server.key"
    broker.start(f"listener {port} 127.0.0.1\n{server}\nrequire_certificate true\n{protocol}")
    listener, good = broker.listen(), Tls(pki / "ca.crt", pki / "node.crt", pki / "node.key")
    for host, tls, reason in [
        ("127.0.0.1", good._replace(ca=None), "CERTIFICATE_VERIFY_FAILED"),
        ("127.0.0.1", good._replace(ca=pki / "stranger.crt"), "CERTIFICATE_VERIFY_FAILED"),
        ("localhost", good, "Hostname mismatch"),
        ("127.0.0.1", Tls(good.ca), "no connection"),
        ("127.0.0.1", Tls(good.ca, pki / "stranger.crt", pki / "stranger.key"), "no connection"),
    ]:
        with running(f"{scheme}://{host}:{port}", **files(tls)) as (publisher, _):
            publisher.send_alert(alert("end"), BUILDER)
            assert reason in wait_until(publisher.causes)[0]
    assert not listener.messages
    with running(f"{scheme}://127.0.0.1:{port}", **files(good)):
        wait_until(lambda: len(listener.json("alerts")) == 5)


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
def test_a_password_is_checked_and_never_shown(broker, running, tmp_path, caplog, scheme):
    port, protocol = free_port(), "protocol websockets\nsocket_domain ipv4" if scheme == "ws" else ""
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "ops.cam", PASSWORD], check=True)
    broker.start(f"password_file {tmp_path}/users\nlistener {port} 127.0.0.1\n{protocol}")
    listener, url = broker.listen(), f"{scheme}://ops.cam@127.0.0.1:{port}"
    with running(url, broker_password="MARKER") as (publisher, _):
        publisher.send_alert(alert("end"), BUILDER)
        (cause,) = wait_until(publisher.causes)
    with running(url, broker_password=PASSWORD):
        wait_until(lambda: listener.json("alerts"))
    assert "Not authorized" in cause
    assert "MARKER" not in cause + caplog.text


@pytest.mark.parametrize(
    ("url", "files", "message"),
    [
        ("mqtt://centre", ("ca.crt",), "has no TLS"),
        ("centre", ("lost.crt",), "cannot read lost.crt: No such file"),
        ("centre", ("ca.key",), "ca.key: it holds no certificate"),
        ("centre", (None, "node.crt"), "node.crt without broker_key"),
        ("centre", (None, None, "node.key"), "needs its certificate"),
        ("centre", (None, "node.crt", "server.key"), "its own key"),
        ("centre", (None, "node.crt", "locked.key"), "locked.key: it has a passphrase"),
    ],
)
def test_bad_certificates_are_named(pki, monkeypatch, url, files, message):
    monkeypatch.chdir(pki)
    with pytest.raises(InputError, match=message):
        Broker.parse(url, tls=Tls(*(name and Path(name) for name in files)))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("localhost", "mqtt://localhost:1883"),
        ("[::1]:99", "mqtt://[::1]:99"),
        ("centre.example", "mqtts://centre.example:8883"),
        (" MQTT://me:p@/#ss@centre.example/ ", "mqtt://centre.example:1883"),
    ],
)
def test_broker_addresses(url, shown):
    assert str(Broker.parse(url)) == shown
    assert "ss" not in repr(Broker.parse(url))


@pytest.mark.parametrize("url", ["http://x", "mqtt://", "mqtt://me:secret@x:port", "mqtt://a..b", ""])
def test_bad_broker_addresses(url):
    with pytest.raises(InputError, match="a broker is mqtt://"):
        Broker.parse(url)
