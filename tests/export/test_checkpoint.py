import argparse
import pickle
import shlex
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import safetensors.torch
import torch

from drone_edge.core.errors import InputError
from drone_edge.export.checkpoint import load_strict, read_weights
from drone_edge.model.checkpoints import pickled_framework

LAYER = torch.nn.Sequential(torch.nn.Linear(2, 3)).half().float()
WEIGHTS = LAYER.state_dict()


def assert_read(path):
    torch.testing.assert_close(read_weights(path), dict(WEIGHTS), rtol=0, atol=0)


@pytest.mark.parametrize(
    "stored",
    [
        WEIGHTS,
        {
            "args": argparse.Namespace(lr=1),
            "best": np.float32(0.5),
            "optimizer": {},
            "model": {f"module.{name}": value.half() for name, value in WEIGHTS.items()},
        },
        {"state_dict": {f"model._orig_mod.{name}": value for name, value in WEIGHTS.items()}},
    ],
)
def test_wrappers_prefixes_and_fp16_just_work(tmp_path, stored):
    torch.save(stored, tmp_path / "c.pt")
    assert_read(tmp_path / "c.pt")


def test_the_format_before_torch_1_6_is_read_or_gets_a_command_that_works(tmp_path):
    torch.save(WEIGHTS, path := tmp_path / "c.pt", _use_new_zipfile_serialization=False)
    try:
        assert_read(path)
    except InputError as refusal:  # torch 2.16 no longer reads it safely
        subprocess.run([sys.executable, *shlex.split(str(refusal).partition(": python ")[2])], check=True)
        assert_read(tmp_path / "c.pt.weights.pt")


def test_safetensors(tmp_path):
    safetensors.torch.save_file(WEIGHTS, tmp_path / "c.bin")
    assert_read(tmp_path / "c.bin")


@pytest.mark.parametrize("name", ["whole network.pt", "with arguments.pt", "zoo.pkl"])
def test_a_pickle_that_needs_code_is_refused_with_a_command_that_works(tmp_path, name):
    path = tmp_path / name
    if name == "zoo.pkl":
        path.write_bytes(pickle.dumps({"model": {key: value.numpy() for key, value in WEIGHTS.items()}}))
    else:
        torch.save(LAYER if "whole" in name else {"model": WEIGHTS, "args": Fraction(1)}, path)
    with pytest.raises(InputError, match="a pickle that runs code") as refusal:
        read_weights(path)
    subprocess.run([sys.executable, *shlex.split(str(refusal.value).partition(": python ")[2])], check=True)
    assert_read(tmp_path / f"{name}.weights.pt")


def test_an_ultralytics_checkpoint_is_recognised_without_loading_it(tmp_path):
    torch.save({"model": pytest.importorskip("ultralytics.nn.modules").Conv(1, 1)}, tmp_path / "best.pt")
    assert pickled_framework(tmp_path / "best.pt") == "ultralytics"


@pytest.mark.parametrize("length", [0, 5, 300])
def test_a_damaged_file_is_named(tmp_path, length):
    torch.save(WEIGHTS, tmp_path / "c.pt")
    (tmp_path / "c.pt").write_bytes((tmp_path / "c.pt").read_bytes()[:length])
    with pytest.raises(InputError, match=r"damaged.* cut short"):
        read_weights(tmp_path / "c.pt")


def test_mismatched_weights_are_all_named():
    with pytest.raises(
        InputError, match=r"missing: 0.bias; unexpected: extra; wrong shape: 0.weight \(9,\) for \(3, 2\)"
    ):
        load_strict(LAYER, {"0.weight": torch.zeros(9), "extra": torch.zeros(1)})
