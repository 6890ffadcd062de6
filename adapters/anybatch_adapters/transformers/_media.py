"""The images, videos and sounds beside a text, as processors give them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from anybatch import BatchError
from anybatch_adapters.transformers._values import Sample, Samples, fault, has_axes, length

_MEDIA_KEY = re.compile(
    "pixel|input_features|input_values|feature_attention_mask|_grid_|image_sizes|aspect_ratio"
    "|spatial_shapes|audio_values|image_patches"
)
# The keys that hold the media themselves, which placeholder tokens in the text stand for.
_KINDS = {
    "image": re.compile("pixel_values(?!_videos)|image_patches$"),
    "video": re.compile("pixel_values_videos"),
    "audio": re.compile("(input_features|input_values|audio_values)$"),
}
# A processor that gives one of these grids has no batch axis in it, nor in the keys after it.
_JOINED_WITH_GRID = {
    "image_grid_thw": ("pixel_values",),
    "image_grid_hw": ("pixel_values",),
    "video_grid_thw": ("pixel_values_videos", "second_per_grid_ts", "video_second_per_grid"),
}


@lru_cache(maxsize=1024)
def is_media(key: str) -> bool:
    """Tell whether a key is one that processors give to images, videos and sound."""
    return _MEDIA_KEY.search(key) is not None


def placeholder_ids(source: Any) -> dict[str, int]:
    """Return the id for each kind of media that a config, a processor or a tokenizer names."""
    found = {}
    for kind in _KINDS:
        ids = [getattr(source, f"{kind}_token_{end}", None) for end in ("id", "index")]
        token = getattr(source, f"{kind}_token", None)
        if token is not None and hasattr(source, "tokenizer"):
            ids.append(source.tokenizer.get_added_vocab().get(str(token)))
        if known := [one for one in ids if isinstance(one, int)]:
            found[kind] = known[0]
    return found


def placeholders(texts: Samples, keys: list[str], prefix: str, ids: Mapping[str, int]) -> list[int]:
    """Return the ids that stand for a batch's media. Fail if made labels need one that lacks."""
    held = [(key, kind) for key in keys for kind in _KINDS if _KINDS[kind].search(key)]
    for key, kind in held:
        if kind in ids or (kind == "video" and "image" in ids):  # frames may count as images
            continue
        for position, sample in texts.items():
            if sample.get(f"{prefix}labels") is None and not _is_empty(sample.get(key)):
                problem = "has placeholder tokens of an unknown id, which must not become labels"
                advice = "Give the processor in place of the tokenizer, or model=, or labels."
                raise fault(BatchError, key, position, problem, advice)
    return list(ids.values()) if held else []


def gridded_keys(keys: list[str]) -> list[str]:
    """Return those of the keys that a processor concatenates: the grids and their patches."""
    if not (grids := _JOINED_WITH_GRID.keys() & keys):
        return []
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
