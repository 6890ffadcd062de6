"""Batches of TorchIO's subjects, laid out as `SubjectsLoader` does, with their history."""

import copy
import pickle
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import torchio as tio
from torchio.constants import AFFINE, DATA, HISTORY
from torchio.utils import get_subclasses

from anybatch import BatchError, batch
from anybatch.extend import Field, Options, Preset, error, map_tree
from anybatch_adapters._presets import refuse_truncation, torch_options

__all__ = ["batcher"]


def batcher(**options: Unpack[Options]) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function for subjects and patches, in place of `SubjectsLoader`'s own.

    Images are loaded if need be, and `"history"` holds each subject's transforms.

    Args:
        **options: Those of `anybatch.Batcher`, but for `rows`. `to` may be a `TorchAdapter`.

    Raises:
        BatchError: An option is invalid, or doesn't suit TorchIO.
    """
    return _Collate(**torch_options("TorchIO", options))


class _Collate(Preset):
    def __reduce__(self) -> Any:
        return partial(batcher, **self.options), ()

    def __setstate__(self, format_1: dict[str, Any]) -> None:
        self.options = format_1["options"] | {"return_layout": format_1["return_layout"]}

    def unwrap(self, samples: list[Any]) -> list[Any]:
        return [map_tree(_loaded, sample, is_leaf=_is_image) for sample in samples]

    def default_rules(self, samples: list[Any]) -> dict[str, Any]:
        rules = {}

        def note_image(path: str, node: Any) -> Any:
            if _is_image(path, node):
                rules[f"{path}.{AFFINE}" if path else AFFINE] = _batch_affines
            return node

        for sample in samples:
            map_tree(note_image, sample, is_leaf=_is_image)
        return rules

    def wrap(self, field: Field, batched: Any) -> Any:
        """Record the padding in an image's affines, and in its subject's histories."""
        if not isinstance(batched, dict):
            return batched
        margins, affines = _voxel_margins(field), batched.get(AFFINE)
        if margins is not None and isinstance(affines, np.ndarray):
            affines[:, :3, 3:] -= affines[:, :3, :3] @ margins[..., :1]
        images = {name: _voxel_margins(child) for name, child in field.children.items()}
        histories = batched[HISTORY] if isinstance(batched.get(HISTORY), list) else []
        for row, history in enumerate(histories):
            if isinstance(history, _History):
                history.steps += _pads({k: m[row] for k, m in images.items() if m is not None})
        return batched


def _is_image(path: str, node: Any) -> bool:
    return isinstance(node, tio.Image)


def _loaded(path: str, node: Any) -> Any:
    """Return an image with its voxels, a subject as a dict with its history, or else the node."""
    if isinstance(node, tio.Image) and node.get(DATA) is None:
        node = copy.deepcopy(node)  # so that the dataset doesn't fill up with voxels
        node.load()
    elif isinstance(node, tio.Subject):
        transforms, node = node.applied_transforms, dict(node.items())
        # A subject from `get_subjects_from_batch` has this key, with the transforms up to then.
        if HISTORY not in node or _is_history(node[HISTORY]):
            node[HISTORY] = _History(transforms)
    return node


def _is_history(value: Any) -> bool:
    if isinstance(value, list) and value:
        return all(isinstance(item, tio.Transform) for item in value)
    return isinstance(value, _History)


def _batch_affines(affines: list[Any]) -> Any:
    # TorchIO wants these as NumPy, and in full precision whatever becomes of the voxels.
    return batch([np.eye(4) if affine is None else affine for affine in affines], to="numpy")


def _voxel_margins(field: Field) -> Any:
    """Return an image's margins on its three spatial axes, and `None` for any other field."""
    if not (field.children and any(isinstance(value, tio.Image) for value in field.values)):
        return None
    data = field.children.get(DATA)
    if data is None or data.margins is None:
        return np.zeros((len(field.values), 3, 2), np.int64)
    refuse_truncation(data.path, data.margins[:, 1:])
    return data.margins[:, 1:]


def _pads(images: dict[str, Any]) -> list[Any]:
    """Return the steps of a history that pad a subject's images, given the margins of each."""
    margins = {name: tuple(own.ravel().tolist()) for name, own in images.items()}
    if len(distinct := set(margins.values())) == 1:
        # A step that names no image covers all, so its inverse also crops an added prediction.
        return [("Pad", {"padding": margin}) for margin in distinct if any(margin)]
    return [
        (_PadIncluded.__name__, {"padding": margin, "include": [name]})
        for name, margin in margins.items()
        if any(margin)
    ]


# It is not a `Sequence`, because the loader's `pin_memory` would then read it, and so build it.
class _History:
    """A subject's transforms, built when first read: that is slow, and most scripts never do."""

    def __init__(self, steps: Iterable[tuple[str, Any]]) -> None:
        self.steps = list(steps)  # a class name, and its arguments, which may be pickled

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        return self._transforms[index]

    def __repr__(self) -> str:
        return repr(self._transforms)

    def __reduce__(self) -> Any:
        return _History, ([_pickled(*step) for step in self.steps],)

    @cached_property
    def _transforms(self) -> list[Any]:
        classes = {cls.__name__: cls for cls in get_subclasses(tio.Transform)}
        return [_built(classes, *step) for step in self.steps]


def _pickled(name: str, arguments: Any) -> tuple[str, Any]:
    try:
        return name, arguments if isinstance(arguments, bytes) else pickle.dumps(arguments)
    except Exception as failure:
        reason = f"its arguments can't be pickled: {failure!r}. Use module-level functions"
        return _LostTransform.__name__, {"original": name, "reason": reason}


def _built(classes: dict[str, Any], name: str, arguments: Any) -> Any:
    try:
        given = pickle.loads(arguments) if isinstance(arguments, bytes) else arguments
        return classes[name](**given)
    except Exception as failure:  # the constructor may be the user's
        reason = f"TorchIO can't rebuild it: {failure!r}. Set the transform's args_names"
        return _LostTransform(name, reason)


class _LostTransform(tio.Transform):  # type: ignore[misc]
    """Holds a transform's place in a history, and fails only if it is applied or inverted."""

    def __init__(self, original: str, reason: str, **options: Any) -> None:
        super().__init__(**options)
        self.original, self.reason = original, reason
        self.args_names = ["original", "reason"]

    def is_invertible(self) -> bool:
        return True  # or an inverse would pass over it

    def inverse(self) -> Any:
        raise error(BatchError, HISTORY, f"has lost {self.original}, because {self.reason}")

    def apply_transform(self, subject: Any) -> Any:
        return self.inverse()


class _PadIncluded(tio.Pad):  # type: ignore[misc]
    """Pads some of a subject's images. The inverse of `tio.Pad` would crop them all."""

    def inverse(self) -> Any:
        return _CropIncluded(self.padding, include=self.include)


class _CropIncluded(tio.Crop):  # type: ignore[misc]
    """Crops some of a subject's images. `tio.Crop` needs them all to be of one size."""

    def apply_transform(self, subject: Any) -> Any:
        for image in self.get_images(subject):
            cropped = tio.Crop(self.cropping)(image)
            image.set_data(cropped.data)
            image.affine = cropped.affine
        return subject
