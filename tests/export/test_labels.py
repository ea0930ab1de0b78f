import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.core.errors import InputError
from drone_edge.export.labels import parse_labels

NAMES = ("drone", "fixed wing")


@pytest.mark.parametrize(
    "text",
    [
        "drone, fixed wing",
        '"drone","fixed wing"',
        "'drone', 'fixed wing'",
        "['drone', 'fixed wing']",
        "{0: 'drone', 1: 'fixed wing'}",
        "1:fixed wing,0:drone",
    ],
)
def test_a_list_may_be_quoted_or_numbered(text):
    assert parse_labels(text) == NAMES


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "drone\nfixed wing\n"),
        ("names", '"drone"\r\n"fixed wing"\r\n'),
        ("txt", "0 drone\n1 fixed wing\n"),
        ("csv", "id,name\n0,drone\n1,fixed wing\n"),
        ("csv", '\ufeff"id","name"\r\n2,"fixed wing"\r\n1,"drone"\r\n'),
        ("csv", "Class Name;Class ID;colour\ndrone;0;red\nfixed wing;1;blue\n"),
        ("csv", ",name\n0,drone\n1,fixed wing\n"),
        ("csv", "0,drone\n1,fixed wing\n"),
        ("csv", "name\ndrone\nfixed wing\n"),
    ],
)
def test_a_file_may_be_a_list_or_a_table(tmp_path, suffix, text):
    (path := tmp_path / f"labels.{suffix}").write_text(text)
    assert parse_labels(str(path)) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty name"),
        ("drone\n\nbird", "empty name"),
        ("id,name\n0,drone\n2,bird", "no gap and no repeat"),
        ("id,name\n0,drone\n0,bird", "no gap and no repeat"),
        ("0 drone\nbird", "only some"),
        ("number,what\n0,drone\n1,bird", "head them id and name"),
    ],
)
def test_a_file_that_would_misnumber_the_classes_is_refused(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_labels(str(path))


@given(
    st.lists(st.from_regex(r"[a-zé][a-z0-9 ,;-]{0,8}[a-z]", fullmatch=True), min_size=1, max_size=6),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.randoms(use_true_random=False),
)
def test_any_table_of_ids_and_names_gives_its_names_in_order(tmp_path, names, quoting, random):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([("id", "name"), *random.sample(list(enumerate(names)), len(names))])
    (path := tmp_path / "labels.csv").write_text(text.getvalue())
    assert parse_labels(str(path)) == tuple(names)
