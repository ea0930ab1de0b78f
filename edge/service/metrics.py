"""A node's health and timings, for Prometheus."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from drone_edge.contract import Health, Sight, Status

log = logging.getLogger(__name__)

RETRY_S = 10.0
_BUCKETS_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 60)


class Timing(NamedTuple):
    """How long one stage took for one frame.

    The stage `frame` runs from capture until tracking is done, and `alert` from capture until the broker has answered.
    `inference` is the detector alone. Its parts are stages too, as are `verifier` and `tracking and rules`.
    """

    stage: str
    camera: str  # empty for an alert
    captured_s: float  # the frame's, on the monotonic clock
    seconds: float


class Metrics(Collector):
    """Serves a node's metrics over HTTP."""

    def __init__(self, address: str, health: Callable[[], Health]) -> None:
        self.fault: str | None = None
        self._address = address
        self._health = health
        self._server: Any = None
        self._tried_s = -math.inf
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._latency = Histogram(
            "drone_edge_latency_seconds", "By stage", ["stage", "camera"], buckets=_BUCKETS_S, registry=self._registry
        )

    def observe(self, timing: Timing) -> None:
        """Add a timing to the latency histogram, if its stage is one of the three main ones."""
        if timing.stage in ("inference", "frame", "alert"):
            self._latency.labels(timing.stage, timing.camera).observe(timing.seconds)

    def serve(self) -> None:
        """Start the server, unless it is running.

        Call this often. A failure is retried, since the address may belong to a network that is not yet up.
        """
        if self._server or time.monotonic() - self._tried_s < RETRY_S:
            return
        self._tried_s = time.monotonic()
        host, _, port = self._address.rpartition(":")
        try:
            self._server, _ = start_http_server(int(port), host.strip("[]"), self._registry)
            self.fault = None
            log.info("metrics are at http://%s/metrics", self._address)
        except (OSError, UnicodeError) as error:
            self.fault = f"no metrics on {self._address}: {getattr(error, 'strerror', error)}"

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        """Yield the node's present health as metrics. The registry calls this on each scrape."""
        health = self._health()
        gauge = GaugeMetricFamily
        counter = CounterMetricFamily

        def of_cameras(field: str) -> dict[tuple[str, ...], float]:
            values = {(name,): getattr(camera, field) for name, camera in health.cameras.items()}
            return {labels: math.nan if value is None else value for labels, value in values.items()}

        statuses = {(status,): health.status == status for status in get_args(Status)}
        sights = {
            (name, sight): camera.sight == sight for name, camera in health.cameras.items() for sight in get_args(Sight)
        }
        alerts = {(kind,): count for kind, count in health.alerts.items()}
        temperatures = {(zone,): degrees for zone, degrees in health.temperatures_c.items()}
        confirmed = {(): health.confirmed_at.timestamp()} if health.confirmed_at else {}
        table: list[tuple[Any, str, str, str, dict[Any, Any]]] = [
            (gauge, "status", "1 for the node's present status", "status", statuses),
            (gauge, "camera_sight", "1 for the camera's present sight", "camera sight", sights),
            (gauge, "smallest_drone_pixels", "That would stand out now", "camera", of_cameras("smallest_drone_px")),
            (gauge, "frames_per_second", "Frames inferred, lately", "camera", of_cameras("fps")),
            (gauge, "canvases_per_frame", "Passes of the model, lately", "camera", of_cameras("canvases_per_frame")),
            (counter, "frames", "Frames inferred", "camera", of_cameras("frames")),
            (counter, "frames_dropped", "Frames skipped for a newer one", "camera", of_cameras("dropped")),
            (counter, "camera_reconnects", "Attempts to reopen the source", "camera", of_cameras("reconnects")),
            (counter, "alerts", "Alerts raised", "type", alerts),
            (counter, "alerts_delivered", "Alerts that the broker accepted", "", {(): health.delivered}),
            (gauge, "alerts_unconfirmed", "Alerts that no centre has confirmed", "", {(): health.unconfirmed}),
            (gauge, "last_receipt_timestamp_seconds", "When a centre last confirmed", "", confirmed),
            (counter, "snapshots_missed", "Snapshots not made, or refused", "", {(): health.missed_snapshots}),
            (counter, "outbox_discarded", "Undelivered messages that were lost", "", {(): health.discarded}),
            (gauge, "outbox_backlog", "Messages waiting", "", {(): health.backlog}),
            (gauge, "broker_connected", "1 while connected", "", {(): health.connected}),
            (gauge, "temperature_celsius", "The board's thermal zones", "zone", temperatures),
        ]
        for family, name, help_text, labels, values in table:
            metric = family(f"drone_edge_{name}", help_text, labels=labels.split())
            for label_values, value in values.items():
                metric.add_metric(label_values, float(value))
            yield metric
