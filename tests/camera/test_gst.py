import os
import subprocess
import sys

import pytest

UNWINDER = """
import ctypes
import drone_edge.camera.gst
first, gcc = (ctypes.cast(ctypes.CDLL(name)._Unwind_Resume, ctypes.c_void_p).value for name in (None, "libgcc_s.so.1"))
print(first == gcc)
"""


def test_libraries_loaded_after_gstreamer_unwind_with_gcc():
    assert subprocess.check_output([sys.executable, "-c", UNWINDER], text=True).strip() == "True"


DISPLAY = """
import ctypes, os, sys, webbrowser
import gi
gi.require_version("Gst", "1.0")
from gi.repository import Gst
if sys.argv[1] == "jetson":
    Gst.ElementFactory.find = lambda name: name
import drone_edge.camera.gst
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
print(getenv(b"DISPLAY"), os.environ["DISPLAY"], flush=True)
webbrowser.open("DISPLAY")
"""


@pytest.mark.parametrize(
    ("machine", "display", "is_hidden"),
    [("jetson", "localhost:10.0", True), ("jetson", ":0", False), ("desktop", "localhost:10.0", False)],
)
def test_a_forwarded_display_is_hidden_from_nvidias_elements_but_not_from_a_browser(machine, display, is_hidden):
    environment = os.environ | {"DISPLAY": display, "BROWSER": "printenv"}
    lines = subprocess.check_output([sys.executable, "-c", DISPLAY, machine], text=True, env=environment).splitlines()
    assert lines[:2] == [f"{None if is_hidden else display.encode()} {display}", display]
