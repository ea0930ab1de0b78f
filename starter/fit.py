"""The training loop of every network."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from drone_edge.inference.cpu.backend import cores

log = logging.getLogger(__name__)

Generator = Callable[[np.random.Generator], Sequence]  # gives one example, as a few arrays or numbers

_CHUNK = 128  # how many examples a worker sends at once
_POOL_BYTES = {"cuda": 16 << 30, "cpu": 1 << 30}
_CPU_BATCH_DIVISOR = 8
_WARM_UP_FRACTION = 0.04
_LOG_EVERY_S = 30


def fit(
    network: nn.Module,
    loss: Callable[..., torch.Tensor],
    generate: Generator,
    *,
    rate: float,
    seconds: float,
    batch_size: int,
    pretrained_factor: float = 1,
) -> None:
    """Train a network for a time, in the mode that it is in, and on the GPU if there is one.

    `loss` takes a batch, and returns terms to add up. A CPU takes an eighth of `batch_size`, at a lower rate.
    `pretrained_factor` lowers the rate of pretrained layers, so that they keep what they know of other scenes.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        batch_size //= _CPU_BATCH_DIVISOR
        rate /= math.sqrt(_CPU_BATCH_DIVISOR)
    torch.backends.cudnn.benchmark = True
    network.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(_parameter_groups(network, pretrained_factor), weight_decay=0.05, fused=True)
    with _ExamplePool(generate, device) as pool:
        started = logged = time.monotonic()
        losses = []
        while (progress := (time.monotonic() - started) / seconds) < 1:
            schedule = min(progress / _WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
            for group in optimiser.param_groups:
                group["lr"] = rate * schedule * group["rate_factor"]
            terms = loss(*pool.sample(batch_size))
            optimiser.zero_grad()
            terms.sum().backward()
            optimiser.step()
            losses.append(terms.detach())
            if time.monotonic() - logged > _LOG_EVERY_S:
                means = torch.stack(losses).mean(0).cpu().numpy().round(3)
                log.info(
                    "%3.0f%%: %d examples made, %d more steps, loss %s", 100 * progress, pool.count, len(losses), means
                )
                logged = time.monotonic()
                losses = []
    network.to("cpu", memory_format=torch.contiguous_format).eval()


def _parameter_groups(network: nn.Module, pretrained_factor: float) -> list[dict]:
    """Group the parameters by the factor of their rate."""
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        groups.setdefault(pretrained_factor if "pretrained" in name else 1, []).append(parameter)
    return [{"params": group, "rate_factor": factor} for factor, group in groups.items()]


class _Chunks(IterableDataset):
    def __init__(self, generate: Generator) -> None:
        self._generate = generate

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        rng = np.random.default_rng(torch.initial_seed())
        while True:
            examples = [self._generate(rng) for _ in range(_CHUNK)]
            yield [np.array(column) for column in zip(*examples, strict=True)]


class _ExamplePool:
    """Keeps the latest examples on the device. Making one costs more than learning from it, so each is used again."""

    def __init__(self, generate: Generator, device: str) -> None:
        self.count = 0
        self._chunks = iter(DataLoader(_Chunks(generate), None, num_workers=max(cores() - 1, 1)))
        first = next(self._chunks)
        self._capacity = min(_POOL_BYTES[device] // sum(part.nbytes for part in first), 4096) * _CHUNK
        self._columns = [part.new_empty((self._capacity, *part.shape[1:]), device=device) for part in first]
        self._sampled = 0
        self._lock = threading.Condition()
        self._error: Exception | None = None
        self._is_open = True
        self._thread = threading.Thread(target=self._fill)
        self._add(first)

    def __enter__(self) -> "_ExamplePool":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_open = False
            self._lock.notify()
        self._thread.join()
        del self._chunks, self._columns

    def sample(self, size: int) -> list[torch.Tensor]:
        if self._error:
            raise self._error
        with self._lock:
            self._sampled += size
            self._lock.notify()
            rows = torch.randint(min(self.count, self._capacity), (size,), device=self._columns[0].device)
            return [column[rows] for column in self._columns]

    def _fill(self) -> None:
        try:
            while self._is_open:
                self._add(next(self._chunks))
                with self._lock:  # on a CPU, learning is the slower of the two and needs the cores
                    self._lock.wait_for(lambda: self.count < self._sampled / 2 + 16 * _CHUNK or not self._is_open)
        except Exception as error:
            self._error = error

    def _add(self, chunk: Sequence[torch.Tensor]) -> None:
        parts = [part.to(self._columns[0].device) for part in chunk]
        start = self.count % self._capacity
        with self._lock:
            for column, part in zip(self._columns, parts, strict=True):
                column[start : start + _CHUNK] = part
            self.count += _CHUNK
