"""Samples whose input is sound, as Whisper and wav2vec2 take it."""

from typing import Any

import numpy as np

from anybatch import Pad
from anybatch.extend import given
from anybatch_adapters.transformers._values import Sample, has_axes, length

SOUND_AXES = {"input_features": 2, "input_values": 1}
_WHISPER_START = "<|startoftranscript|>"


def sound_key(sample: Sample) -> str | None:
    """Return the key of a sample's input, if that is sound and not a text."""
    if "input_ids" in sample:
        return None
    return next((key for key in SOUND_AXES if length(sample.get(key)) is not None), None)


def time_axis(samples: list[Sample], key: str, rule: Any, extractor: Any) -> int:
    """Return the axis along which sound is padded. Whisper's features have time last."""
    if not has_axes(samples[0][key], 2):
        return 0
    axes = np.ravel(given(rule).get("axes", ()))
    if len(axes) == 1 and axes[0] is not None:
        return int(axes[0]) % 2
    masked = [sample for sample in samples if sample.get("attention_mask") is not None]
    time_last = any(length(one["attention_mask"]) != length(one.get(key)) for one in masked)
    return int(time_last or hasattr(extractor, "nb_max_frames"))


def complete_speech(sample: Sample, key: str, axis: int, tokenizer: Any, extractor: Any) -> None:
    """Give a sample the mask that its feature extractor would, and labels that suit the model."""
    # Some models were trained without a mask, and do worse with one.
    wants_mask = extractor is not None and extractor.return_attention_mask
    if wants_mask and sample.get("attention_mask") is None:
        sample["attention_mask"] = np.ones(_frames(sample[key], axis), np.int32)

    # Whisper's tokenizer writes the start token, and the model puts another before the labels.
    labels = sample.get("labels")
    if labels is not None and length(labels) and sample.get("decoder_input_ids") is None:
        start = tokenizer.convert_tokens_to_ids(_WHISPER_START)
        if start != tokenizer.unk_token_id and labels[0] == start:
            sample["labels"] = labels[1:]


def speech_rules(
    samples: list[Sample], key: str, axis: int, extractor: Any, dtype: Any
) -> dict[str, Pad]:
    """Return the default rules of the sound and of its mask, which has this dtype."""
    value = extractor.padding_value if extractor else 0
    side: Any = extractor.padding_side if extractor else "right"
    masked = [one for one in samples if one.get("attention_mask") is not None and key in one]
    per_frame = all(length(one["attention_mask"]) == _frames(one[key], axis) for one in masked)
    sizing: dict[str, Any] = {"like": key} if per_frame else {"side": side}
    return {
        key: Pad(value, axes=axis, side=side),
        "attention_mask": Pad(axes=0, dtype=dtype, **sizing),
    }


def _frames(sound: Any, axis: int) -> int:
    return len(sound[0]) if axis else len(sound)
