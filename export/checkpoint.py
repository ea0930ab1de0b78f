"""Read weights without running any code in the file, and load them into a network strictly."""

import argparse
import json
import pickle
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from drone_edge.core.errors import InputError

Weights = dict[str, torch.Tensor]

_WRAPPERS = ("model", "state_dict", "model_state_dict", "model_state", "net", "weights")
_PREFIXES = ("module.", "model.", "_orig_mod.")
_NAMES_SHOWN = 8
# Training scripts save their options and best score beside the weights. None of these runs any code.
_SCALAR = np.float64().__reduce__()[0]
_PLAIN_DATA: list[Any] = [argparse.Namespace, np.dtype, *(type(np.dtype(kind)) for kind in "?ilfd")]
_PLAIN_DATA += [(_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
# Run by the user, where the checkpoint's own code is installed.
_CONVERT_SCRIPT = (
    "import sys, pickle, torch; p = sys.argv[1]; "
    'c = pickle.load(open(p, "rb"), encoding="latin1") if p.endswith(".pkl") '
    'else torch.load(p, "cpu", weights_only=False); '
    f"c = next((c[k] for k in {json.dumps(_WRAPPERS)} if k in c), c) if isinstance(c, dict) else c; "
    'c = c.state_dict() if hasattr(c, "state_dict") else c; '
    'torch.save({k: torch.as_tensor(v) for k, v in c.items()}, p + ".weights.pt")'
)


def read_weights(path: Path) -> Weights:
    """Return a checkpoint's state dict in FP32, without any wrapper or name prefix."""
    stored = _load(path)
    while isinstance(stored, Mapping) and (key := next((k for k in _WRAPPERS if k in stored), None)):
        stored = stored[key]
    if not (isinstance(stored, Mapping) and stored and all(map(torch.is_tensor, stored.values()))):
        raise InputError(f"it holds no state dict, neither bare nor under {', '.join(_WRAPPERS)}")
    weights = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in stored.items()}
    while prefix := next((p for p in _PREFIXES if all(name.startswith(p) for name in weights)), None):
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    return weights


def _load(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(9)
    if not start:
        raise InputError("it is empty, so it was damaged or cut short")
    try:
        if start[8:] == b"{":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        if not start.startswith((b"PK", b"\x80")):
            raise InputError("it is neither a checkpoint nor an ONNX file") from None
        raise InputError(_conversion_advice(path)) from None
    except (RuntimeError, EOFError, ValueError, IndexError, KeyError, OSError, safetensors.SafetensorError):
        if path.suffix == ".pkl":
            raise InputError(_conversion_advice(path)) from None
        raise InputError("it is damaged, cut short or not a checkpoint") from None


def _conversion_advice(path: Path) -> str:
    quoted = shlex.quote(str(path))
    command = f"python -c {shlex.quote(_CONVERT_SCRIPT)} {quoted}"
    return f"it is a pickle that runs code. If you trust it, this writes {path.name}.weights.pt to export: {command}"


def load_strict(network: nn.Module, weights: Weights) -> None:
    """Copy the weights into the network. Raise `InputError` unless each is used and each parameter is filled."""
    wanted = {name: tensor for name, tensor in network.state_dict().items() if "num_batches_tracked" not in name}
    given = {name: tensor for name, tensor in weights.items() if "num_batches_tracked" not in name}
    shared = [name for name in wanted if name in given]
    problems = {
        "missing": [name for name in wanted if name not in given],
        "unexpected": [name for name in given if name not in wanted],
        "wrong shape": [
            f"{name} {tuple(given[name].shape)} for {tuple(wanted[name].shape)}"
            for name in shared
            if given[name].shape != wanted[name].shape
        ],
        "not finite": [name for name in shared if not given[name].isfinite().all()],
    }
    if found := [f"{kind}: {_abbreviate(names)}" for kind, names in problems.items() if names]:
        raise InputError(f"its weights do not fit the network; {'; '.join(found)}")
    with torch.no_grad():
        for name, tensor in wanted.items():
            tensor.copy_(given[name])


def _abbreviate(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def shape_of(weights: Weights, name: str) -> tuple[int, ...]:
    """Return a weight's shape. Raise `InputError` if it is missing."""
    if name not in weights:
        raise InputError(f"its weights do not fit the network; missing: {name}")
    return tuple(weights[name].shape)


def count_weights(weights: Weights, pattern: str) -> int:
    """Count the weights named `pattern.format(0)`, `pattern.format(1)` and so on."""
    return next(index for index in range(len(weights) + 1) if pattern.format(index) not in weights)
