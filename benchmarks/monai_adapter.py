"""The MONAI adapter beside `pad_list_data_collate`, on ragged scans with their labels."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from monai import transforms
from monai.data import decollate_batch, pad_list_data_collate

from anybatch_adapters.monai import batcher

_KEYS = ("image", "label")


def contenders() -> tuple[Callable[[], Any], Callable[[], Any], Callable[[Any, Any], None]]:
    """Return our call, MONAI's call, and a function that asserts that their results agree."""
    samples, collate = _samples(), batcher(pad=True)

    # MONAI replaces the images in the dicts that it is given, so each call gets its own.
    def ours() -> Any:
        return collate([dict(sample) for sample in samples])

    def theirs() -> Any:
        return pad_list_data_collate([dict(sample) for sample in samples])

    return ours, theirs, _check


def _samples() -> list[dict[str, Any]]:
    """Return 8 scans of 96 to 128 voxels a side, as MONAI reads them from NIfTI files."""
    random = np.random.default_rng(0)
    load = transforms.Compose(
        [
            transforms.LoadImaged(_KEYS, ensure_channel_first=True),
            transforms.Orientationd(_KEYS, axcodes="RAS", labels=None),
            transforms.ScaleIntensityd("image"),
            transforms.Flipd(_KEYS, spatial_axis=0),
        ]
    )
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        for index in range(8):
            shape, affine = random.integers(96, 129, 3), np.diag([-1.0, 1.0, 2.5, 1.0])
            files = {key: Path(folder, f"{key}{index}.nii") for key in _KEYS}
            for key, high, dtype in (("image", 2000, np.int16), ("label", 4, np.uint8)):
                voxels = random.integers(0, high, shape, dtype)
                nibabel.Nifti1Image(voxels, affine).to_filename(files[key])
            samples.append(load(files))
    return samples


def _check(ours: Any, theirs: Any) -> None:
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
