import pytest

pytest.importorskip("timm")


@pytest.fixture
def few_backgrounds(monkeypatch):
    monkeypatch.setattr("drone_edge.starter.synthesis.library.GENERATED_BACKGROUNDS", 6)
