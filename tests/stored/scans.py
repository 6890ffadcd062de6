"""Tiny images for the MONAI and TorchIO presets."""

import torch
import torchio as tio
from monai.data import MetaTensor


def voxels(size):
    """A volume of one channel that holds 1, 2 and so on along its first spatial axis."""
    return torch.arange(1.0, size + 1).reshape(1, size, 1, 1)


def monai_samples():
    """Two sizes, an entry of metadata that one image lacks, and values that are kept."""
    first = MetaTensor(voxels(4), meta={"site": "north", "dose": 2})
    second = MetaTensor(voxels(2), meta={"dose": 3})
    return [
        {"image": first, "image_meta_dict": {"id": 1, "tag": "x"}, "history": ["flip"]},
        {"image": second, "image_meta_dict": {"id": 2}, "history": []},
    ]


def torchio_subjects():
    """Two sizes. The second subject has images of two sizes, and the first was flipped."""
    first = tio.Subject(t1=tio.ScalarImage(tensor=voxels(4)), t2=tio.ScalarImage(tensor=voxels(4)))
    second = tio.Subject(t1=tio.ScalarImage(tensor=voxels(2)), t2=tio.ScalarImage(tensor=voxels(3)))
    return [tio.Flip(axes=0)(first), second]
