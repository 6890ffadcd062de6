"""What both collators do: checking the options, and giving fields the model's names."""

from collections.abc import Mapping
from functools import cache, cached_property, partial
from inspect import signature
from typing import Any

import array_api_compat
import numpy as np

from anybatch import Batcher, BatchError, Drop, Pad, ShapeError, Stack, StructureError
from anybatch.extend import Preset, error, given
from anybatch_adapters.transformers import _fields, _media, _segments, _speech
from anybatch_adapters.transformers._facts import Facts
from anybatch_adapters.transformers._labels import LOSS_MASKS, CausalLabels
from anybatch_adapters.transformers._row import INDEX_KEYS
from anybatch_adapters.transformers._values import Sample, Samples, fault, has_axes, length

_LABEL_ALIASES = ("label", "label_ids")
_SIZE_OPTIONS = ("size", "multiple_of", "buckets", "max_size", "truncate")
_FLOAT32, _FLOAT64 = np.dtype("float32"), np.dtype("float64")


class Collator(Preset):
    """The base of the two collators.

    Attributes:
        tokenizer: `Trainer` looks for this name, to save it with the model.
        extractor: The feature extractor, if the user gave a processor that has one.
        causal: Whether the model predicts each token from those before it.
        facts: What is known of the model.
        optional_keys: A rule may name these keys, and media, even if a batch lacks them.
    """

    optional_keys: tuple[str, ...] = ("labels", "attention_mask", "segment_ids")

    def __init__(self, source: Any, facts: Facts, options: dict[str, Any], causal: bool) -> None:
        # Some tokenizers, such as Mistral's, have a `tokenizer` too: another library's.
        self.tokenizer = source if _is_tokenizer(source) else getattr(source, "tokenizer", source)
        self.extractor = getattr(source, "feature_extractor", None)
        self.causal, self.facts = causal, facts
        self._source, self._is_built = source, False
        _check_arguments(self.tokenizer, options)
        dtypes = _with_float32(Preset(dtypes=options.get("dtypes")).options["dtypes"] or {})
        rules = _with_optional_keys(options.get("rules"), self.optional_keys)
        super().__init__(**{"to": "torch", **options, "rules": rules, "dtypes": dtypes})
        _check_aliases(self.options["rules"])
        self.check_rules()
        self._is_built = True

    def __reduce__(self) -> Any:
        from anybatch_adapters.transformers import batcher  # which imports this module

        model = self.facts if self.facts.name else None
        return partial(batcher, model=model, **self.mode(), **self.options), (self._source,)

    def mode(self) -> dict[str, Any]:
        """Return the arguments for which `batcher` chooses this collator."""
        raise NotImplementedError

    @property
    def makes_labels(self) -> bool:
        """Whether the labels come from the tokens."""
        return self.causal

    def check_rules(self) -> None:
        """Fail if the other fields can't follow the user's rule on `input_ids`."""
        raise NotImplementedError

    def key_for(self, form: str, size: int = 0) -> str:
        """Return the extra key that the model needs in a form of batch, or refuse that form."""
        # The option `example` is read while the preset is built. A preset that was stored with a
        # packed example and no model must still open, so only a real batch is refused.
        return self.facts.key_for(form, size) if self._is_built else self.facts.forms.get(form, "")

    def is_claimed(self, key: str) -> bool:
        """Tell whether a rule names a field, which says that it is not from `pack`."""
        rules = self.options["rules"]
        return (key in rules or f"{key}.**" in rules) and not self.is_dropped(key)

    def is_dropped(self, key: str) -> bool:
        """Tell whether the user's rules leave a field out."""
        return isinstance(self.rule_at(key), Drop)

    @cached_property
    def ignored(self) -> Any:
        """The label that stands for none."""
        value = given(self.rule_at("labels")).get("value")
        return _fields.IGNORED if value is None else value

    @cached_property
    def size_options(self) -> dict[str, Any]:
        """The size options of the user's rule on `input_ids`."""
        return size_options(self.rule_at("input_ids"))

    def dtype(self, name: str) -> Any:
        """Return the dtype that stands for this one, under the option `dtypes`."""
        return self.options["dtypes"].get(np.dtype(name), np.dtype(name))

    def model_inputs(self, samples: list[Any]) -> tuple[Samples, list[str]]:
        """Return a fresh dict for each sample, with the model's names, and all of their keys."""
        inputs = {
            position: sample.copy() if type(sample) is dict else _as_dict(sample)
            for position, sample in enumerate(samples)
            if sample is not None
        }
        keys = _fields.keys_of(inputs.values())
        for alias in _LABEL_ALIASES:
            if alias in keys and not self.is_dropped(alias):
                self._rename(inputs, alias)
                keys = _fields.keys_of(inputs.values())
        prefixes = self.text_prefixes(keys)
        if prefixes in ([], ["decoder_"]):
            prefixes.append("")  # the samples need these ids, or sound
        for ids in (f"{prefix}input_ids" for prefix in prefixes):
            for position, sample in inputs.items():
                tokens = sample.get(ids)
                is_list = type(tokens) is list and tokens and type(tokens[0]) is int
                if not (is_list or getattr(tokens, "ndim", None) == 1):
                    self._check_text(sample, ids, position)
        return inputs, keys

    def text_prefixes(self, keys: list[str]) -> list[str]:
        """Return the prefixes of the texts that the user's rules leave to be padded."""
        prefixes = _fields.prefixes_of(keys)
        return [
            p for p in prefixes if not p or isinstance(self.rule_at(f"{p}input_ids"), Pad | None)
        ]

    def causal_labels(self, texts: Samples, keys: list[str], prefix: str = "") -> CausalLabels:
        """Return the maker of a text's labels in this batch."""
        media = [key for key in keys if _media.is_media(key) and not self.is_dropped(key)]
        ids = _media.placeholders(texts, media, prefix, self._placeholders) if media else []
        return CausalLabels(prefix, keys, self.ignored, ids)

    @cached_property
    def _placeholders(self) -> dict[str, int]:
        named = _media.placeholder_ids(self.tokenizer) | _media.placeholder_ids(self._source)
        return {**named, **self.facts.placeholders}

    def refuse_unmarked_rows(self, texts: Samples, keys: list[str], own_rule: str) -> None:
        """Fail on packed rows that have no `position_ids`, and so would pass for one text."""
        if "position_ids" in keys:
            return
        if "seq_lengths" in keys and not self.is_claimed("seq_lengths"):
            _segments.refuse_listed_lengths(texts)
        others = [
            key
            for key in keys
            if (self.causal or key == "segment_ids")
            and not (_fields.is_text(key, keys) or key in LOSS_MASKS or self.is_claimed(key))
        ]
        if others:
            _segments.refuse_unmarked(texts, others, own_rule)

    def refuse_what_needs_a_row(self, keys: list[str], advice: str) -> None:
        """Fail on the fields that need one text per row: second texts, token indices and grids."""
        others = [key for key in keys if key.endswith(("_input_ids", *INDEX_KEYS))]
        for key in [*_media.gridded_keys(keys), *others]:
            if not self.is_dropped(key):
                raise error(BatchError, key, "needs a row for each sample", advice=advice)

    def _check_text(self, sample: Sample, key: str, position: int) -> None:
        """Fail unless a sample has token ids or sound, and take a batch axis of 1 off them."""
        tokens = sample.get(key)
        if length(tokens) is None:
            if key == "input_ids" and not self.causal and (sound := _speech.sound_key(sample)):
                _remove_batch_axis(sample, sound, _speech.SOUND_AXES[sound])
            elif key == "input_ids" or tokens is not None:
                problem = f"must be a list or array of token ids, not a {type(tokens).__name__}"
                advice = "Tokenize the dataset."
                if key not in sample:
                    problem = f"is absent, beside the keys {list(sample)[:8]}"
                    if any(str(name).startswith("input_ids_") for name in sample):
                        advice = "Name each text by a prefix, as in 'chosen_input_ids'."
                raise fault(StructureError, key, position, problem, advice)
        elif isinstance(tokens, list | tuple) and tokens and isinstance(tokens[0], str):
            problem = "holds strings, not token ids"
            raise fault(StructureError, key, position, problem, "Tokenize the dataset.")
        elif has_axes(tokens, 2):  # several texts are the choices of a question
            _remove_batch_axis(sample, key, 1)
            if has_axes(sample[key], 2 if self.causal else 3):
                advice = "Tokenize one text per sample."
                raise fault(ShapeError, key, position, "has more than one axis", advice)

    def _rename(self, inputs: Samples, alias: str) -> None:
        needs_list = self.makes_labels  # a scalar is then a class left over from the dataset
        for position, sample in inputs.items():
            if alias not in sample or (needs_list and length(sample[alias]) is None):
                continue
            if "labels" in sample:
                advice = f'Remove one, as with rules={{"{alias}": Drop()}}'
                raise fault(StructureError, alias, position, "would replace 'labels'", advice)
            sample["labels"] = sample.pop(alias)


def size_options(rule: Any) -> dict[str, Any]:
    """Return the size options that a user wrote in a rule."""
    written = given(rule)
    return {name: written[name] for name in _SIZE_OPTIONS if written.get(name) is not None}


def movable(batch: dict[str, Any]) -> dict[str, Any]:
    """Return a batch of tensors as a dict that has `.to(device)`, and any other as it is."""
    has_tensors = any(map(array_api_compat.is_torch_array, batch.values()))
    return _batch_class()(batch) if has_tensors else batch


@cache
def _batch_class() -> type[dict[str, Any]]:
    from anybatch_adapters.transformers._batch import Batch  # it imports torch

    return Batch


def _as_dict(sample: Any) -> Sample:
    return dict(sample) if isinstance(sample, Mapping) else {"input_ids": sample}


def _remove_batch_axis(sample: Sample, key: str, axes: int) -> None:
    """Undo what `return_tensors` does to one input of this many axes, and to its other fields."""
    if not (has_axes(sample[key], axes + 1) and length(sample[key]) == 1):
        return
    prefix = key.removesuffix("input_ids") if key.endswith("input_ids") else ""
    count, keys = len(sample[key][0]), _fields.keys_of([sample])
    for name in keys:
        value = sample[name]
        if not (name.startswith(prefix) and has_axes(value, 2) and length(value) == 1):
            continue
        is_per_token = len(value[0]) == count and not _media.is_media(name)
        if name == key or is_per_token or _fields.is_text(name, [key, "input_ids"]):
            sample[name] = value[0]


def _with_optional_keys(rules: Any, keys: tuple[str, ...]) -> Any:
    """Return the rules, with wildcards for keys that a batch may lack: those needn't match."""
    if not isinstance(rules, Mapping):
        return rules  # `Preset` checks them
    optional = [key for key in rules if isinstance(key, str) and _may_be_absent(key, keys)]
    # They come first, so that they still win over the user's own wildcards.
    first = {f"{key}.**": rules[key] for key in optional}
    return first | {key: rule for key, rule in rules.items() if key not in (*optional, *first)}


def _may_be_absent(key: str, keys: tuple[str, ...]) -> bool:
    return "*" not in key and (key in keys or _media.is_media(key))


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
