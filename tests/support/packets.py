"""A proxy in front of a real broker that changes MQTT packets, as brokers that we lack would behave."""

import socket
import threading
from contextlib import suppress

_PUBACK = 0x40


def hang_up_on(text, times=float("inf")):
    """A filter that ends the connection at a packet that holds this text."""
    seen = []

    def change(packet):
        if text in packet and len(seen) < times:
            seen.append(packet)
            raise ConnectionError
        return packet

    return change


def answer_with(reason):
    """A filter that gives every PUBACK this reason code."""
    return lambda packet: bytes([_PUBACK, 3, *packet[2:4], reason]) if packet[0] == _PUBACK else packet


class PacketFilter:
    def __init__(self, broker_port, to_broker=bytes, to_client=bytes):
        self.connections = 0
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(broker_port, to_broker, to_client), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self, broker_port, to_broker, to_client):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                broker = socket.create_connection(("127.0.0.1", broker_port))
                self.connections += 1
                for arguments in ((client, broker, to_broker), (broker, client, to_client)):
                    threading.Thread(target=_forward, args=arguments, daemon=True).start()


def _forward(source, target, change):
    with suppress(OSError, IndexError), source, source.makefile("rb") as stream:
        try:
            while True:
                target.sendall(change(_read_packet(stream)))
        finally:
            target.shutdown(socket.SHUT_RDWR)


def _read_packet(stream):
    header = stream.read(2)
    while header[1:][-1] & 0x80:
        header += bytes([stream.read(1)[0]])
    return header + stream.read(sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1:])))
