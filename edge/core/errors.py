"""Errors whose message is written for the user. Any other exception is a bug."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class DroneEdgeError(Exception):
    """The job failed, or was refused on merit."""

    exit_status = 1


class InputError(DroneEdgeError):
    """A file, source or option is at fault."""

    exit_status = 2


def describe(error: "ValidationError") -> str:
    """One line that names each bad field. The values are left out, as they may be secrets."""
    return "; ".join(map(describe_problem, error.errors()))


def describe_problem(problem: "ErrorDetails") -> str:
    field, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
