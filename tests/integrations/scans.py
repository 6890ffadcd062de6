"""NIfTI files for the tests of the medical libraries."""

import nibabel
import numpy as np


def write_scans(folder, keys, shapes, axes):
    """Write an image and a label of each shape, and return their paths under the two `keys`."""
    random, made = np.random.default_rng(0), []
    for index, shape in enumerate(shapes):
        affine = nibabel.affines.from_matvec(np.array(axes), [index, -7, 11])
        made.append({key: str(folder / f"{key}{index}.nii.gz") for key in keys})
        for key, high, dtype in zip(keys, (999, 4), (np.int16, np.uint8), strict=True):
            image = nibabel.Nifti1Image(random.integers(1, high, shape, dtype), affine)
            image.to_filename(made[-1][key])
    return made
