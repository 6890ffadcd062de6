"""Which of the samples' fields belong to a text, and what each is padded with."""

from collections.abc import Callable, Collection
from typing import Any

from anybatch_adapters.transformers._media import is_media
from anybatch_adapters.transformers._values import Sample, has_axes, length

IGNORED = -100  # the label that the models' losses skip
_TEXT_KEYS = ("input_ids", "attention_mask", "token_type_ids", "labels")


def keys_of(samples: Collection[Sample]) -> list[str]:
    """Return the names that any of the samples has, sorted."""
    return sorted(key for key in set().union(*samples) if isinstance(key, str))


def is_text(key: str, keys: list[str]) -> bool:
    """Tell whether a key belongs to a text, maybe not the input's: labels, decoder_input_ids."""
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


def is_per_token(
    key: str, samples: Collection[Sample], measure: Callable[[Any], Any] = length
) -> bool:
    """Tell whether a field measures the same as `input_ids` in every sample that has it."""
    return key == "input_ids" or all(
        measure(sample[key]) == measure(sample.get("input_ids"))
        for sample in samples
        if sample.get(key) is not None
    )


def usual_padding(key: str, tokenizer: Any) -> Any:
    """Return what transformers pads a field with."""
    if key.endswith("input_ids"):
        return tokenizer.pad_token_id
    if key.endswith("token_type_ids"):
        return tokenizer.pad_token_type_id
    if key.endswith("labels"):
        return IGNORED
    return 1 if key == "special_tokens_mask" else 0  # padding is a special token
