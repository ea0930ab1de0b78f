"""Work out the node's health from that of its parts, and report it."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from drone_edge.clock import EARLIEST_UNIX_S
from drone_edge.contract import MAX_TEXT, Health, Status, utc
from drone_edge.delivery.publisher import Publisher
from drone_edge.service import systemd
from drone_edge.service.camera_worker import CameraWorker

log = logging.getLogger(__name__)

THERMAL_ZONES = Path("/sys/devices/virtual/thermal")
PUBLISH_EVERY_S = 10.0
LOG_EVERY_S = 60.0


class HealthReporter:
    """Reports the node's health to the broker, systemd and the log.

    `other_causes` returns the fault of each remaining part of the node, or None for a part that has none.
    """

    def __init__(
        self,
        workers: Sequence[CameraWorker],
        publisher: Publisher,
        other_causes: Callable[[], list[str | None]],
    ) -> None:
        self._workers = workers
        self._publisher = publisher
        self._other_causes = other_causes
        self._last_summary = ""
        self._has_been_ready = False
        self._published_s = -math.inf
        self._logged_s = time.monotonic()

    def assess(self) -> Health:
        """Return the present health."""
        publisher = self._publisher
        status, causes = self._status()
        return Health(
            status=status,
            causes=causes,
            time=utc(time.time()),
            cameras={worker.camera.name: worker.monitor.health() for worker in self._workers},
            missed_snapshots=publisher.refused_snapshots + sum(w.reporter.snapshots.missed for w in self._workers),
            temperatures_c=temperatures_c(),
            **publisher.health_fields(),
        )

    def report(self, model: str) -> None:
        """Report a change at once, and the figures now and then."""
        now = time.monotonic()
        if _summary(*self._status(), model) == self._last_summary and now - self._published_s < PUBLISH_EVERY_S:
            return
        health = self.assess()
        self._published_s = now
        self._publisher.retain("health", health.model_dump_json())
        if (summary := _summary(health.status, health.causes, model)) != self._last_summary:
            self._last_summary = summary
            systemd.notify(f"STATUS={summary}{_dead_cameras(health)}")
            is_starting = any(camera.sight == "starting" for camera in health.cameras.values())
            if self._has_been_ready or not (is_starting or health.status == "ok"):  # a good start needs no line
                log.log(logging.INFO if health.status == "ok" else logging.WARNING, "health: %s", summary)
            self._has_been_ready |= health.status != "blind"
        if now - self._logged_s >= LOG_EVERY_S:
            self._logged_s = now
            log.info("%s", _figures(health))

    def _status(self) -> tuple[Status, list[str]]:
        is_blind = all(worker.monitor.sight != "ok" for worker in self._workers)
        causes = [
            f"{worker.camera.name}: {cause}"
            for worker in self._workers
            for cause in worker.monitor.causes() + worker.reporter.causes()
        ]
        causes += filter(None, [*self._publisher.causes(), *self._other_causes()])
        if time.time() < EARLIEST_UNIX_S:
            causes.append("the clock is not set")
        if not causes:
            return "ok", []
        return "blind" if is_blind else "degraded", [cause[:MAX_TEXT] for cause in causes]


def temperatures_c() -> dict[str, float]:
    """Return the temperature of each of the board's thermal zones."""
    found = {}
    for zone in THERMAL_ZONES.glob("thermal_zone*"):
        # A zone that is powered down fails to read, or reads as nothing.
        with suppress(OSError, ValueError, TypeError):
            found[(zone / "type").read_text().strip()] = int((zone / "temp").read_bytes()) / 1000
    return found


def _summary(status: Status, causes: Sequence[str], model: str) -> str:
    return f"{status}, model {model}{': ' if causes else ''}{'; '.join(causes)}"


def _dead_cameras(health: Health) -> str:
    """Name the cameras that give no new picture. `doctor` cannot read them while the service runs."""
    dead = [name for name, camera in health.cameras.items() if camera.sight in ("no frames", "frozen")]
    return f"; {systemd.DEAD_CAMERAS}{', '.join(dead)}" if dead else ""


def _figures(health: Health) -> str:
    """Format the main figures as `key=value`, which log collectors can parse."""
    figures = health.model_dump(include={"status", "delivered", "backlog", "unconfirmed", "discarded"})
    figures["temperature_c"] = max(health.temperatures_c.values(), default=None)
    for name, camera in health.cameras.items():
        figures |= {f"{name}.{key}": getattr(camera, key) for key in ("fps", "dropped", "latency_ms", "reconnects")}
    return " ".join(f"{key}={value}" for key, value in figures.items() if value is not None)
