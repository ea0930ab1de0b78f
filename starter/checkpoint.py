"""Save and load a network's weights. The package holds those of the shipped models, so training can go on from them."""

from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file, save
from torch import nn

SHIPPED = Path(__file__).with_name("weights")
DETECTOR_FILE = "detector.safetensors"
VERIFIER_FILE = "verifier.safetensors"

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, path: Path) -> None:
    """Write the weights in FP16, which halves the file."""
    weights = network.state_dict().items()
    halved = {name: (value.half() if value.is_floating_point() else value).contiguous() for name, value in weights}
    path.write_bytes(save(halved))


def load_weights(network: Network, path: Path) -> Network:
    """Read the weights into the network, and return it ready to run."""
    network.load_state_dict(load_file(path))
    return network.eval()
