"""A broker's address and credentials, and a paho client set up for it."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties

from drone_edge.core.errors import InputError
from drone_edge.core.options import DEFAULT_BROKER

KEEPALIVE_S = 15
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class Tls(NamedTuple):
    """The PEM files for a TLS connection to a broker.

    Without `ca`, the system's certificate authorities are trusted. Without `key`, the key must be in `cert`.
    """

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def context(self) -> ssl.SSLContext:
        """Return an SSL context that checks the broker's certificate and host name."""
        if self.key and not self.cert:
            raise InputError("broker_key needs its certificate in broker_cert")
        for path in filter(None, self):
            try:
                path.open().close()
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from None
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError:
            raise InputError(f"cannot use {self.ca}: it holds no certificate in PEM form") from None
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key, self._refuse_passphrase)
            except OSError:
                names = f"{self.cert} and {self.key}" if self.key else f"{self.cert} without broker_key"
                raise InputError(f"cannot use {names}: a PEM certificate and its own key are needed") from None
        return context

    def _refuse_passphrase(self) -> NoReturn:
        raise InputError(f"cannot use {self.key or self.cert}: it has a passphrase, and nobody is there to type it")


_SYSTEM_TRUST = Tls()


@dataclass(frozen=True)
class Broker:
    """The address and credentials of an MQTT broker. Its `str()` has no password, so it is safe to log."""

    scheme: str
    host: str
    port: int
    path: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    tls: Tls = _SYSTEM_TRUST
    client_id: str = ""  # for a broker whose rules name the id. Otherwise each client chooses its own

    @classmethod
    def parse(
        cls, url: str = DEFAULT_BROKER, password: str | None = None, tls: Tls = _SYSTEM_TRUST, client_id: str = ""
    ) -> "Broker":
        """Return the broker that a URL names, or raise `InputError`.

        A URL without a scheme gets TLS, unless it is on loopback. A password in the URL overrides `password`.
        """
        url = url.strip()
        scheme, rest = url.split("://", 1) if "://" in url else ("", url)
        user_info, _, address = rest.rpartition("@")
        user, _, url_password = map(unquote, user_info.partition(":"))
        try:
            parts = urlsplit(f"//{address}")
            host = parts.hostname or ""
            port = parts.port
            host.encode("idna")
        except ValueError:
            host = ""
            port = None
        scheme = scheme.lower() or ("mqtt" if is_loopback(host) and not any(tls) else "mqtts")
        if scheme not in _PORTS or not host:
            raise InputError("a broker is mqtt://, mqtts://, ws:// or wss://, then [user:password@]host[:port]")
        if password and not user:
            raise InputError("the broker's password needs a user in its address, as in mqtts://north-3@centre.example")
        login = (user, url_password or password or "") if user_info else None
        broker = cls(scheme, host, port or _PORTS[scheme], parts.path, login, tls, client_id)
        if any(tls):
            if not broker.is_encrypted:
                raise InputError(f"certificates are given, but {broker} has no TLS; use mqtts:// or wss://")
            tls.context()  # to report a bad file now
        return broker

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    @property
    def is_encrypted(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    def with_id_suffix(self, suffix: str) -> "Broker":
        """Return the broker for a program's further connection, as two connections cannot share a client id."""
        return replace(self, client_id=self.client_id and f"{self.client_id}-{suffix}")

    def client(
        self, *, reconnect: bool, client_id: str = "", properties: Properties | None = None, resume: bool = False
    ) -> mqtt.Client:
        """Return a paho client that connects to this broker when its loop starts.

        It uses MQTT 5, since only that says whether a publish was refused. Without an id, the broker assigns one.
        The certificates are read each time, so a renewed one needs no restart.
        `properties` go into CONNECT. With `resume`, the client takes up the session that the broker has for its id.
        """
        is_websocket = self.scheme.startswith("ws")
        client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            self.client_id or client_id,
            protocol=mqtt.MQTTv5,
            transport="websockets" if is_websocket else "tcp",
            reconnect_on_failure=reconnect,
        )
        client.on_socket_open = _disable_nagle
        if is_websocket and self.path:
            client.ws_set_options(self.path)
        if self.is_encrypted:
            client.tls_set_context(self.tls.context())
        if self.login:
            client.username_pw_set(*self.login)
        client.connect_async(self.host, self.port, KEEPALIVE_S, clean_start=not resume, properties=properties)
        return client


def _disable_nagle(_client: Any, _data: Any, connection: Any) -> None:
    """Nagle's algorithm would hold an alert for 40 ms behind an unanswered `tracks` message."""
    with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def connect_failure(error: BaseException | None) -> str:
    """Say in plain words why a connection to a broker could not be made."""
    if isinstance(error, ConnectionRefusedError):
        return "Connection refused: no broker listens at that address and port"
    return getattr(error, "strerror", None) or str(error)


def is_loopback(host: str) -> bool:
    """Return whether a host is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
