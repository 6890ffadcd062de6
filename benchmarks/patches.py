"""The MONAI preset beside `list_data_collate`, on small patches of one size."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from benchmarks.ring import Call, Ring, in_turn
from benchmarks.workload import Peer, Workload

_KEYS = ("image", "label")


def _crops(rng: Generator, index: int) -> list[Any]:
    """Four crops of a scan and its labels, 32 voxels a side, as MONAI's transform lists them."""
    from monai.data import MetaTensor
    from monai.transforms import RandSpatialCropSamplesd

    scan = {key: MetaTensor(rng.random((1, 48, 48, 48), np.float32)) for key in _KEYS}
    crop = RandSpatialCropSamplesd(_KEYS, roi_size=32, num_samples=4)
    return crop.set_random_state(int(rng.integers(2**31)))(scan)


def _ours(ring: Ring) -> Call:
    from anybatch_adapters.monai import batcher

    return in_turn(batcher(), ring)


def _theirs(ring: Ring) -> Call:
    from monai.data import list_data_collate

    return in_turn(list_data_collate, ring)


def _check(ours: Any, theirs: Any) -> None:
    assert ours.keys() == theirs.keys()
    for key in ours:
        assert torch.equal(ours[key].as_tensor(), theirs[key].as_tensor())
        assert torch.equal(ours[key].affine, theirs[key].affine)
        assert ours[key].applied_operations == theirs[key].applied_operations


WORKLOAD = Workload(
    "MONAI preset, small patches",
    _crops,
    4,
    [Peer("list_data_collate", _theirs)],
    ours=_ours,
    check=_check,
)
