"""Find a V4L2 camera again after the kernel has given it another number."""

import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

LINKS = Path("/dev/v4l")


class _Cache(BaseModel):
    boot: str
    # For each address, udev's links to its device: those by port, and those by make and serial number.
    links: dict[str, tuple[list[Path], list[Path]]]


class DeviceRegistry:
    """Remembers which V4L2 device belongs to each address in the settings.

    A node's cameras share one, so that no camera opens another's device and reports with the wrong pose and zones.
    The file at `cache_path` keeps the devices of `addresses` over a restart. It is ignored after a reboot, when the
    kernel numbers all cameras again.
    """

    def __init__(self, cache_path: Path | None = None, boot: str = "", addresses: Collection[str] = ()) -> None:
        self._cache_path = cache_path
        self._boot = boot
        self._lock = threading.Lock()
        self._links = {}
        with suppress(OSError, ValidationError):
            cache = _Cache.model_validate_json(cache_path.read_bytes()) if cache_path else None
            if cache and cache.boot == boot:
                self._links = {address: links for address, links in cache.links.items() if address in addresses}

    def remember(self, address: str, found: str) -> None:
        """Record that the camera which the settings call `address` has just given a frame at the path `found`."""
        device = Path(found).resolve()
        by_port = _links_to(device, "by-path")
        by_id = _links_to(device, "by-id")
        with self._lock, suppress(OSError):
            self._links[address] = by_port, by_id
            if self._cache_path:
                self._cache_path.write_text(_Cache(boot=self._boot, links=self._links).model_dump_json())

    def find(self, address: str) -> str | None:
        """Return the present path of a camera, or None if it is absent. An address that is a link is returned as it is.

        The camera's old port is tried before its id, since cameras of one make often have the same id.
        """
        if Path(address).is_symlink():
            return address
        by_port, by_id = self._links.get(address, ([], []))
        taken = {link.resolve() for name, (links, _) in self._links.copy().items() if name != address for link in links}
        paths = (*by_port, *by_id, Path(address))
        return next((str(path) for path in paths if path.exists() and path.resolve() not in taken), None)


def _links_to(device: Path, folder: str) -> list[Path]:
    return [link for link in sorted(LINKS.glob(f"{folder}/*")) if link.resolve() == device]
