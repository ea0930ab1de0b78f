"""A pytest plugin for `scripts/test-pins`. It skips the tests that need more than that environment has.

That has no CUDA compiler, and may have only GStreamer's base elements, or no GStreamer.
"""

import re

import pytest

_LACKS_GSTREAMER = re.compile(r"^E .*(GStreamer's Python bindings are missing|: no element \")", re.MULTILINE)


@pytest.fixture(autouse=True)
def without_gpu_stand_ins(request, monkeypatch):
    from tests.support import tensorrt_stand_in

    def skip(*_, **__):
        pytest.skip("needs the CUDA compiler")

    if "make_gpu" in request.fixturenames:
        skip()
    monkeypatch.setattr(tensorrt_stand_in, "install", skip)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_for_gstreamer((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_for_gstreamer((yield), item)


def _skip_for_gstreamer(report, node):
    if report.failed and _LACKS_GSTREAMER.search(report.longreprtext):
        report.outcome = "skipped"
        report.longrepr = (str(node.path), None, f"{node.name} needs more of GStreamer")
    return report
