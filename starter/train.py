"""Train the starter network: python -m starter.train DATA_FOLDER WEIGHTS.pt [--resume FIRST.pt]"""

import argparse
import os
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from starter.loss import centre_point_loss
from starter.network import GREY_MEAN, GREY_STD, StarterNetwork
from starter.pairs import PairGenerator

BATCH_SIZE = 128
SCHEDULE_FRACTION = 19 / 22  # training stops at a twentieth of the peak rate, and averaging does the rest


class BatchDataset(Dataset):
    """One batch for each training step. Each has its own seed, so it does not depend on the number of workers."""

    def __init__(self, generator: PairGenerator, steps: int, seed: int) -> None:
        self.generator = generator
        self.steps = steps
        self.seed = seed

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, step])
        cv2.setRNGSeed(int(rng.integers(2**31)))
        pairs, objects = zip(*(self.generator.generate(rng) for _ in range(BATCH_SIZE)), strict=True)
        return np.stack(pairs, axis=1), np.stack(objects)


def train(network: StarterNetwork, batches: BatchDataset, peak_rate: float, weights: Path) -> None:
    """Train the network, and save a moving average of its weights to the file `weights`."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.to(device, memory_format=torch.channels_last)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, peak_rate, round(len(batches) / SCHEDULE_FRACTION), pct_start=0.05
    )
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    loader = DataLoader(batches, None, num_workers=workers, pin_memory=device == "cuda")
    started = time.monotonic()
    for step, (pairs, objects) in enumerate(loader, 1):
        images = (pairs.to(device, non_blocking=True).flatten(0, 1)[:, None] - GREY_MEAN) / GREY_STD
        with torch.autocast(device, torch.bfloat16):
            maps = network.maps(*network.backbone(images).chunk(2))
        losses = centre_point_loss(maps, objects.to(device, non_blocking=True))
        optimiser.zero_grad()
        losses.sum().backward()
        optimiser.step()
        schedule.step()
        if step % 20 == 0:
            average.update_parameters(network)
        if step % 1000 == 0 or step == len(batches):
            print(f"step {step}, {time.monotonic() - started:.0f} s, loss {losses.detach().cpu().numpy()}", flush=True)
            torch.save(average.module.state_dict(), weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds halmstad/train.json and sky_stills/labels.json")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--resume", type=Path, help="the first stage's weights; runs the second, for INT8")
    args = parser.parse_args()
    steps = 1500 if args.resume else 19000
    peak_rate = 5e-4 if args.resume else 4e-3
    seed = 1 if args.resume else 0
    cv2.setNumThreads(0)  # the loader's processes already fill the cores
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    generator = PairGenerator(args.data, np.random.default_rng(seed))
    network = StarterNetwork()
    if args.resume:
        network.clip_activations().load_state_dict(torch.load(args.resume, map_location="cpu", weights_only=True))
    train(network, BatchDataset(generator, steps, seed), peak_rate, args.weights)


if __name__ == "__main__":
    main()
