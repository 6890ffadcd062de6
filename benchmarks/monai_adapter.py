"""The MONAI preset beside MONAI's collators: on ragged scans, and on small equal patches."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from benchmarks.ring import Call, Collate, Ring, in_turn
from benchmarks.workload import Peer, Workload

_KEYS = ("image", "label")


def _scan(rng: Generator, index: int, sides: tuple[int, int] = (96, 128)) -> Any:
    """Return a scan and its label, as MONAI reads them from NIfTI files."""
    import nibabel
    from monai import transforms

    load = transforms.Compose(
        [
            transforms.LoadImaged(_KEYS, ensure_channel_first=True),
            transforms.Orientationd(_KEYS, axcodes="RAS", labels=None),
            transforms.ScaleIntensityd("image"),
            transforms.Flipd(_KEYS, spatial_axis=0),
        ]
    )
    shape, affine = rng.integers(*sides, 3, endpoint=True), np.diag([-1.0, 1.0, 2.5, 1.0])
    with tempfile.TemporaryDirectory() as folder:
        files = {key: Path(folder, f"{key}{index}.nii") for key in _KEYS}
        for key, high, dtype in (("image", 2000, np.int16), ("label", 4, np.uint8)):
            voxels = rng.integers(0, high, shape, dtype)
            nibabel.Nifti1Image(voxels, affine).to_filename(files[key])
        return load(files)


def _ours(ring: Ring, pad: bool = True) -> Call:
    from anybatch_adapters.monai import batcher

    return _with_new_dicts(batcher(pad=pad), ring)


def _theirs(ring: Ring) -> Call:
    from monai.data import pad_list_data_collate

    return _with_new_dicts(pad_list_data_collate, ring)


def _theirs_unpadded(ring: Ring) -> Call:
    from monai.data import list_data_collate

    return _with_new_dicts(list_data_collate, ring)


def _with_new_dicts(collate: Collate, ring: Ring) -> Call:
    # MONAI replaces the images in the dicts that it is given, so each call gets its own.
    return in_turn(lambda samples: collate([dict(sample) for sample in samples]), ring)


def _check(ours: Any, theirs: Any) -> None:
    from monai.data import decollate_batch

    assert ours.keys() == theirs.keys()
    for key in ours:
        assert (ours[key].shape, ours[key].dtype) == (theirs[key].shape, theirs[key].dtype)
        for a, b in zip(decollate_batch(ours[key]), decollate_batch(theirs[key]), strict=True):
            # Where MONAI's inverse would miss by a voxel, ours lies one further. The affines tell.
            offset = (torch.linalg.inv(a.affine) @ b.affine)[:3, 3]
            steps = offset.round().int().tolist()
            assert set(steps) <= {0, 1}
            torch.testing.assert_close(offset, offset.round())
            assert torch.equal(a.as_tensor(), b.as_tensor().roll(steps, (1, 2, 3)))
            assert a.meta.keys() == b.meta.keys()
            assert a.meta["filename_or_obj"] == b.meta["filename_or_obj"]
            for x, y in zip(a.applied_operations, b.applied_operations, strict=True):
                assert (x["class"], tuple(x["orig_size"])) == (y["class"], tuple(y["orig_size"]))


PRESET = Workload(
    "MONAI preset", _scan, 8, [Peer("pad_list_data_collate", _theirs)], ours=_ours, check=_check
)
PATCHES = Workload(
    "MONAI patches",
    partial(_scan, sides=(32, 32)),
    8,
    [Peer("list_data_collate", _theirs_unpadded)],
    ours=partial(_ours, pad=False),
    check=_check,
)
