"""Report the progress of long work as log lines, which read the same in a terminal and in a journal."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

log = logging.getLogger(__name__)

LOG_INTERVAL_S = 5.0
Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterator[Item]:
    """Yield the items, and log every few seconds how many are done."""
    total = f" of {len(items)}" if isinstance(items, Sized) else ""
    logged_s = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - logged_s >= LOG_INTERVAL_S:
            log.info("%s: %d%s", description, done, total)
            logged_s = time.monotonic()
        yield item
