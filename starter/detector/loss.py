"""The centre-point loss: where objects are, how large, and of which class."""

import torch
from torch.nn import functional

STRIDE = 8
ANCHOR_PX = 24
NEGATIVE_WEIGHT = 2.0  # real frames are far emptier than the training examples


def centre_point_loss(maps: tuple[torch.Tensor, ...], objects: torch.Tensor) -> torch.Tensor:
    """Return the objectness, box and class losses, each a mean over the objects.

    `objects` has the rows that `examples.generate` returns. Rows with no width are padding.
    """
    deltas, object_logits, class_logits = (part.float().flatten(2) for part in maps)
    centres_px = (torch.arange(maps[0].shape[-1], device=objects.device) + 0.5) * STRIDE
    cells = torch.stack(torch.meshgrid(centres_px, centres_px, indexing="xy")).flatten(1)

    # Each cell is assigned to the object whose Gaussian is highest there.
    offsets = objects[..., :2, None] + 0.5 - cells
    sigmas = (objects[..., 2:4, None] / 7).clamp(min=0.6 * STRIDE)
    gaussians = (-0.5 * (offsets / sigmas).square().sum(2)).exp() * (objects[..., 2:3] > 0)
    heatmap, assigned = gaussians.max(dim=1)
    targets = objects.transpose(1, 2).gather(2, assigned[:, None].expand(-1, 6, -1))
    offset = targets[:, :2] + 0.5 - cells
    is_centre = (offset.abs().amax(1) <= STRIDE / 2) & (heatmap > 0)
    object_count = is_centre.sum().clamp(min=1)

    logits = object_logits[:, 0]
    positive_loss = -functional.logsigmoid(logits) * (1 - logits.sigmoid())
    negative_loss = -NEGATIVE_WEIGHT * functional.logsigmoid(-logits) * logits.sigmoid() * (1 - heatmap) ** 4
    object_loss = torch.where(is_centre, positive_loss, negative_loss).sum() / object_count

    # Cells round a centre learn its box too, so that NMS removes them.
    weights = heatmap * (heatmap > 0.05)
    target_deltas = torch.cat([offset / ANCHOR_PX, (targets[:, 2:4].clamp(min=1) / ANCHOR_PX).log()], dim=1)
    box_errors = functional.smooth_l1_loss(deltas, target_deltas, beta=0.1, reduction="none").sum(1)
    box_loss = (box_errors * weights).sum() / weights.sum().clamp(min=1)

    class_ids = targets[:, 4].long()
    class_weights = targets[:, 5]
    class_errors = functional.cross_entropy(class_logits, class_ids, reduction="none", label_smoothing=0.03)
    class_loss = (class_errors * weights * class_weights).sum() / (weights * class_weights).sum().clamp(min=1)
    return torch.stack([object_loss, 0.5 * box_loss, 1.5 * class_loss])
