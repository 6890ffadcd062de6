"""Batches of TorchIO's subjects, laid out as `SubjectsLoader` does, with their history."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torchio as tio
from torchio.constants import AFFINE, DATA, HISTORY

from anybatch import Batcher, BatchError, Drop, Keep, Layout, batch
from anybatch_adapters.torch import TorchAdapter

__all__ = ["batcher"]


def batcher(**options: Any) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function for subjects and patches, in place of `SubjectsLoader`'s own.

    Images are loaded if need be, and `"history"` holds each subject's transforms.

    Args:
        **options: Those of `anybatch.Batcher`, but for `rows`. `to` may be a `TorchAdapter`.

    Raises:
        BatchError: An option is invalid, or doesn't suit TorchIO.
    """
    Batcher(**options)
    to = options.get("to") or "torch"
    if not (to in ("torch", torch) or isinstance(to, TorchAdapter)):
        raise BatchError(f'to={to!r}: TorchIO needs tensors. Give "torch" or a TorchAdapter')
    if options.get("rows") is not None:
        raise BatchError("rows: TorchIO's tools would take the filler rows for subjects")
    rules = dict(options.get("rules") or {})
    rules.setdefault(f"**.{AFFINE}", _batch_affines)
    rules.setdefault(f"**.{HISTORY}", Keep())
    return _Collate({**options, "to": to, "rules": rules})


class _Collate:
    def __init__(self, options: dict[str, Any]) -> None:
        self.core = Batcher(**{**options, "return_layout": True})
        self.return_layout = options.get("return_layout", False)
        rules = options["rules"]
        self.history = not isinstance(rules.get(HISTORY, rules[f"**.{HISTORY}"]), Drop)

    def __call__(self, samples: Iterable[Any]) -> Any:
        if isinstance(samples, Mapping):
            raise BatchError("samples must be a list of subjects, not a mapping")
        rows = [self._plain(sample, position) for position, sample in enumerate(samples)]
        made, layout = self.core(rows)
        _record_padding("", made, [row for row in rows if row is not None], layout)
        return (made, layout) if self.return_layout else made

    def _plain(self, value: Any, position: int) -> Any:
        """Return a value with its images loaded, and its subjects as dicts with a history."""
        if isinstance(value, tio.Image):
            if value.get(DATA) is None:
                value = copy.deepcopy(value)  # so that the dataset doesn't fill up with voxels
                value.load()
            return value
        if type(value) in (list, tuple):
            return type(value)(self._plain(item, position) for item in value)
        if not (isinstance(value, tio.Subject) or type(value) is dict):
            return value
        plain = {key: self._plain(item, position) for key, item in value.items()}
        # A subject from `get_subjects_from_batch` has this key, with the transforms up to then.
        if isinstance(value, tio.Subject) and _is_history(plain.get(HISTORY, [])):
            plain[HISTORY] = _history(value, position) if self.history else []
        return plain


def _is_history(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, tio.Transform) for item in value)


def _history(subject: Any, position: int) -> list[Any]:
    try:
        return subject.get_applied_transforms()
    except Exception as error:  # it calls each transform's constructor, which may be the user's
        raise BatchError(
            f"'{HISTORY}' of sample {position} can't be rebuilt by TorchIO: {error!r}. Set the "
            f'transform\'s args_names, or leave the history out: rules={{"{HISTORY}": Drop()}}',
            path=HISTORY,
            samples=[position],
        ) from error


def _batch_affines(affines: list[Any]) -> Any:
    # TorchIO wants these as NumPy, and in full precision whatever becomes of the voxels.
    return batch([np.eye(4) if affine is None else affine for affine in affines], to="numpy")


def _record_padding(path: str, made: Any, rows: list[Any], layout: Layout) -> None:
    """Bring the affines and histories in a container of the batch up to date."""
    if _are_images(rows):
        _image_margins(path, made, rows, layout)
        return
    parts = [_parts(row, whole_sample=not path) for row in rows]
    margins = {}
    for key, child in _parts(made, whole_sample=not path).items():
        below, values = f"{path}.{key}" if path else str(key), [part.get(key) for part in parts]
        if _are_images(values):
            margins[key] = _image_margins(below, child, values, layout)
        elif isinstance(child, dict | tuple):
            _record_padding(below, child, values, layout)
    if isinstance(made, dict) and isinstance(made.get(HISTORY), list):
        for row, history in enumerate(made[HISTORY]):
            if _is_history(history):
                history += _pads({name: margins[name][row] for name in margins})


def _are_images(values: list[Any]) -> bool:
    return any(isinstance(value, tio.Image) for value in values)


def _parts(value: Any, whole_sample: bool) -> Mapping[Any, Any]:
    if type(value) is tuple or (whole_sample and type(value) is list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _image_margins(path: str, made: Any, images: list[Any], layout: Layout) -> list[Any]:
    """Return each row's padding as `tio.Pad` takes it, and move the affines to match."""
    data = made.get(DATA) if isinstance(made, dict) else None
    if not isinstance(data, torch.Tensor) or data.ndim != 5:
        return [()] * len(images)
    field, room = f"{path}.{DATA}" if path else DATA, np.array(data.shape[2:])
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
    """Return the transforms that pad a subject's images by these margins."""
    if len(distinct := set(margins.values())) == 1:
        # With no names, the inverse also crops a prediction that is added to the subject.
        return [tio.Pad(margin) for margin in distinct if margin]
    return [_PadIncluded(margin, include=[name]) for name, margin in margins.items() if margin]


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
