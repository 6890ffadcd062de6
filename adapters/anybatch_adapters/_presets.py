"""What the presets for medical images share."""

from typing import Any

import numpy as np
import torch

from anybatch import BatchError
from anybatch.extend import Options, Preset, error
from anybatch_adapters.torch import TorchAdapter


def torch_options(library: str, given: Options) -> dict[str, Any]:
    """Check the options for a library that takes every row of a tensor for a sample."""
    options = Preset(**given).options
    to = options.get("to") or "torch"
    if not (to in ("torch", torch) or isinstance(to, TorchAdapter)):
        raise BatchError(f'to={to!r}: {library} needs tensors. Give "torch" or a TorchAdapter')
    if options.get("rows") is not None:
        raise BatchError(f"rows: {library}'s tools would take the filler rows for samples")
    return options | {"to": to}


def refuse_truncation(path: str, margins: Any) -> None:
    """Fail if any row of an image was cut, which no inverse transform could undo."""
    if cut := np.flatnonzero((margins < 0).any(axis=(1, 2))).tolist():
        problem = f"in sample {cut[0]} would be truncated"
        raise error(BatchError, path, problem, samples=cut, advice="Crop it with a transform.")
