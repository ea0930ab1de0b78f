"""A private RabbitMQ on loopback. It speaks MQTT 5 from release 3.13, which is newer than Debian's."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from drone_edge.demo.mosquitto import HOST, free_port
from tests.support.media import wait_until

PREFIX = Path(sys.prefix, "rabbitmq")


def install():
    """Fetch RabbitMQ from conda-forge, or skip the test."""
    if not (PREFIX / "bin/rabbitmq-server").exists():
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba, to fetch RabbitMQ")
        subprocess.run(["micromamba", "create", "-qyp", PREFIX, "-c", "conda-forge", "rabbitmq-server>=4"], check=True)


@contextmanager
def rabbitmq(folder, port):
    """Yields the process of its Erlang machine."""
    install()
    folder.mkdir(exist_ok=True)
    (folder / "rabbitmq.conf").write_text(f"listeners.tcp = none\nmqtt.listeners.tcp.1 = {HOST}:{port}\n")
    (folder / "plugins").write_text("[rabbitmq_mqtt].")
    mapper_port = str(free_port())
    environment = os.environ | {
        "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
        "HOME": str(folder),
        "ERL_EPMD_PORT": mapper_port,
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_ALLOW_INPUT": "yes",  # the script then becomes the server, and so takes its signals
        "RABBITMQ_SERVER_START_ARGS": "-noinput",
    }
    quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL, "start_new_session": True}
    with (
        subprocess.Popen([PREFIX / "bin/epmd", "-address", HOST, "-port", mapper_port], **quiet) as mapper,
        subprocess.Popen([PREFIX / "bin/rabbitmq-server"], **quiet) as server,
    ):
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None, 120)
            assert server.poll() is None, "RabbitMQ did not start"
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            mapper.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
