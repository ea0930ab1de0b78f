"""The `add-user` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, prompt

from drone_edge.cli import shared


def add_user(
    name: Annotated[str, Argument(metavar="NAME", help="The name that the user logs in with.")],
    users: Annotated[Path, Option(metavar="FILE", help="The console's file of users. It is made if there is none.")],
) -> None:
    """Add a user of the console, or change a password. It asks for the password, or reads it from a pipe."""
    from drone_edge.centre.console.users import MAX_PASSWORD_LENGTH, set_password

    if sys.stdin.isatty():
        password = prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.buffer.read(8 * MAX_PASSWORD_LENGTH).decode("utf-8-sig", "surrogateescape")
    set_password(users, name.strip(), password.strip())  # as the login form strips them
    shared.show(f"The password of {name.strip()} is saved in {users}.")
