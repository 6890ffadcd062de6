"""A collate function for Hugging Face transformers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anybatch import Batcher, BatchError, Drop, Pad, ShapeError, Stack, StructureError
from anybatch_adapters._presets import check_options, endless, rule_at

__all__ = ["batcher"]

_IGNORED = -100  # the label that the models' losses skip
_LABEL_ALIASES = ("label", "label_ids")
_TEXT_KEYS = ("input_ids", "attention_mask", "token_type_ids", "labels")
# What processors make of images and sound. Its length may equal the text's by chance.
_MEDIA_KEY = re.compile(
    "pixel|input_features|input_values|feature_attention_mask|grid_thw|image_sizes|aspect_ratio"
    "|spatial_shapes"
)
_SIZE_OPTIONS = ("size", "multiple_of", "buckets", "max_size", "truncate")
_MOST_BATCHERS = 32  # samples may bring new keys for ever
_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("int64", "float32", "float64"))


def batcher(
    tokenizer: Any, *, causal: bool = False, **options: Any
) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function that pads tokenized samples into a model's keyword arguments.

    It replaces the padding, token-classification, seq2seq and causal-LM collators, and is
    picklable and thread-safe.

    Args:
        tokenizer: Gives the pad id and the padding side.
        causal: Make `labels` from `input_ids` in samples that have none.
        **options: Those of `anybatch.Batcher`, with `to="torch"` by default. Your rules win, and
            what a `Pad` leaves at its default comes from the preset. The size options of a `Pad`
            on `"input_ids"` hold for the labels and every per-token field too.

    Raises:
        BatchError: An option is invalid, or the tokenizer has no pad token.
    """
    return _Collator(tokenizer, causal, options)


class _Field(NamedTuple):
    """All that a field's rule depends on."""

    key: str
    is_text: bool
    per_token: bool
    floats: bool


class _Collator:
    def __init__(self, tokenizer: Any, causal: bool, options: dict[str, Any]) -> None:
        _check_arguments(tokenizer, causal, options)
        self.tokenizer = tokenizer  # Trainer looks for this name, to save it with the model
        self._causal = causal
        self._rules = dict(options.get("rules") or {})
        self._dtypes = _with_float32(options.get("dtypes") or {})
        self._options = {"to": "torch", **options, "dtypes": self._dtypes}
        self._aliases = [key for key in _LABEL_ALIASES if _rule_for(key, self._rules) != Drop()]
        self._batchers: dict[Any, Batcher] = {}
        _check_rules(self._rules)
        self._text_rule()  # without a pad token, fail now rather than in a worker

    def __call__(self, samples: Iterable[Any]) -> Any:
        if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
            raise BatchError(f"samples must be a list of samples, not a {type(samples).__name__}")
        inputs = [
            None if sample is None else self._model_inputs(sample, position)
            for position, sample in enumerate(samples)
        ]
        return self._batcher_for(_fields([one for one in inputs if one is not None]))(inputs)

    def _model_inputs(self, sample: Any, position: int) -> dict[str, Any]:
        """Return a sample's fields under the model's names, with those that it lacks."""
        inputs = dict(sample) if isinstance(sample, Mapping) else {"input_ids": sample}
        tokens: Any = inputs.get("input_ids")
        if _length(tokens) is None:
            problem = f"must be a list or array of token ids, not a {type(tokens).__name__}"
            if "input_ids" not in inputs:
                problem = f"is absent, beside the keys {list(inputs)[:8]}"
            raise _fault(StructureError, "input_ids", position, problem, "Tokenize the dataset.")
        if len(tokens) and _length(tokens[0]) is not None:
            advice = "Tokenize one text per sample, without return_tensors."
            raise _fault(ShapeError, "input_ids", position, "has more than one axis", advice)
        for alias in self._aliases:
            # A class left over from the raw dataset is no target for a language model.
            if alias in inputs and not (self._causal and _length(inputs[alias]) is None):
                if "labels" in inputs:
                    advice = f'Remove one, as with rules={{"{alias}": Drop()}}'
                    raise _fault(StructureError, alias, position, "would replace 'labels'", advice)
                inputs["labels"] = inputs.pop(alias)
        if (mask := inputs.get("attention_mask")) is None:
            inputs["attention_mask"] = np.ones(len(tokens), np.int64)
        if self._causal and inputs.get("labels") is None:
            inputs["labels"] = _causal_labels(tokens, mask, position)
        return inputs

    def _batcher_for(self, fields: tuple[_Field, ...]) -> Batcher:
        # Scripts change the tokenizer after building the collator, as to pad left for generation.
        key = (fields, self.tokenizer.pad_token_id, self.tokenizer.padding_side)
        found = self._batchers.get(key)
        if found is None:
            if len(self._batchers) >= _MOST_BATCHERS:
                self._batchers.clear()
            options = {**self._options, "rules": self._rules_for(fields)}
            found = self._batchers[key] = Batcher(**options)
        return found

    def _rules_for(self, fields: tuple[_Field, ...]) -> dict[str, Any]:
        text = self._text_rule()
        rules = {}
        for field in fields:
            if rule := self._rule(field, text):
                # As a wildcard, a Pad passes over scalars and strings, which a plain path refuses.
                rules[field.key if field.key in self._rules else f"{field.key}.**"] = rule
        return rules | {path: rule for path, rule in self._rules.items() if path not in rules}

    def _text_rule(self) -> Pad:
        """Return the side and size options that all texts share."""
        own = _rule_for("input_ids", self._rules) or Pad()
        if self.tokenizer.pad_token_id is None and _has_default_value(own):
            raise BatchError(
                "the tokenizer has no pad token. Set one: tokenizer.pad_token = tokenizer.eos_token"
            )
        side = self.tokenizer.padding_side if own.side == "right" else own.side
        return Pad(axes=0, side=side, **{name: getattr(own, name) for name in _SIZE_OPTIONS})

    def _rule(self, field: _Field, text: Pad) -> Pad | Stack | None:
        """Return a field's rule, or `None` if the preset has no say in it."""
        key, is_text, own = field.key, field.is_text, _rule_for(field.key, self._rules)
        if not ((is_text or field.per_token) and isinstance(own, Pad | None)):
            return None
        dtype = self._dtypes[_FLOAT64] if field.floats else self._dtypes.get(_INT64, _INT64)
        if own is None and field.floats and _is_sized(text):
            return Stack(dtype=dtype)  # one score per class, which a size option must not stretch
        axes = 0 if field.per_token or own is None else None  # a rule may name a scalar label
        preset = Pad(self._pad_value(key), axes=axes, dtype=dtype if is_text else None)
        if own is None and field.per_token and not key.endswith(("input_ids", "labels")):
            return replace(preset, like="input_ids")
        # Each text has its own length. Labels as long as the input come out aligned with it.
        return _completed(own or Pad(), preset, text)

    def _pad_value(self, key: str) -> Any:
        if key.endswith("input_ids"):
            own = _rule_for("input_ids", self._rules) or Pad()
            return self.tokenizer.pad_token_id if _has_default_value(own) else own.value
        if key.endswith("token_type_ids"):
            return self.tokenizer.pad_token_type_id
        if key.endswith("labels"):
            return _IGNORED
        return 1 if key == "special_tokens_mask" else 0  # padding is a special token


def _causal_labels(tokens: Any, mask: Any, position: int) -> Any:
    """Return the tokens as labels, but for the padding that a sample came with."""
    if not _length(mask) or 0 not in (mask := _listed(mask)):
        return tokens
    if len(mask) != len(tokens):
        problem = f"has {len(mask)} entries for {len(tokens)} tokens"
        raise _fault(ShapeError, "attention_mask", position, problem, "Give it one per token.")
    return [token if real else _IGNORED for token, real in zip(_listed(tokens), mask, strict=True)]


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _fields(samples: list[dict[str, Any]]) -> tuple[_Field, ...]:
    fields, keys = [], {key for sample in samples for key in sample if isinstance(key, str)}
    for key in sorted(keys):
        holders = [sample for sample in samples if sample.get(key) is not None]
        if key not in _TEXT_KEYS and (
            _MEDIA_KEY.search(key) or any(_has_axes(sample[key], 3) for sample in holders)
        ):
            continue
        per_token = all(_length(sample[key]) == len(sample["input_ids"]) for sample in holders)
        floats = key.endswith("labels") and any(
            sample[key] is not sample["input_ids"] and _has_floats(sample[key])
            for sample in holders
        )
        fields.append(_Field(key, _is_text(key, keys), per_token, floats))
    return tuple(fields)


def _is_text(key: str, keys: set[str]) -> bool:
    """Tell whether a key belongs to a text, maybe not the input's: labels, decoder_input_ids."""
    for name in _TEXT_KEYS:
        if key.endswith(name):
            prefix = key.removesuffix(name)
            # A model makes its decoder's ids from the labels.
            return name == "labels" or prefix == "decoder_" or f"{prefix}input_ids" in keys
    return False


def _has_axes(value: Any, count: int) -> bool:
    if count and isinstance(value, list | tuple):
        return bool(value) and _has_axes(value[0], count - 1)
    return len(getattr(value, "shape", ())) >= count


def _length(value: Any) -> int | None:
    """Return the length of a list or of an array's first axis, and `None` for all else."""
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", ())
    return shape[0] if shape else None


def _has_floats(value: Any, above: tuple[Any, ...] = ()) -> bool:
    if isinstance(value, list | tuple):
        if {int}.issuperset(map(type, value)) or endless(value, above):
            return False
        return any(_has_floats(item, (*above, value)) for item in value)
    return isinstance(value, float) or "float" in str(getattr(value, "dtype", ""))


def _rule_for(key: str, rules: Mapping[str, Any]) -> Any:
    """Return the rule that a `Batcher` would apply to a top-level key, if there is one."""
    return rule_at(key, rules) or rule_at("", rules)


def _completed(own: Pad, preset: Pad, text: Pad) -> Pad:
    """Return the user's rule, with the preset's choice wherever it has `Pad`'s default."""
    choices: dict[str, Any] = {"dtype": preset.dtype if own.dtype is None else own.dtype}
    if _has_default_value(own):
        choices["value"] = preset.value
    if own.like is None:
        choices["side"] = text.side if own.side == "right" else own.side
        choices["axes"] = preset.axes if own.axes is None else own.axes
        if not _is_sized(own):
            choices |= {name: getattr(text, name) for name in _SIZE_OPTIONS}
    return replace(own, **choices)


def _has_default_value(rule: Pad) -> bool:
    return type(rule.value) is int and rule.value == 0


def _is_sized(rule: Pad) -> bool:
    return any(getattr(rule, name) is not None for name in _SIZE_OPTIONS)


def _with_float32(dtypes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `dtypes` with NumPy's dtypes as keys, and float64 going the way of float32."""
    given = {Stack(dtype=old).dtype: new for old, new in dtypes.items()}
    return {_FLOAT64: given.get(_FLOAT32, _FLOAT32), **given}


def _check_arguments(tokenizer: Any, causal: bool, options: dict[str, Any]) -> None:
    if not (hasattr(tokenizer, "pad_token_id") and hasattr(tokenizer, "padding_side")):
        raise BatchError(
            f"tokenizer must be a tokenizer, not a {type(tokenizer).__name__}. "
            "Of a processor, pass processor.tokenizer"
        )
    if not isinstance(causal, bool):
        raise BatchError(f"causal must be True or False, not {causal!r}")
    if isinstance(rules := options.get("rules"), Mapping):
        options = {**options, "rules": {**rules, "*.**": Pad()}}  # `like` may name a preset's Pad
    example = 'rules={"input_ids": Pad(multiple_of=8)}'
    check_options(options, f". Lengths and pad values are set by rules, as in {example}")


def _check_rules(rules: Mapping[str, Any]) -> None:
    tokens = _rule_for("input_ids", rules) or Pad()
    if not isinstance(tokens, Pad) or tokens.like or tokens.axes not in (None, 0, -1):
        raise BatchError(
            "rules: the other fields follow 'input_ids', so its rule must be a Pad of its one "
            f"axis, without like, not {tokens!r}"
        )
    for alias in _LABEL_ALIASES:
        if rules.get(alias, Drop()) != Drop():
            raise BatchError(f"rules: {alias!r} becomes 'labels', so write its rule for 'labels'")


def _fault(
    kind: type[BatchError], key: str, position: int, problem: str, advice: str
) -> BatchError:
    return kind(f"{key!r} of sample {position} {problem}\n{advice}", path=key, samples=[position])
