"""Errors whose message is written for the user. Any other exception is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class DroneEdgeError(Exception):
    """The work failed, or its result was not good enough to accept."""

    exit_status = 1


class InputError(DroneEdgeError):
    """A file, source or option is at fault."""

    exit_status = 2


@contextmanager
def prefixing_errors(subject: str) -> Iterator[None]:
    """Turn a failed validation, or an `InputError`, into an `InputError` whose message starts with `subject`."""
    from pydantic import ValidationError  # here, as `--help` loads this module and must answer at once

    try:
        yield
    except ValidationError as error:
        raise InputError(f"{subject}: {describe(error)}") from None
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def describe(error: "ValidationError") -> str:
    """Return one line that names each bad field. The values are left out, as they may be secrets."""
    return "; ".join(map(describe_problem, error.errors()))


def describe_problem(problem: "ErrorDetails") -> str:
    """Return one field's name and what is wrong with it."""
    field = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
