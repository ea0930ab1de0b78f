"""The augmentations of Gishyan's paper and of MDDPE, which move the boxes with the pixels."""
