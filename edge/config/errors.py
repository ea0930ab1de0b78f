"""Say what is wrong with the settings, on which line of the config, and what may have been meant."""

import difflib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import tomli
from pydantic import BaseModel, ValidationError

from drone_edge.core.errors import describe_problem
from drone_edge.files import read_text

MAX_SHOWN = 3
_UNKNOWN_KEY = "extra_forbidden"


def explain(error: ValidationError, model: type[BaseModel], config: Path | None, overridden: Collection[str]) -> str:
    """Return a message for the first few problems. Values are left out, as they may be secrets.

    `overridden` has the top-level keys that did not come from the file, and so have no line number.
    """
    problems = error.errors()
    # A mistyped key also shows as a missing one, so unknown keys are reported alone.
    unknown = [problem for problem in problems if problem["type"] == _UNKNOWN_KEY]
    lines = []
    for problem in (unknown or problems)[:MAX_SHOWN]:
        keys = [step for step in problem["loc"] if isinstance(step, str) and step != "[key]"]
        text = f"{'.'.join(keys)}: {_suggest(model, keys)}" if unknown else describe_problem(problem)
        if config and keys and keys[0] not in overridden:
            line = _line_of(read_text(config), keys[:-1] if problem["type"] == "missing" else keys)
            location = f"{config}, line {line}" if line else str(config)
            text = f"in {location}: {text}"
        lines.append(text)
    return f"bad setting {'; '.join(lines)}"


def _suggest(root: type[BaseModel], keys: Sequence[str]) -> str:
    """Say what may have been meant by an unknown key."""
    model = root
    for key in keys[:-1]:
        if key in model.model_fields:
            model = _model_in(model.model_fields[key].annotation) or model
    if keys[-1].replace("-", "_") in root.model_fields.keys() - model.model_fields.keys():
        return "this key belongs above the first [table]"
    (nearest,) = difflib.get_close_matches(keys[-1][:100].lower(), model.model_fields, 1, cutoff=0)
    return f"no such key; the nearest is {nearest}"


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Return the first pydantic model in a type annotation."""
    if hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _line_of(text: str, keys: Sequence[str]) -> int | None:
    """Return the line on which a nested key is set.

    tomli keeps no positions. So each use of the key's name is replaced with its line number, and the text is parsed.
    """
    *tables, key = keys
    spelling = "[-_]".join(map(re.escape, re.split("[-_]", key)))
    key_pattern = re.compile(rf"""(?<![\w-]){spelling}(?=["']?[ \t]*[=.\]])""")
    marked = "\n".join(key_pattern.sub(f"at-line-{number}", line) for number, line in enumerate(text.split("\n"), 1))
    with suppress(tomli.TOMLDecodeError, KeyError, TypeError, ValueError):
        table = tomli.loads(marked)
        for name in tables:
            table = table[name]
        return min(int(name.removeprefix("at-line-")) for name in table if name.startswith("at-line-"))
    return None
