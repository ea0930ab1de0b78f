"""Keep a forwarded X display, as from `ssh -X`, away from NVIDIA's elements. They cannot get EGL from it."""

import os
import sys
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def forwarded_display_hidden(must_stay_hidden: Callable[[], bool]) -> Iterator[None]:
    """Hide a forwarded `DISPLAY` from C libraries for a `with` block, and for good if `must_stay_hidden` then says so.

    `os.environ` keeps it, and a browser that `webbrowser` opens gets it.
    """
    display = os.environ.get("DISPLAY", "")
    if display.rpartition(":")[0] in ("", "unix"):
        yield
        return
    os.unsetenv("DISPLAY")
    is_for_good = False
    try:
        yield
        is_for_good = must_stay_hidden()
    finally:
        if is_for_good:
            command = ["env", f"DISPLAY={display}", sys.executable, "-m", "webbrowser", "%s"]
            webbrowser.register("forwarded", None, webbrowser.GenericBrowser(command), preferred=True)
        else:
            os.putenv("DISPLAY", display)
