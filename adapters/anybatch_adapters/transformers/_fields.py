"""Which of the samples' fields belong to which text, and what each is padded with.

A text is the fields whose keys share a prefix, such as "rejected_", or "" for the plain one.
"""

from collections.abc import Collection
from typing import Any

from anybatch_adapters.transformers._media import is_media
from anybatch_adapters.transformers._values import Sample, has_axes, length, length_of_each, lengths

IGNORED = -100  # the label that the models' losses skip
_TEXT_KEYS = ("input_ids", "attention_mask", "token_type_ids", "labels")


def keys_of(samples: Collection[Sample]) -> list[str]:
    """Return the names that any of the samples has, sorted."""
    return sorted(key for key in set().union(*samples) if isinstance(key, str))


def prefixes_of(keys: list[str]) -> list[str]:
    """Return the prefix of each text, the longest first."""
    found = [key.removesuffix("input_ids") for key in keys if key.endswith("_input_ids")]
    found.sort(key=len, reverse=True)
    return [*found, ""] if "input_ids" in keys else found


def prefix_of(key: str, keys: list[str]) -> str:
    """Return the prefix of the text that a key belongs to by its name."""
    return next((prefix for prefix in prefixes_of(keys) if key.startswith(prefix)), "")


def is_text(key: str, keys: list[str]) -> bool:
    """Tell whether a key is one of the four that a tokenizer gives a text."""
    for name in _TEXT_KEYS:
        if key.endswith(name):
            prefix = key.removesuffix(name)
            # A model makes its decoder's ids from the labels.
            return name == "labels" or prefix == "decoder_" or f"{prefix}input_ids" in keys
    return False


def is_bulky(key: str, samples: Collection[Sample]) -> bool:
    """Tell whether a field is an image, a sound or the like, as long as a text only by chance."""
    if key in _TEXT_KEYS:
        return False
    return is_media(key) or any(has_axes(sample.get(key), 3) for sample in samples)


def is_per_token(key: str, samples: Collection[Sample], ids: str, two_axes: bool = False) -> bool:
    """Tell whether a field is as long as a text's ids in every sample that has it."""
    if key == ids:
        return True
    measure, first = length_of_each if two_axes else length, next(iter(samples))
    if not two_axes and length(first.get(key)) and lengths(samples, key) == lengths(samples, ids):
        return True  # the usual case, which this tells faster
    return all(
        measure(sample[key]) == measure(sample.get(ids))
        for sample in samples
        if sample.get(key) is not None
    )


def ids_of(key: str, samples: Collection[Sample], prefixes: list[str]) -> str | None:
    """Return the key of the ids for which a field has one entry each, if there are such."""
    for ids in (f"{prefix}input_ids" for prefix in prefixes if key.startswith(prefix)):
        if is_per_token(key, samples, ids, has_axes(next(iter(samples)).get(ids), 2)):
            return ids
    return None


def usual_padding(key: str, tokenizer: Any) -> Any:
    """Return what transformers pads a field with."""
    if key.endswith("input_ids"):
        return tokenizer.pad_token_id
    if key.endswith("token_type_ids"):
        return tokenizer.pad_token_type_id
    if key.endswith("labels"):
        return IGNORED
    return 1 if key.endswith("special_tokens_mask") else 0  # padding is a special token
