"""Images for upstream implementations, and a comparison with their detections."""

import numpy as np
import torch

from drone_edge.synthetic.sky import SkyScene


def scene(size, time_s=5.0):
    """Return an image of sky with blotches, so that no two places score alike."""
    rng = np.random.default_rng(round(time_s * 100))
    width, height = size
    blotches = rng.normal(0, 30, (height // 8 + 1, width // 8 + 1, 3)).repeat(8, 0).repeat(8, 1)[:height, :width]
    return (SkyScene(size).render(time_s) + blotches).clip(0, 255).astype(np.uint8)


def tensor(pixels, mean=0.0, std=255.0):
    """Return an image as a normalised NCHW tensor."""
    return torch.from_numpy(((pixels - np.float32(mean)) / np.float32(std)).transpose(2, 0, 1).copy())[None]


def assert_same(ours, theirs, at_least=10):
    """Assert that two sets of detections agree within half a pixel, and 0.001 in score."""
    theirs = np.asarray(theirs)
    theirs = theirs[(theirs[:, 2] > theirs[:, 0]) & (theirs[:, 3] > theirs[:, 1])]
    assert len(ours) == len(theirs) >= at_least, f"{len(ours)} detections for {len(theirs)}"
    is_close = (np.abs(ours[:, None] - theirs) <= (0.5, 0.5, 0.5, 0.5, 0.001, 0)).all(axis=2)
    missed = theirs[~is_close.any(axis=0)]
    extra = ours[~is_close.any(axis=1)]
    assert not len(missed) + len(extra), f"of {len(ours)}, {len(missed)} missed:\n{missed[:4]}\nextra:\n{extra[:4]}"
