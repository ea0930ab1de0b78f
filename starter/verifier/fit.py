"""The training loop of both classifiers."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

BATCH, FRESH, POOL = 128, 48, 30_000  # composing a sample costs more than learning from it, so each is used again

Sample = Callable[[np.random.Generator], tuple]  # a network's inputs, and then the kind


def fit(network: nn.Module, sample: Sample, steps: int, rng: np.random.Generator, vary: Callable | None = None) -> None:
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps, pct_start=0.08)
    pool, losses, started = [sample(rng) for _ in range(10 * BATCH)], [], time.monotonic()
    for step in range(1, steps + 1):
        pool += [sample(rng) for _ in range(FRESH)]
        del pool[:-POOL]
        *inputs, kinds = zip(*(pool[n] for n in rng.integers(len(pool), size=BATCH)), strict=True)
        batch = [torch.from_numpy(np.array(part)).float() for part in inputs]
        with torch.autocast("cpu", torch.bfloat16, enabled=batch[0].ndim == 4):  # only images can spare the precision
            logits = network(*(vary(*batch) if vary else batch))
        loss = nn.functional.cross_entropy(logits.float(), torch.tensor(kinds), label_smoothing=0.01)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 1000 == 0:
            print(f"step {step}, {time.monotonic() - started:.0f} s, loss {np.mean(losses[-1000:]):.3f}", flush=True)
    network.eval()
