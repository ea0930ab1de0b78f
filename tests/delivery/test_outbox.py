import json

from hypothesis import given
from hypothesis import strategies as st

from drone_edge.contract import HeldRange, ReplayRequest, SequenceRange
from drone_edge.delivery.outbox import KEEP_S, LIVE_S, Centre, Outbox
from drone_edge.delivery.replay import ReplyDraft
from tests.support.alerts import BUILDER, add

ALERT_BYTES = add(Outbox()).size
CENTRE = Centre("console", 0)


def numbers(outbox, first, last):
    return SequenceRange(epoch=outbox.epoch, first=first, last=last)


def held(outbox):
    return [entry.sequence for entry in outbox.entries.values()]


def test_live_tracks_go_first_and_each_in_its_order():
    outbox = Outbox()
    for track, now_s in zip("abcb", (0, 0, LIVE_S, LIVE_S), strict=True):
        add(outbox, track_id=track, now_s=now_s)
    outbox.expire(LIVE_S + 1)
    assert [entry.sequence for entry in outbox.unsent_alerts()] == [3, 2, 4, 1]


def test_at_the_cap_snapshots_go_first_then_updates_and_each_is_counted():
    outbox = Outbox(round(4.5 * ALERT_BYTES))
    add(outbox, "new")
    outbox.add_snapshot("s", bytes(900), 0)
    for kind in ("update", "update", "update", "end", "new"):
        add(outbox, kind)
    assert (held(outbox), outbox.backlog, outbox.discarded) == ([1, 4, 5, 6], 4, 3)


def test_what_is_delivered_makes_room_first_and_is_no_loss():
    outbox = Outbox(round(3.5 * ALERT_BYTES))
    outbox.set_centre(CENTRE)
    for kind in ("update", "new", "end"):
        outbox.mark_sent(add(outbox, kind), 0)
    outbox.confirm(numbers(outbox, 2, 2), 0)
    add(outbox)
    assert (held(outbox), outbox.discarded) == ([1, 3, 4], 0)
    add(outbox)
    assert (held(outbox), outbox.discarded) == ([3, 4, 5], 1)


def test_only_what_is_delivered_expires():
    outbox = Outbox()
    outbox.set_centre(CENTRE)
    for track in "ab":
        outbox.mark_sent(add(outbox, track_id=track), 0)
        outbox.add_snapshot(track, b"jpeg", 0)
        outbox.mark_sent(outbox.snapshot(track), 0)
    add(outbox, track_id="c")
    outbox.confirm(numbers(outbox, 1, 1), 0)
    outbox.expire(KEEP_S - 1)
    assert len(outbox.entries) == 5
    outbox.expire(KEEP_S + 1)
    assert [entry.track_id for entry in outbox.entries.values()] == ["b", "b", "c"]
    assert outbox.held_ranges() == [HeldRange(epoch=outbox.epoch, first=2, last=3, unconfirmed=2)]
    outbox.set_centre(None)
    outbox.expire(KEEP_S + 1)
    assert (held(outbox), outbox.discarded) == ([3], 0)


def test_a_restored_copy_of_the_state_takes_a_new_epoch_once_a_centre_knows_more():
    outbox = Outbox()
    first = add(outbox)
    outbox.confirm(numbers(outbox, 1, 5), 0)
    assert add(outbox).epoch != first.epoch


@given(
    st.lists(st.tuples(st.sampled_from(["new", "update", "snapshot", "send", "confirm", "centre"]), st.integers(1, 9)))
)
def test_the_counts_and_the_cap_hold_after_any_steps(steps):
    outbox = Outbox(5 * ALERT_BYTES)
    for step, number in steps:
        if step == "snapshot":
            outbox.add_snapshot(f"t-{number % 3}", bytes(200 * number), 0)
        elif step == "send":
            for entry in list(outbox.entries.values())[::number]:
                outbox.mark_sent(entry, 1)
        elif step == "confirm":
            outbox.confirm(numbers(outbox, number, min(number + 2, outbox.sequence)), 1)
        elif step == "centre":
            outbox.set_centre(CENTRE if number % 2 else None)
        else:
            add(outbox, step, f"t-{number % 3}")
        entries = outbox.entries.values()
        assert sum(entry.size for entry in entries) <= 5 * ALERT_BYTES
        assert {*outbox.unsent_alerts(), *outbox.unsent_snapshots()} == {e for e in entries if e.sent_s is None}
        assert outbox.unconfirmed == sum(not (entry.is_snapshot or entry.confirmed_s) for entry in entries)


def reply_to(outbox, max_bytes=10**6, is_complete=True, **request):
    draft = ReplyDraft(outbox, ReplayRequest(**request), 100, max_bytes=max_bytes, is_complete=is_complete)
    return draft.finish(BUILDER.topic)


@given(st.lists(st.sampled_from(["kept", "lost", "old"]), min_size=1, max_size=40), st.integers(1500, 9000))
def test_replies_account_for_every_number_once_and_fit_the_broker(fates, max_bytes):
    outbox = Outbox()
    for fate, entry in [(fate, add(outbox)) for fate in fates]:
        if fate == "lost":
            outbox.remove(entry)
        outbox.confirm(numbers(outbox, entry.sequence, entry.sequence), 10 if fate == "old" else 90)
    told = {}
    while len(told) < len(fates):
        reply = reply_to(outbox, max_bytes, earlier=[numbers(outbox, len(told) + 1, len(fates))], session_age_s=50)
        news = [(json.loads(text)["data"]["sequence"], "kept") for text in reply.alerts]
        for fate, ranges in {"lost": reply.lost, "old": reply.skipped}.items():
            news += [(number, fate) for each in ranges for number in range(each.first, each.last + 1)]
        assert sorted(dict(news)) == list(range(len(told) + 1, len(told) + 1 + len(news))) != []
        assert len(reply.model_dump_json()) <= max_bytes
        told |= dict(news)
    assert [told[number] for number in sorted(told)] == fates


def test_a_reply_tells_a_snapshot_that_may_come_from_one_that_will_not():
    outbox = Outbox()
    add(outbox, "new", "open")
    outbox.add_snapshot("made", b"\xff\xd8", 0)
    reply = reply_to(outbox, snapshots=["open", "made", "gone"])
    assert (reply.snapshots, reply.later_snapshots) == ({"made": b"\xff\xd8", "gone": None}, ["open"])


def test_nothing_is_called_lost_that_another_box_or_an_unread_disk_may_hold():
    other = SequenceRange(epoch="other", first=1, last=2**53)
    assert reply_to(Outbox(), missing=[other]).lost == [other]
    reply = reply_to(Outbox(), is_complete=False, missing=[other], snapshots=["t"])
    assert (reply.lost, reply.snapshots) == ([], {})
