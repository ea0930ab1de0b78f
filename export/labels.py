"""Read the value of `--labels`."""

import csv
import re
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.files import read_text

_ID_HEADINGS = {"", "id", "index", "idx", "class_id", "category_id", "label_id"}
_NAME_HEADINGS = ("name", "names", "class_name", "label_name", "category_name", "label", "class", "category")
_NUMBERED = re.compile(r"([0-9]+)(?:\s*[:;=]\s*|\s+)(\S.*)")


def parse_labels(text: str) -> tuple[str, ...]:
    """Return the class names in a list, or in the file that `text` names. They may be quoted or numbered."""
    is_file = text.lower().endswith((".txt", ".names", ".csv"))
    rows = _rows(read_text(Path(text)) if is_file else text)
    cells = [cell for row in rows for cell in row or [""]]
    if table := _table(rows):
        names = _by_number(table)
    elif all(numbered := [_NUMBERED.fullmatch(cell) for cell in cells]):
        names = _by_number([(match[1], _unquoted(match[2])) for match in numbered if match])
    elif any(numbered):
        raise InputError("--labels numbers only some of its names")
    elif len(rows) > 1 and any(cell.isdecimal() for row in rows if len(row) > 1 for cell in row):
        raise InputError("--labels is a table whose columns are not clear; head them id and name")
    else:
        has_heading = text.lower().endswith(".csv") and len(rows) > 1 and cells[0].lower() in _NAME_HEADINGS
        names = cells[has_heading:]
    if not names or not all(names):
        raise InputError("--labels has an empty name, so the classes after it would be misnumbered")
    return tuple(names)


def _rows(text: str) -> list[list[str]]:
    """Split text into lines and cells, without the brackets of a list or the quotes round a cell."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        text = text[1:-1].strip()
    lines = [line.strip().removesuffix(",") for line in text.splitlines()]
    delimiter = next((mark for mark in ",;\t" if mark in text), ",")
    try:
        return [list(map(_unquoted, row)) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as error:
        raise InputError(f"--labels cannot be read: {error}") from None


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"" else cell


def _table(rows: list[list[str]]) -> list[tuple[str, str]] | None:
    """Return the id and the name in each row of a table, or None if the rows are not such a table."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
        return None
    headings = [cell.lower().replace(" ", "_") for cell in rows[0]]
    name_column = next((headings.index(heading) for heading in _NAME_HEADINGS if heading in headings), None)
    if name_column is not None and len(rows) > 1:
        id_column = next((column for column, heading in enumerate(headings) if heading in _ID_HEADINGS), None)
        body = enumerate(rows[1:])
        return [(str(index) if id_column is None else row[id_column], row[name_column]) for index, row in body]
    is_id = [all(cell.isdecimal() for cell in column) for column in zip(*rows, strict=True)]
    if is_id in ([True, False], [False, True]):
        return [(row[is_id.index(True)], row[is_id.index(False)]) for row in rows]
    return None


def _by_number(pairs: list[tuple[str, str]]) -> list[str]:
    names = {number.lstrip("0") or "0": name for number, name in pairs}
    first = int("0" not in names)
    wanted = [str(number) for number in range(first, first + len(pairs))]
    if names.keys() != set(wanted):
        raise InputError("the ids in --labels must count up from 0 or 1, with no gap and no repeat")
    return [names[number] for number in wanted]
