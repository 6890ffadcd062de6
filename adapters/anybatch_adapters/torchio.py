"""Batches of TorchIO's subjects, laid out as `SubjectsLoader` does, with their history."""

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torchio as tio
from torchio.constants import AFFINE, DATA, HISTORY
from torchio.utils import get_subclasses

from anybatch import Batcher, BatchError, Layout, batch
from anybatch_adapters._presets import endless, joined, parts_of, torch_options

__all__ = ["batcher"]


def batcher(**options: Any) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function for subjects and patches, in place of `SubjectsLoader`'s own.

    Images are loaded if need be, and `"history"` holds each subject's transforms.

    Args:
        **options: Those of `anybatch.Batcher`, but for `rows`. `to` may be a `TorchAdapter`.

    Raises:
        BatchError: An option is invalid, or doesn't suit TorchIO.
    """
    return _Collate(torch_options("TorchIO", options))


class _Collate:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = {**options, "return_layout": True}
        self.return_layout = options.get("return_layout", False)
        self.latest: tuple[set[str], Batcher] = set(), Batcher(**self.options)

    def __call__(self, samples: Iterable[Any]) -> Any:
        if isinstance(samples, Mapping):
            raise BatchError("samples must be a list of subjects, not a mapping")
        rows = [_plain(sample, ()) for sample in samples]
        made, layout = self._core({path for row in rows for path in _image_paths("", row, ())})(
            rows
        )
        _record_padding("", made, [row for row in rows if row is not None], layout)
        return (made, layout) if self.return_layout else made

    def _core(self, images: set[str]) -> Batcher:
        known, core = self.latest
        if images != known:
            rules = dict(self.options["rules"])
            for path in images:
                # As a wildcard that comes last, it yields to the user's rules, and need not match.
                rules.setdefault(joined(path, f"{AFFINE}.**"), _batch_affines)
            core = Batcher(**{**self.options, "rules": rules})
            self.latest = images, core
        return core


def _plain(value: Any, above: tuple[Any, ...]) -> Any:
    """Return a value with its images loaded, and its subjects as dicts with a history."""
    if isinstance(value, tio.Image):
        if value.get(DATA) is None:
            value = copy.deepcopy(value)  # so that the dataset doesn't fill up with voxels
            value.load()
        return value
    is_subject = isinstance(value, tio.Subject)
    if not (is_subject or type(value) in (dict, list, tuple)) or endless(value, above):
        return value
    if type(value) in (list, tuple):
        return type(value)(_plain(item, (*above, value)) for item in value)
    plain = {key: _plain(item, (*above, value)) for key, item in value.items()}
    # A subject from `get_subjects_from_batch` has this key, with the transforms up to then.
    if is_subject and (HISTORY not in plain or _is_history(plain[HISTORY])):
        plain[HISTORY] = _History(value.applied_transforms)
    return plain


def _is_history(value: Any) -> bool:
    if isinstance(value, list) and value:
        return all(isinstance(item, tio.Transform) for item in value)
    return isinstance(value, _History)


def _image_paths(path: str, value: Any, above: tuple[Any, ...]) -> Iterator[str]:
    if isinstance(value, tio.Image):
        yield path
    elif not endless(value, above):
        for key, part in parts_of(value, lists=not path).items():
            yield from _image_paths(joined(path, key), part, (*above, value))


def _batch_affines(affines: list[Any]) -> Any:
    # TorchIO wants these as NumPy, and in full precision whatever becomes of the voxels.
    return batch([np.eye(4) if affine is None else affine for affine in affines], to="numpy")


def _record_padding(path: str, made: Any, rows: list[Any], layout: Layout) -> None:
    """Bring the affines and histories in a container of the batch up to date."""
    if _are_images(rows):
        _image_margins(path, made, rows, layout)
        return
    parts = [parts_of(row, lists=not path) for row in rows]
    margins = {}
    for key, child in parts_of(made, lists=not path).items():
        below, values = joined(path, key), [part.get(key) for part in parts]
        if _are_images(values):
            margins[key] = _image_margins(below, child, values, layout)
        elif isinstance(child, dict | tuple):
            _record_padding(below, child, values, layout)
    if isinstance(made, dict) and isinstance(made.get(HISTORY), list):
        for row, history in enumerate(made[HISTORY]):
            if isinstance(history, _History):
                history.steps += _pads({name: margins[name][row] for name in margins})


def _are_images(values: list[Any]) -> bool:
    return any(isinstance(value, tio.Image) for value in values)


def _image_margins(path: str, made: Any, images: list[Any], layout: Layout) -> list[Any]:
    """Return each row's padding as `tio.Pad` takes it, and move the affines to match."""
    data = made.get(DATA) if isinstance(made, dict) else None
    if not isinstance(data, torch.Tensor) or data.ndim != 5:
        return [()] * len(images)
    field, room = joined(path, DATA), np.array(data.shape[2:])
    sizes = np.array([room if image is None else image[DATA].shape[1:] for image in images])
    if (sizes == room).all():
        return [()] * len(images)
    if cut := np.flatnonzero((sizes > room).any(axis=1)).tolist():
        message = f"'{field}' in sample {cut[0]} would be truncated. Crop it with a transform"
        raise BatchError(message, path=field, samples=cut)
    before = np.array(layout.starts(field).tolist())[:, 1:] * (sizes < room)
    if isinstance(affines := made.get(AFFINE), np.ndarray):
        affines[:, :3, 3:] -= affines[:, :3, :3] @ before[..., None]
    margins = np.stack([before, room - sizes - before], axis=-1).reshape(len(images), 6)
    return [tuple(row) if any(row) else () for row in margins.tolist()]


def _pads(margins: dict[str, tuple[int, ...]]) -> list[Any]:
    """Return the steps of a history that pad a subject's images by these margins."""
    if len(distinct := set(margins.values())) == 1:
        # With no names, the inverse also crops a prediction that is added to the subject.
        return [("Pad", {"padding": margin}) for margin in distinct if margin]
    return [
        (_PadIncluded.__name__, {"padding": margin, "include": [name]})
        for name, margin in margins.items()
        if margin
    ]


# No `Sequence`, because pinning a batch would then build the transforms.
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
    except Exception as error:
        reason = f"its arguments can't be pickled: {error!r}. Use module-level functions"
        return _LostTransform.__name__, {"original": name, "reason": reason}


def _built(classes: dict[str, Any], name: str, arguments: Any) -> Any:
    try:
        given = pickle.loads(arguments) if isinstance(arguments, bytes) else arguments
        return classes[name](**given)
    except Exception as error:  # the constructor may be the user's
        reason = f"TorchIO can't rebuild it: {error!r}. Set the transform's args_names"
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
        message = f"'{HISTORY}' has lost {self.original}, because {self.reason}"
        raise BatchError(message, path=HISTORY)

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
