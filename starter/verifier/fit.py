"""The training loop of both classifiers."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

BATCH_SIZE = 128
# Generating an example costs more than learning from it, so examples stay in a pool and are used again.
NEW_EXAMPLES_PER_STEP = 48
POOL_SIZE = 30_000


def fit(
    network: nn.Module,
    generate: Callable[[np.random.Generator], tuple],
    steps: int,
    rng: np.random.Generator,
    augment: Callable | None = None,
) -> None:
    """Train a classifier on the CPU.

    `generate` returns one example: the network's inputs, and then the class id. `augment` changes a batch of inputs.
    """
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps, pct_start=0.08)
    pool = [generate(rng) for _ in range(10 * BATCH_SIZE)]
    losses = []
    started = time.monotonic()
    for step in range(1, steps + 1):
        pool += [generate(rng) for _ in range(NEW_EXAMPLES_PER_STEP)]
        del pool[:-POOL_SIZE]
        examples = [pool[index] for index in rng.integers(len(pool), size=BATCH_SIZE)]
        *inputs, class_ids = zip(*examples, strict=True)
        batch = [torch.from_numpy(np.array(part)).float() for part in inputs]
        with torch.autocast("cpu", torch.bfloat16, enabled=batch[0].ndim == 4):  # paths need FP32, and images do not
            logits = network(*(augment(*batch) if augment else batch))
        loss = nn.functional.cross_entropy(logits.float(), torch.tensor(class_ids), label_smoothing=0.01)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 1000 == 0:
            print(f"step {step}, {time.monotonic() - started:.0f} s, loss {np.mean(losses[-1000:]):.3f}", flush=True)
    network.eval()
