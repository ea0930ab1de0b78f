"""Train a small network for some seconds, until it finds generated silhouettes."""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert, sigmoid_focal_loss

from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop
from tests.support.families import COLOURS

_BATCH = 4


@cache
def _silhouettes():
    rng = np.random.default_rng(1)
    kinds = [shapes.multirotor, shapes.multirotor, shapes.airplane, lambda rng: shapes.bird(rng, 1)] * 10
    views = (shapes.View(rng.uniform(0, 3), rng.uniform(0.3, 0.6)) for _ in kinds)
    return [shapes.draw(kind(rng), view).getchannel("A") for kind, view in zip(kinds, views, strict=True)]


def labelled_picture(seed, side=128, largest=84):
    """Return RGB pixels, and a row of x1, y1, x2, y2 and the class for each object in them. The class is the colour."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), (114, 114, 114))
    image.paste(backdrop((side, side), rng), tuple((rng.integers(-30, 30, 2) * rng.integers(2)).tolist()))
    rows = []
    for _ in range(side // 32):
        size = round(20 * (largest / 20) ** rng.random())
        shape = _silhouettes()[rng.integers(40)].resize((size, size), Image.Resampling.BOX)
        shape = shape.crop(shape.getbbox())
        x, y = (int(rng.integers(side - extent)) for extent in shape.size)
        row = (x, y, x + shape.width, y + shape.height, int(rng.random() < 0.4))
        if all(x > x2 or y > y2 or row[2] < x1 or row[3] < y1 for x1, y1, x2, y2, _ in rows):
            image.paste(COLOURS[row[4]], (x, y), shape)
            rows.append(row)
    return np.array(image), torch.tensor(rows, dtype=torch.float32)


def matching_loss(boxes, scores, objects, matches):
    """Return the loss of one image's centres and sizes, and its class scores. Each object takes its nearest boxes."""
    wanted = box_convert(objects[:, :4], "xyxy", "cxcywh")
    errors = (boxes - wanted[:, None]).abs() / wanted[:, None, 2:].mean(2, keepdim=True)
    nearest = (errors.detach() @ torch.tensor([1, 1, 0.3, 0.3])).topk(matches, largest=False).indices
    targets = torch.zeros_like(scores)
    targets[nearest, objects[:, 4:].long()] = 1
    score_loss = sigmoid_focal_loss(scores.logit(1e-6), targets, alpha=0.6, reduction="sum")
    return (score_loss + errors.sum(2).gather(1, nearest).sum()) / nearest.numel()


def train(network, loss_of, steps, path, rate=0.01):
    """Return the network trained, or with the weights that an earlier run left at `path`.

    `loss_of` takes a batch of RGB levels and each image's objects.
    """
    if not path.exists():
        pictures = [labelled_picture(seed) for seed in range(300)]
        optimiser = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.15)
        network.train()
        for _ in range(steps):
            pixels, objects = zip(*(pictures[index] for index in torch.randint(300, (_BATCH,))), strict=True)
            optimiser.zero_grad()
            loss_of(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2).float(), objects).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5, foreach=True)
            optimiser.step()
            schedule.step()
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path))
    return network.eval()
