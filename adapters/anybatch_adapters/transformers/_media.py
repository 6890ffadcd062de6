"""The images and videos beside a text, as vision-language processors give them."""

import re
from collections.abc import Collection

from anybatch_adapters.transformers._values import Sample, has_axes, length

_MEDIA_KEY = re.compile(
    "pixel|input_features|input_values|feature_attention_mask|_grid_|image_sizes|aspect_ratio"
    "|spatial_shapes"
)
# A processor that gives one of these grids has no batch axis in it, nor in the keys after it.
_JOINED_WITH_GRID = {
    "image_grid_thw": ("pixel_values",),
    "image_grid_hw": ("pixel_values",),
    "video_grid_thw": ("pixel_values_videos", "second_per_grid_ts", "video_second_per_grid"),
}


def is_media(key: str) -> bool:
    """Tell whether a key is one that processors give to images, videos and sound."""
    return _MEDIA_KEY.search(key) is not None


def gridded_keys(keys: list[str]) -> list[str]:
    """Return those of the keys that a processor concatenates: the grids and their patches."""
    grids = [key for key in keys if key in _JOINED_WITH_GRID]
    joined = {*grids, *(key for grid in grids for key in _JOINED_WITH_GRID[grid])}
    return [key for key in keys if key in joined]


def complete_media(samples: Collection[Sample], joined_keys: list[str]) -> None:
    """Give the samples that are only text an empty part of each concatenated field."""
    for key in joined_keys:
        if all(_is_empty(sample.get(key)) for sample in samples):
            for sample in samples:
                sample.pop(key, None)  # a model takes even an empty array for an image
            continue
        for sample in samples:
            if _is_empty(sample.get(key)):
                sample[key] = []
            elif key in _JOINED_WITH_GRID and not has_axes(sample[key], 2):
                sample[key] = [sample[key]]  # one image's grid, which lost its first axis

    # Text that went through the tokenizer alone has no mark of which tokens are images.
    if any(sample.get("mm_token_type_ids") is not None for sample in samples):
        for sample in samples:
            has_media = any(length(sample.get(key)) for key in joined_keys)
            if sample.get("mm_token_type_ids") is None and not has_media:
                sample["mm_token_type_ids"] = [0] * len(sample["input_ids"])


def _is_empty(value: object) -> bool:
    return value is None or length(value) == 0
