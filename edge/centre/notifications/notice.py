"""A notice, and the wording of one that is late or that sums up others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

LATE_S = 30.0
MAX_SUMMARY_LINES = 20

Kind = Literal["incident", "unanswered", "node", "test"]
_PLURALS = {"incident": "incidents", "unanswered": "unanswered incidents", "node": "changes of nodes", "test": "tests"}


@dataclass(frozen=True)
class Notice:
    """Something to tell people. The title and the body are plain text."""

    key: str  # a second notice with the same key is ignored
    kind: Kind
    site: str
    title: str
    body: str
    jpeg: bytes | None = None
    time_s: float = 0.0  # the Unix time at which it happened; 0 for the time at which it is stored
    lost_nodes: Mapping[str, bool] = field(default_factory=dict)  # the nodes that it calls lost (True) or recovered


def dated(notice: Notice, now_s: float) -> Notice:
    """Return the notice, with its time at the start of its body if it is late."""
    if now_s - notice.time_s < LATE_S:
        return notice
    return replace(notice, body=f"Sent late. This happened at {local_time(notice.time_s)}.\n{notice.body}")


def summary(newest: Sequence[Notice], count: int, max_length: int) -> Notice:
    """Return one notice that stands for `count` of one kind, of which `newest` are the last, newest first.

    It lists as many as fit in `max_length` characters, but at least one, and it has the newest picture.
    """
    sites = {notice.site for notice in newest}
    site = newest[0].site if len(sites) == 1 and count == len(newest) else ""
    title = f"{count} {_PLURALS[newest[0].kind]}" + (f" at {site}" if site else "")
    lines = [f"{local_time(notice.time_s)}: {notice.title}" for notice in newest[:MAX_SUMMARY_LINES]]
    while True:
        rest = [f"And {count - len(lines)} earlier."] if count > len(lines) else []
        body = "\n".join(lines + rest)
        if len(lines) == 1 or len(f"{title}\r\n{body}") <= max_length:
            break
        lines.pop()
    jpeg = next((notice.jpeg for notice in newest if notice.jpeg), None)
    return replace(newest[0], site=site, title=title, body=body, jpeg=jpeg)


def local_time(unix_s: float) -> str:
    """Format a time in this computer's time zone."""
    return datetime.fromtimestamp(unix_s).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
