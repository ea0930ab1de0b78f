"""Split the URL of a network camera, whose password may be anywhere in it and need not be encoded."""

import re
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from drone_edge.core.errors import InputError


class Address(NamedTuple):
    """A URL, apart from its login. Only `shown` is safe to log."""

    location: str
    user: str | None
    password: str
    shown: str  # the scheme, and the host and port if they are certainly that

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Return the parts of a URL, or raise an `InputError` that does not quote it.

        An @ after the first slash may end a password that has a slash, or be part of a path such as `/password=a@b`.
        """
        scheme, _, rest = url.partition("://")
        scheme = scheme.lower()
        authority = re.split("[/?#]", rest, maxsplit=1)[0]
        login, _, location = rest.rpartition("@")
        ends_in_path = len(login) > len(authority)
        is_in_value = "=" in login[len(authority) :]
        readings = [(login, location)]
        if ends_in_path:
            standard_login, _, host = authority.rpartition("@")
            standard = standard_login, host + rest[len(authority) :]
            if ":" not in authority:  # so no password has begun
                readings = [standard]
            else:
                readings.insert(0 if is_in_value else 1, standard)
        valid = [(login, location, parts) for login, location in readings if (parts := _split(location))]
        if not valid:
            raise InputError(
                f"an address is {scheme}://[user:password@]host[:port]/path;"
                " this one is not, and is not shown as it may hold a password"
            )
        login, location, parts = valid[0]
        is_certain = len(valid) == 1 and not (is_in_value and len(readings) > 1 and login == readings[1][0])
        user, _, password = map(unquote, login.partition(":"))
        shown = f"{scheme}://{parts.netloc if is_certain else '...'}"
        return cls(f"{scheme}://{location}", user if login else None, password, shown)


def _split(location: str) -> SplitResult | None:
    """Return the parts of `host[:port]/path`, or None if it does not start with a host and a port."""
    try:
        parts = urlsplit(f"//{location}")
        is_valid = re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and parts.port != 0
    except ValueError:
        return None
    return parts if is_valid else None
