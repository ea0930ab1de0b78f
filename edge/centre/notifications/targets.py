"""Read the addresses to notify, and send a message to one through Apprise."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode
from apprise.attachment.memory import AttachMemory
from apprise.conversion import convert_between

from drone_edge.centre.notifications.notice import Notice
from drone_edge.core.errors import InputError
from drone_edge.files import read_text

MAX_TARGETS = 100
MIN_READ_TIMEOUT_S = 30.0  # a receiver that accepts a message after the timeout gets it again

# These logs quote addresses. Apprise's is only matched against `_FAULTS`, for which its debug lines are needed.
logging.getLogger("urllib3").propagate = False
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").setLevel(logging.DEBUG)
_FAULTS = {
    r"Connection refused": "it refuses the connection",
    r"Name or service not known|name resolution|No address associated": "its host name is not found",
    r"certificate verify failed": "its certificate is not trusted",
    r"timed out": "it does not answer",
    r"Connection error": "the connection fails",
}
_STATUS = re.compile(r"(?:error=|Socket Exception: \(|': \(|was refused: )([345]\d\d)\b")  # of HTTP or SMTP
_REFUSALS = {"400", "403", "413", "415", "422", "550", "552", "554"}  # the statuses that a picture can cause

# These show even a plain text as Markdown, and Apprise does not escape it for them. Zulip has no escapes.
_ESCAPED_CHATS = {"Discord", "Fluxer", "Guilded", "Mattermost"}
_MARKDOWN_CHATS = {*_ESCAPED_CHATS, "Zulip"}
# A space without width goes at these places: in a call to a whole channel, and in a mail header's encoded word.
_BREAKS = re.compile(r"(?<=\B@)(?=(?:all|channel|everyone|here|room)\b)|(?<==)(?=\?[\w-]+\?[bq]\?)", re.IGNORECASE)
_MARKDOWN_BREAKS = re.compile(r"(?<=\B@)|(?<=\])(?=\()")  # in any mention, and in a link


class Outcome(NamedTuple):
    """The result of one attempt. A message that reached only some of its recipients is sent, and has a fault."""

    is_sent: bool
    fault: str | None = None
    is_refused: bool = False  # the message itself may be the cause


class Target:
    """One Apprise address. Its `name` has no part of the address, since any part may be a secret."""

    def __init__(self, url: str, origin: str) -> None:
        asset = AppriseAsset(
            app_id="drone-edge",
            async_mode=False,  # with this and no timeout, Apprise sends on the caller's thread
            service_timeout=0,
            interpret_emojis=False,
            http_redirects=False,  # a redirected POST becomes a GET, which succeeds without the message
        )
        service = Apprise.instantiate(url, asset)
        if re.search(r"[\s,]\w+://", url):
            raise InputError(f"{origin} has several addresses; give each by itself")
        if service is None or (service.port or 0) > 65535:
            raise InputError(
                f"{origin} is not an address that Apprise can use, such as jsons://host/path for a webhook;"
                " it is not shown as it may hold a secret"
            )
        service.optional = False  # or a failure would count as a success
        service.socket_read_timeout = max(service.socket_read_timeout, MIN_READ_TIMEOUT_S)
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.SPLIT
        self.id = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        self.name = f"{service.service_name} ({origin})"
        self.max_length: int = service.body_maxlen
        self._service = service

    def send(self, notice: Notice) -> Outcome:
        """Send a notice and wait for the answer. The picture is left out if the service takes none."""
        has_picture = notice.jpeg and self._service.attachment_support
        with Apprise(self._service, asset=self._service.asset).notify(
            title=self._literal(" ".join(notice.title.split())),
            body=self._literal(notice.body or notice.title),
            body_format=NotifyFormat.TEXT,
            notify_type=NotifyType.INFO if notice.kind == "test" else NotifyType.WARNING,
            attach=AttachMemory(notice.jpeg, "picture.jpg", "image/jpeg") if has_picture else None,
            log_level=logging.DEBUG,
        ) as result:
            return Outcome(True) if result else _failure([(entry.level, entry.message) for entry in result.logs()])

    def _literal(self, text: str) -> str:
        """Escape what the service would act on, and Apprise would let through."""
        name = str(self._service.service_name)
        text_format = self._service.resolve_format(NotifyFormat.TEXT)
        text = _BREAKS.sub("\N{ZERO WIDTH SPACE}", text)
        if text_format == NotifyFormat.MARKDOWN or name in _MARKDOWN_CHATS:
            text = _MARKDOWN_BREAKS.sub("\N{ZERO WIDTH SPACE}", text)
        if text_format == NotifyFormat.TEXT and name in _ESCAPED_CHATS:
            text = convert_between(NotifyFormat.TEXT, NotifyFormat.MARKDOWN, text)
        return text


def read_targets(urls: Sequence[str], files: Sequence[Path]) -> list[Target]:
    """Return the targets of `--notify` and of `--notify-file`, whose files have one address on each line."""
    addresses = [(url.strip(), f"--notify {number}") for number, url in enumerate(urls, 1)]
    for path in files:
        if ":/" in str(path):
            raise InputError("--notify-file takes a file; give an address with --notify")
        lines = [re.split(r"(?:^|\s)#", line)[0].strip() for line in read_text(path).splitlines()]
        found = [(line, f"{path.name}, line {number}") for number, line in enumerate(lines, 1) if line]
        if not found:
            raise InputError(f"{path} has no address; write one on each line")
        addresses += found
    if len(addresses) > MAX_TARGETS:
        raise InputError(f"{len(addresses)} addresses to notify are over the limit of {MAX_TARGETS}")
    targets = [Target(url, origin) for url, origin in addresses]
    return list({target.id: target for target in targets}.values())


def _failure(entries: list[tuple[str, str]]) -> Outcome:
    """Say why an attempt failed, from the levels and the lines of Apprise's log."""
    if any(level == "INFO" and line.startswith("Sent ") for level, line in entries):
        return Outcome(True, "only a part of the last message was accepted; check each recipient")
    # Other debug lines quote the message, which may say anything.
    text = "\n".join(line for level, line in entries if level != "DEBUG" or line.startswith("Socket Exception"))
    if status := _STATUS.search(text):
        return Outcome(False, f"it answers with error {status[1]}", is_refused=status[1] in _REFUSALS)
    fault = next((fault for pattern, fault in _FAULTS.items() if re.search(pattern, text)), None)
    return Outcome(False, fault or "the message is not accepted; check the address", is_refused=not fault)
