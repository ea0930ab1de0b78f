"""Present each camera to a SAPIENT receiver as a sensor."""

import asyncio
import logging
import math
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from sapient_msg.bsi_flex_335_v2_0.sapient_message_pb2 import SapientMessage

from drone_edge.centre.airspace import OpenTrack
from drone_edge.centre.bridges import sapient_messages as messages
from drone_edge.centre.bridges.situation import Situation
from drone_edge.centre.node_registry import NodeRecord
from drone_edge.centre.triangulation import TrackKey
from drone_edge.contract import MAX_TEXT
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

MAX_SENSORS = 900  # each has a socket, and a process may usually have 1,024
MAX_MESSAGE_BYTES = 1_000_000
MAX_UNSENT_BYTES = 1_000_000
ANSWER_S = 30.0  # a receiver that takes longer to connect, to acknowledge or to take data counts as dead
REFUSED_RETRY_S = 30.0
GOODBYE_S = 2.0
ERROR_LOG_S = 60.0  # a receiver may answer every message with an error


class _RefusedError(ConnectionError):
    """The receiver does not accept the registration."""


class SapientBridge:
    """Keeps a sensor for each camera that is known. After an outage it sends the present state, and nothing older."""

    name = "SAPIENT"

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme != "tcp" or not (parts.hostname and parts.port) or parts.username or parts.path.strip("/"):
                raise ValueError
            parts.hostname.encode("idna")
        except ValueError:
            raise InputError("--sapient is tcp://host:port") from None
        self._address = parts.hostname, parts.port
        self._sensors: dict[tuple[str, str], tuple[_Sensor, asyncio.Task[None]]] = {}
        self._left_out = 0

    def update(self, situation: Situation) -> None:
        """Add and remove sensors, and let each report what has changed."""
        cameras = _tracks_by_camera(situation)
        for key in self._sensors.keys() - cameras.keys():
            self._sensors.pop(key)[1].cancel()
        for (node, camera), tracks in cameras.items():
            if (node, camera) not in self._sensors:
                if len(self._sensors) >= MAX_SENSORS:
                    continue
                sensor = _Sensor(node, camera, self._address)
                self._sensors[node, camera] = sensor, asyncio.create_task(sensor.run())
            record = situation.registry.nodes.get(node) or NodeRecord()
            status = messages.camera_status(record, camera, tracks.values(), situation.broker_fault, situation.now_s)
            self._sensors[node, camera][0].report(status, tracks, situation.now_s)
        left_out = len(cameras) - len(self._sensors)
        if left_out > self._left_out:
            log.error("SAPIENT: %d cameras over the limit of %d are left out; use --site", left_out, MAX_SENSORS)
        self._left_out = left_out

    async def close(self) -> None:
        tasks = {task for _, task in self._sensors.values()}
        while tasks:  # before Python 3.12, `wait_for` can swallow a cancellation
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=2 * GOODBYE_S)


def _tracks_by_camera(situation: Situation) -> dict[tuple[str, str], dict[TrackKey, OpenTrack]]:
    """Return the open tracks of each known camera, by its node's name and its own."""
    cameras: dict[tuple[str, str], dict[TrackKey, OpenTrack]] = defaultdict(dict)
    for node, record in situation.registry.nodes.items():
        if report := record.health or record.info:
            cameras.update({(node, camera): {} for camera in report.cameras})
    for key, track in situation.airspace.tracks.items():
        cameras[key.node, key.camera][key] = track
    return cameras


class _Sensor:
    """One camera's connection. Apex takes only one sensor on each."""

    def __init__(self, node: str, camera: str, address: tuple[str, int]) -> None:
        self._name = f"{node}/{camera}"
        self._id = messages.sensor_id(node, camera)
        self._address = address
        self._writer: asyncio.StreamWriter | None = None  # set while it is registered
        self._failures = 0
        self._fault = ""
        self._errors = 0
        self._error_logged_s = -math.inf
        self._status: messages.Content | None = None  # the last that this connection sent
        self._status_s = 0.0
        # Both are by the track's key, and by whether it was sent as a detection or as an alert.
        self._open: dict[tuple[TrackKey, bool], OpenTrack] = {}
        self._bearings_s: dict[tuple[TrackKey, bool], float] = {}  # the times of the last that this connection sent

    async def run(self) -> None:
        """Stay registered until cancelled, and then say goodbye."""
        while True:
            try:
                await self._connect()
            except Exception as error:  # even after a bug, since nobody is there to restart it
                fault = str(error) or "it does not answer"
                if fault != self._fault:
                    is_bug = not isinstance(error, OSError | asyncio.TimeoutError)
                    log.warning("SAPIENT: %r has no connection: %s; retrying", self._name, fault, exc_info=is_bug)
                self._fault = fault
                await asyncio.sleep(REFUSED_RETRY_S if isinstance(error, _RefusedError) else backoff_s(self._failures))
                self._failures += 1

    def report(self, status: messages.Content, tracks: Mapping[TrackKey, OpenTrack], now_s: float) -> None:
        """Send the status if it is due, and what is new of each track.

        All bear one time, since Apex refuses two detections whose times differ by less than 80 ms.
        """
        if not self._writer:
            return
        is_new = status != self._status
        if is_new or abs(now_s - self._status_s) > 0.9 * messages.STATUS_INTERVAL_S:
            self._send(messages.status_report(status, is_new=is_new), now_s)
            self._status = status
            self._status_s = now_s
        current = {(key, messages.is_detection(track, now_s)): track for key, track in tracks.items()}
        for key, is_detection in self._open.keys() - current.keys():
            self._send_track(key, self._open[key, is_detection], now_s, is_detection=is_detection, has_ended=True)
        bearings_s = {entry: track.bearings[-1].time_s if entry[1] else 0.0 for entry, track in current.items()}
        for (key, is_detection), track in current.items():
            if bearings_s[key, is_detection] != self._bearings_s.get((key, is_detection)):
                self._send_track(key, track, now_s, is_detection=is_detection, has_ended=False)
        self._open = current
        self._bearings_s = bearings_s

    def _send_track(
        self, key: TrackKey, track: OpenTrack, now_s: float, *, is_detection: bool, has_ended: bool
    ) -> None:
        if is_detection:
            self._send(messages.detection(key, track, now_s, has_ended=has_ended), now_s)
        else:
            self._send(messages.alert(key, track, has_ended=has_ended), now_s)

    def _send(self, content: messages.Content, now_s: float) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(messages.encode(content, self._id, now_s))
            if self._writer.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
                log.warning("SAPIENT: the receiver does not take the messages of %r; they are dropped", self._name)
                self._writer.transport.abort()

    async def _connect(self) -> None:
        """Connect, register, and answer the receiver until the connection fails."""
        reader, writer = await asyncio.wait_for(asyncio.open_connection(*self._address), ANSWER_S)
        try:
            connection = writer.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * ANSWER_S))
            writer.write(messages.encode(messages.registration(self._name), self._id, time.time()))
            await asyncio.wait_for(self._acknowledgement(reader), ANSWER_S)
            log.info("SAPIENT: %r is registered as %s", self._name, self._id)
            self._writer = writer
            self._failures = 0
            self._fault = ""
            self._status = None
            self._bearings_s = {}
            while True:
                self._answer(await self._receive(reader))
        except asyncio.CancelledError:
            self._send(messages.goodbye(), time.time())
            with suppress(OSError, asyncio.TimeoutError):
                writer.write_eof()
                # Closing with unread input would reset the connection, and could lose the goodbye.
                await asyncio.wait_for(reader.read(MAX_MESSAGE_BYTES), GOODBYE_S)
            raise
        finally:
            self._writer = None
            writer.transport.abort()

    async def _acknowledgement(self, reader: asyncio.StreamReader) -> None:
        """Wait until the receiver accepts the registration."""
        while True:
            message = await self._receive(reader)
            _raise_if_refusal(message)
            if message.HasField("error"):
                raise _RefusedError(f"it finds an error in the registration: {_quoted(message.error.error_message)}")
            if message.HasField("registration_ack"):
                return

    def _answer(self, message: SapientMessage) -> None:
        _raise_if_refusal(message)
        if message.HasField("task"):
            self._send(messages.task_refusal(message), time.time())
        elif message.HasField("error"):
            self._errors += 1
            if time.monotonic() - self._error_logged_s > ERROR_LOG_S:
                self._error_logged_s = time.monotonic()
                reasons = _quoted(message.error.error_message)
                log.error("SAPIENT: error %d for %r from the receiver: %s", self._errors, self._name, reasons)

    async def _receive(self, reader: asyncio.StreamReader) -> SapientMessage:
        """Return the next message that is not addressed to another sensor."""
        try:
            while True:
                size = int.from_bytes(await reader.readexactly(4), "little")
                if size > MAX_MESSAGE_BYTES:
                    raise DecodeError
                message = SapientMessage.FromString(await reader.readexactly(size))
                if message.destination_id.lower() in ("", self._id):
                    return message
        except asyncio.IncompleteReadError:
            raise ConnectionError("it closed the connection") from None
        except DecodeError:
            raise ConnectionError("it sent something that is not a SAPIENT message") from None


def _raise_if_refusal(message: SapientMessage) -> None:
    if message.HasField("registration_ack") and not message.registration_ack.acceptance:
        raise _RefusedError(f"it refuses the registration: {_quoted(message.registration_ack.ack_response_reason)}")


def _quoted(reasons: Iterable[str]) -> str:
    """Return a receiver's reasons in a form that is safe to log."""
    return repr("; ".join(reasons)[:MAX_TEXT])
