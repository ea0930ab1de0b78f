import json
import queue
import socket
import struct
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import tomli
import yaml
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from drone_edge.broker import Broker, Tls
from drone_edge.delivery.connection import Connected, Connection, Disconnected
from drone_edge.demo.mosquitto import free_port
from tests.support.command import started
from tests.support.fleet import SYSTEMD, certify
from tests.support.media import wait_until


@contextmanager
def connected(broker):
    """Yields the connection's first event, and a function that returns the broker's answer to a message."""
    inbox = queue.SimpleQueue()

    def publish(topic, payload=b"{}"):
        connection.publish(topic, payload)
        return str(inbox.get(timeout=20).reason)

    with closing(Connection(broker, inbox.put)) as connection:
        yield inbox.get(timeout=20), publish


@contextmanager
def subscribed(broker, topic="drone-edge/#", session=""):
    """Yields the messages, as they arrive."""
    messages, answers, lasting = [], [], Properties(PacketTypes.CONNECT)
    lasting.SessionExpiryInterval = 86400 if session else 0
    client = broker.client(reconnect=False, client_id=session)
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda *_: answers.append(True)
    client.connect(broker.host, broker.port, clean_start=False, properties=lasting)
    client.subscribe(topic, qos=1)
    client.loop_start()
    wait_until(lambda: answers)
    yield messages
    client.disconnect()
    client.loop_stop()


def test_a_node_writes_only_its_own_topics_and_only_the_centre_reads(site, bundle):
    own = "drone-edge/airport/north-3"
    others = [
        "drone-edge/airport/south-1/alerts",
        "drone-edge/harbour/north-3/alerts",
        f"{own}0/alerts",
        "homeassistant/a",
    ]
    with (
        subscribed(site.broker("centre")) as at_centre,
        subscribed(site.broker("centre"), "$share/group/drone-edge/#") as shared,
        subscribed(site.broker("south-1")) as at_node,
        connected(site.broker("north-3")) as (_, publish),
        connected(site.broker("centre")) as (_, publish_as_centre),
    ):
        assert {publish(topic) for topic in others} == {publish_as_centre(f"{own}/alerts")} == {"Not authorized"}
        assert publish(f"{own}/alerts") == publish(f"{own}/snapshots/7", bytes(100_000)) == "Success"
        wait_until(lambda: len(at_centre) == len(shared) == 2)
    assert ([message.topic for message in at_centre], at_node) == ([f"{own}/alerts", f"{own}/snapshots/7"], [])

    claimed = Broker.parse(site.url.replace("//", "//south-1:x@"), tls=site.files("north-3"))
    with connected(claimed) as (_, publish):
        assert publish(others[0]) == "Not authorized"


def test_a_node_reads_only_the_requests_that_are_addressed_to_it(site):
    own, other = (f"drone-edge/airport/{name}/requests" for name in ("north-3", "south-1"))
    with (
        subscribed(site.broker("north-3")) as at_node,
        connected(site.broker("centre")) as (_, publish_as_centre),
        connected(site.broker("south-1")) as (_, publish_as_other),
    ):
        assert publish_as_other(own) == "Not authorized"
        publish_as_centre(other)
        assert publish_as_centre(own) == "Success"
        assert [message.topic for message in wait_until(lambda: at_node)] == [own]


def test_only_the_centre_publishes_incidents(site):
    topic = "drone-edge/airport/@centre/incidents"
    for name, answer in (("centre", "No matching subscribers"), ("north-3", "Not authorized")):
        with connected(site.broker(name)) as (_, publish):
            assert publish(topic) == answer


def test_only_the_sites_own_certificates_connect(site, tmp_path):
    certify(tmp_path / "foreign", "north-3")
    ca = site.certificates / "ca.crt"
    foreign = Tls(ca, tmp_path / "foreign/north-3.crt", tmp_path / "foreign/north-3.key")
    for tls, outcome in ((Tls(ca), Disconnected), (foreign, Disconnected), (site.files("north-3"), Connected)):
        with connected(Broker.parse(site.url, tls=tls)) as (event, _):
            assert isinstance(event, outcome)


def test_a_stolen_box_is_shut_out_as_the_acl_says(site, bundle, tmp_path):
    (tmp_path / "acl").write_text(
        (bundle / "site/acl").read_text().replace("# user", "user").replace("# topic", "topic")
    )
    config = tmp_path / "mosquitto.conf"
    config.write_text(config.read_text().replace(str(bundle / "site"), str(tmp_path)))
    site.restart()
    for node, answer in (("north-3", "Not authorized"), ("south-1", "No matching subscribers")):
        with connected(site.broker(node)) as (_, publish):
            assert publish(f"drone-edge/airport/{node}/alerts") == answer


@pytest.mark.parametrize("count", [1500, pytest.param(120_000, marks=pytest.mark.slow)])
def test_the_centres_queue_outlasts_its_outage_and_the_brokers_restart(site, count):
    with subscribed(site.broker("centre"), session="console"):
        pass
    with connected(site.broker("north-3")) as (_, publish):
        assert {publish("drone-edge/airport/north-3/alerts", b"%600d" % n) for n in range(count)} == {"Success"}
    site.restart()
    with subscribed(site.broker("centre"), session="console") as messages:
        wait_until(lambda: len(messages) >= count, 120)
    assert [int(message.payload) for message in messages] == list(range(count))


def test_the_playbook_installs_a_node_and_then_changes_nothing(box, bundle, site, tmp_path):
    inventory = yaml.safe_load((bundle / "site/inventory.yml").read_text())
    del inventory["console"]  # it needs systemd, so test_console.py has it
    nodes = inventory["nodes"]
    nodes["vars"] |= {"bundle": f"{bundle}.tar", "certificates": "certs", "time_server": "127.0.0.1"}
    nodes["vars"] |= {"ansible_connection": "local", "ansible_python_interpreter": "/usr/bin/python3"}
    nodes["vars"] |= {"ansible_become": False, "ansible_user": "root"}
    local = {name: value for name, value in nodes["vars"].items() if name.startswith("ansible_")}
    inventory["broker"]["hosts"]["site-server"] |= local
    nodes["hosts"]["north-3"]["settings"]["broker"] = site.url
    (tmp_path / "inventory.json").write_text(json.dumps(inventory))
    play = f"/usr/bin/python3 -m ansible playbook -i {tmp_path}/inventory.json {bundle}/site/playbook.yml"

    shipped = (bundle / "site/acl").read_text()
    old = "".join(line for line in shipped.splitlines(True) if not line.endswith(("/requests\n", "@centre/#\n")))
    (tmp_path / "old-acl").write_text(f"{old}user stolen\ntopic deny #\n")
    box.run(f"install -D {tmp_path}/old-acl /etc/mosquitto/acl")

    assert "changed=6 " in box.run(play)
    assert box.run(play).count("changed=0 ") == 2
    for_everyone, for_centre, for_stolen = box.run("cat /etc/mosquitto/acl").split("\nuser ")
    assert set(shipped.splitlines()) - {"user centre"} <= {*for_everyone.splitlines(), *for_centre.splitlines(), ""}
    assert for_stolen == "stolen\ntopic deny #"
    config = tomli.loads(box.run("cat /etc/drone-edge/config.toml"))
    assert (config["node"], config["cameras"]["cam0"]["source"]) == ("north-3", "gst:videotestsrc")
    assert box.run("stat -c '%a %G' /etc/drone-edge/tls/node.key") == "640 drone-edge"
    with subscribed(site.broker("centre"), "drone-edge/+/+/alerts") as messages:
        box.run("drone-edge test-alert")
        alert = json.loads(wait_until(lambda: messages)[0].payload)
    assert (alert["source"], alert["data"]["test"], alert["data"]["azimuth_deg"]) == (
        "drone-edge/airport/north-3",
        True,
        40,
    )


@pytest.mark.slow
def test_the_playbook_stops_at_the_first_box_that_fails(box, bundle, site, tmp_path):
    shared = {"bundle": f"{bundle}.tar", "certificates": "certs", "settings": {"broker": site.url, "site": "harbour"}}
    shared |= {"ansible_connection": "local", "ansible_python_interpreter": "/usr/bin/python3", "ansible_become": False}
    (tmp_path / "inventory.json").write_text(
        json.dumps({"nodes": {"vars": shared, "hosts": {"north-3": {}, "south-1": {}}}})
    )
    result = box.attempt(
        f"/usr/bin/python3 -m ansible playbook -i {tmp_path}/inventory.json {bundle}/site/playbook.yml"
    )
    assert (result.returncode, "refuses this node" in result.stdout, "south-1" in result.stdout) == (2, True, False)


@pytest.mark.slow
def test_the_time_server_answers_with_no_source_of_its_own(tmp_path):
    """chrony is unpacked and not installed, and -x keeps it off the clock."""
    subprocess.run("apt-get -qq download chrony && dpkg -x *.deb .", shell=True, cwd=tmp_path, check=True)
    port = free_port()
    own = f"allow 127.0.0.1\nbindaddress 127.0.0.1\nport {port}\ncmdport 0\nbindcmdaddress /\npidfile {tmp_path}/pid\n"
    (tmp_path / "conf").write_text((SYSTEMD / "site/chrony.conf").read_text() + own)
    with (
        started(tmp_path / "usr/sbin/chronyd", "-4dxU", "-u", "root", "-f", tmp_path / "conf"),
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        client.settimeout(0.5)

        def ask():
            client.sendto(b"\x23".ljust(48, b"\0"), ("127.0.0.1", port))
            try:
                return client.recv(48)
            except TimeoutError:
                return None

        flags, stratum, seconds_since_1900 = struct.unpack("!BB38xI4x", wait_until(ask))
    assert (flags >> 6, stratum) == (0, 10)  # in sync, as clients see it
    assert seconds_since_1900 - 2208988800 == pytest.approx(time.time(), abs=60)
