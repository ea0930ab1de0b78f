"""The result of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """What one check found, and how to fix it.

    `fail` means that drones would be missed or not reported. `warn` means that the box does less than it could.
    """

    check: str
    status: Literal["ok", "skip", "warn", "fail"]
    detail: str
    fix: str | None = None

    def __str__(self) -> str:
        line = f"{self.status.upper() if self.fix else self.status:4}  {self.check:14}  {self.detail}"
        return f"{line}\n{'fix: ':>27}{self.fix}" if self.fix else line
