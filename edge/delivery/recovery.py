"""Rebuild an outbox from what earlier runs left in its file and in the journal."""

import logging
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from drone_edge.alerts.events import end_event
from drone_edge.contract import AlertEvent
from drone_edge.delivery.journal import Leftover, Record
from drone_edge.delivery.outbox import Outbox
from drone_edge.delivery.outbox_file import Contents

log = logging.getLogger(__name__)


def recover(outbox: Outbox, contents: Contents, leftover: Leftover | None, now_s: float) -> None:
    """Add the messages of earlier runs to an outbox, and end the alerts that they left open."""
    state = contents.state
    unwritten = _unwritten(contents, leftover.records) if leftover else []
    last_used = _last_used(contents, leftover)
    if not outbox.sequence:  # if the file could not be read at first, this run has its own epoch by now
        outbox.sequence = last_used or state.sequence
        if last_used is not None:
            outbox.epoch = state.epoch
    outbox.discarded += state.discarded
    if last_used:  # the journal was full, or the file is an older copy
        kept = sum(record.event.data.epoch == state.epoch for record in unwritten)
        outbox.discarded += last_used - state.sequence - kept
    outbox.set_centre(outbox.centre or state.centre)
    outbox.restore(contents.entries, now_s)
    for record in unwritten:
        outbox.add_event(record.event, record.captured_s, now_s)
    if left_open := _left_open(contents, unwritten):
        log.warning("ending %d alerts that the last run left open", len(left_open))
    for event in left_open:
        outbox.add_alert(partial(end_event, event), None, now_s)


def _last_used(contents: Contents, leftover: Leftover | None) -> int | None:
    """Return the last number of the file's epoch that may have been sent, or None if that is unknown."""
    state = contents.state
    if not leftover:
        # Even a file that was closed in good order may be an older copy. Format 1 had no journal to ask.
        return state.sequence if contents.is_migrated else None
    return leftover.sequence if leftover.epoch == state.epoch and leftover.sequence >= state.sequence else None


def _unwritten(contents: Contents, records: list[Record]) -> list[Record]:
    """Return the records that the file never got. A kill may have come between a commit and its trim."""
    state = contents.state
    held = {(entry.epoch, entry.sequence) for entry in contents.entries} if records else set()

    def is_written(event: AlertEvent) -> bool:
        data = event.data
        return (data.epoch, data.sequence) in held or (data.epoch == state.epoch and data.sequence <= state.sequence)

    return [record for record in records if not is_written(record.event)]


def _left_open(contents: Contents, unwritten: list[Record]) -> list[AlertEvent]:
    """Return the last alert of each track that has no `end`."""
    events = []
    for payload in contents.open_alerts:
        with suppress(ValidationError):  # a damaged row must not keep the service from starting
            events.append(AlertEvent.model_validate_json(payload))
    events += [record.event for record in unwritten]
    last_by_track = {event.data.track_id: event for event in events}
    return [event for event in last_by_track.values() if not event.type.endswith("end")]
