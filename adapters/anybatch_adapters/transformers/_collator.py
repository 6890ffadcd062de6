"""What both collators do: checking the options, and giving fields the model's names."""

from collections.abc import Mapping
from functools import cached_property, partial
from inspect import signature
from typing import Any

import array_api_compat
import numpy as np

from anybatch import Batcher, BatchError, Drop, ShapeError, Stack, StructureError
from anybatch.extend import Preset, given
from anybatch_adapters.transformers._fields import IGNORED, is_text
from anybatch_adapters.transformers._media import is_media
from anybatch_adapters.transformers._speech import sound_key
from anybatch_adapters.transformers._unmarked import Signs, signs_of_packing
from anybatch_adapters.transformers._values import Sample, Samples, fault, has_axes, length

_LABEL_ALIASES = ("label", "label_ids")
_OPTIONAL_KEYS = ("labels", "attention_mask", "segment_ids")  # `Trainer` removes the last
_SIZE_OPTIONS = ("size", "multiple_of", "buckets", "max_size", "truncate")
_FLOAT32, _FLOAT64 = np.dtype("float32"), np.dtype("float64")


class Collator(Preset):
    """The base of the two collators.

    Attributes:
        tokenizer: `Trainer` looks for this name, to save it with the model.
        extractor: The feature extractor, if the user gave a processor that has one.
        causal: Whether the model predicts each token from those before it.
    """

    def __init__(self, source: Any, causal: bool, options: dict[str, Any]) -> None:
        # Some tokenizers, such as Mistral's, have a `tokenizer` too: another library's.
        self.tokenizer = source if _is_tokenizer(source) else getattr(source, "tokenizer", source)
        self.extractor = getattr(source, "feature_extractor", None)
        self.causal = causal
        self._source = source
        _check_arguments(self.tokenizer, options)
        dtypes = _with_float32(Preset(dtypes=options.get("dtypes")).options["dtypes"] or {})
        rules = _with_optional_keys(options.get("rules"))
        super().__init__(**{"to": "torch", **options, "rules": rules, "dtypes": dtypes})
        _check_aliases(self.options["rules"])
        self.check_rules()

    def __reduce__(self) -> Any:
        from anybatch_adapters.transformers import batcher  # which imports this module

        source = self.tokenizer if self.extractor is None else self._source
        return partial(batcher, **self.mode(), **self.options), (source,)

    def mode(self) -> dict[str, Any]:
        """Return the arguments for which `batcher` chooses this collator."""
        return {"causal": self.causal}

    def check_rules(self) -> None:
        """Fail if the other fields can't follow the user's rule on `input_ids`."""
        raise NotImplementedError

    @cached_property
    def _aliases(self) -> list[str]:
        return [key for key in _LABEL_ALIASES if self.rule_at(key) != Drop()]

    @cached_property
    def ignored(self) -> Any:
        """The label that stands for none."""
        value = given(self.rule_at("labels")).get("value")
        return IGNORED if value is None else value

    @cached_property
    def size_options(self) -> dict[str, Any]:
        """Those of the user's rule on `input_ids`."""
        text = given(self.rule_at("input_ids"))
        return {name: text[name] for name in _SIZE_OPTIONS if text.get(name) is not None}

    def dtype(self, name: str) -> Any:
        """Return the dtype that stands for this one, under the option `dtypes`."""
        return self.options["dtypes"].get(np.dtype(name), np.dtype(name))

    def model_inputs(self, samples: list[Any]) -> Samples:
        """Return a fresh dict for each sample, with its fields under the model's names."""
        inputs = {
            position: sample.copy() if type(sample) is dict else _as_dict(sample)
            for position, sample in enumerate(samples)
            if sample is not None
        }
        for position, sample in inputs.items():
            tokens = sample.get("input_ids")
            if not (type(tokens) is list and tokens and type(tokens[0]) is int):
                self._check_input(sample, position)
            for alias in self._aliases:
                if alias in sample:
                    self._rename(sample, alias, position)
        return inputs

    def unmarked_rows(self, texts: Samples, keys: list[str]) -> Signs | None:
        """Return the signs that samples are packed rows although they have no `position_ids`."""
        if "position_ids" in keys:
            return None
        # A rule that names a field, other than to drop it, says that the field is the user's own.
        rules = self.options["rules"]
        others = [key for key in keys if not is_text(key, keys)]
        unclaimed = [key for key in others if isinstance(rules.get(key), Drop | None)]
        return signs_of_packing(texts, unclaimed) if unclaimed else None

    def _check_input(self, sample: Sample, position: int) -> None:
        tokens = sample.get("input_ids")
        if length(tokens) is None and (self.causal or not sound_key(sample)):
            problem = f"must be a list or array of token ids, not a {type(tokens).__name__}"
            if "input_ids" not in sample:
                problem = f"is absent, beside the keys {list(sample)[:8]}"
            raise fault(StructureError, "input_ids", position, problem, "Tokenize the dataset.")
        if isinstance(tokens, list | tuple) and tokens and isinstance(tokens[0], str):
            problem = "holds strings, not token ids"
            raise fault(StructureError, "input_ids", position, problem, "Tokenize the dataset.")
        # Two or more texts are the choices of a question. One is a tokenizer's batch axis.
        if has_axes(tokens, 2) and (self.causal or length(tokens) == 1 or has_axes(tokens, 3)):
            advice = "Tokenize one text per sample, without return_tensors."
            raise fault(ShapeError, "input_ids", position, "has more than one axis", advice)

    def _rename(self, sample: Sample, alias: str, position: int) -> None:
        if self.causal and length(sample[alias]) is None:
            return  # a class left over from the raw dataset is no target for a language model
        if "labels" in sample:
            advice = f'Remove one, as with rules={{"{alias}": Drop()}}'
            raise fault(StructureError, alias, position, "would replace 'labels'", advice)
        sample["labels"] = sample.pop(alias)


def movable(batch: dict[str, Any]) -> dict[str, Any]:
    """Return a batch of tensors as a dict that has `.to(device)`, and any other as it is."""
    if not any(map(array_api_compat.is_torch_array, batch.values())):
        return batch
    from anybatch_adapters.transformers._batch import Batch  # it imports torch

    return Batch(batch)


def _as_dict(sample: Any) -> Sample:
    return dict(sample) if isinstance(sample, Mapping) else {"input_ids": sample}


def _with_optional_keys(rules: Any) -> Any:
    """Return the rules, with wildcards for keys that a batch may lack: those needn't match."""
    if not isinstance(rules, Mapping):
        return rules  # `Preset` checks them
    optional = [key for key in rules if isinstance(key, str) and _may_be_absent(key)]
    # They come first, so that they still win over the user's own wildcards.
    first = {f"{key}.**": rules[key] for key in optional}
    return first | {key: rule for key, rule in rules.items() if key not in (*optional, *first)}


def _may_be_absent(key: str) -> bool:
    return "*" not in key and (key in _OPTIONAL_KEYS or is_media(key))


def _with_float32(dtypes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `dtypes` with NumPy's dtypes as keys, and float64 going the way of float32."""
    own = {Stack(dtype=old).dtype: new for old, new in dtypes.items()}
    return {_FLOAT64: own.get(_FLOAT32, _FLOAT32), **own}


def _is_tokenizer(source: Any) -> bool:
    return hasattr(source, "pad_token_id") and hasattr(source, "padding_side")


def _check_arguments(tokenizer: Any, options: dict[str, Any]) -> None:
    if not _is_tokenizer(tokenizer):
        kind = type(tokenizer).__name__
        raise BatchError(
            f"tokenizer must be a tokenizer, not a {kind}. A processor that has one will do"
        )
    for name in options.keys() - signature(Batcher).parameters:
        raise BatchError(
            f"{name} is not an option of Batcher. Lengths and pad values are set by rules, as in "
            'rules={"input_ids": Pad(multiple_of=8)}'
        )


def _check_aliases(rules: Mapping[str, Any]) -> None:
    for alias in _LABEL_ALIASES:
        if rules.get(alias, Drop()) != Drop():
            raise BatchError(f"rules: {alias!r} becomes 'labels', so write its rule for 'labels'")
