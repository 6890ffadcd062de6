"""A collate function for Hugging Face transformers."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from anybatch import BatchError, Drop, Pad, ShapeError, Stack, StructureError
from anybatch.extend import Preset, error, given, map_tree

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
    return _Collator(tokenizer, causal, **options)


class _Field(NamedTuple):
    """All that a field's rule depends on."""

    key: str
    is_text: bool
    per_token: bool
    floats: bool


class _Collator(Preset):
    def __init__(self, tokenizer: Any, causal: bool, **options: Any) -> None:
        _check_arguments(tokenizer, causal)
        self.tokenizer = tokenizer  # Trainer looks for this name, to save it with the model
        self._causal = causal
        self._dtypes = _with_float32(Preset(dtypes=options.get("dtypes")).options["dtypes"] or {})
        super().__init__(**{"to": "torch", **options, "dtypes": self._dtypes})
        self._aliases = [key for key in _LABEL_ALIASES if self.rule_at(key) != Drop()]

    def __reduce__(self) -> Any:
        return partial(batcher, causal=self._causal, **self.options), (self.tokenizer,)

    def __setstate__(self, format_1: dict[str, Any]) -> None:
        _Collator.__init__(self, format_1["tokenizer"], format_1["_causal"], **format_1["_options"])

    def unwrap(self, samples: list[Any]) -> list[Any]:
        return [
            None if sample is None else self._model_inputs(sample, position)
            for position, sample in enumerate(samples)
        ]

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

    def default_rules(self, samples: list[Any]) -> dict[str, Any]:
        fields = _fields([sample for sample in samples if sample is not None])
        if not samples:
            self._check_rules()
            likes = [getattr(rule, "like", None) for rule in self.options["rules"].values()]
            fields = tuple(_Field(key, True, True, False) for key in ("input_ids", *likes) if key)
        # Scripts change the tokenizer after building the collator, as to pad left for generation.
        text = given(self.rule_at("input_ids") or Pad())
        shared = {name: text[name] for name in _SIZE_OPTIONS if text.get(name) is not None}
        shared["side"] = text.get("side", self.tokenizer.padding_side)
        rules = {field.key: self._rule(field, shared) for field in fields}
        return {key: rule for key, rule in rules.items() if rule}

    def _rule(self, field: _Field, shared: dict[str, Any]) -> Pad | Stack | None:
        """Return a field's default rule, or `None` if the preset has no say in it."""
        key, is_text, own = field.key, field.is_text, self.rule_at(field.key)
        if not ((is_text or field.per_token) and isinstance(own, Pad | None)):
            return None
        dtype = self._dtypes[_FLOAT64] if field.floats else self._dtypes.get(_INT64, _INT64)
        if own is None and field.floats and len(shared) > 1:
            return Stack(dtype=dtype)  # one score per class, which a size option must not stretch
        axes = 0 if field.per_token or own is None else None  # a rule may name a scalar label
        if own is None and field.per_token and not key.endswith(("input_ids", "labels")):
            shared = {"like": "input_ids"}
        # Each text has its own length. Labels as long as the input come out aligned with it.
        return _pad(self._pad_value(key), axes=axes, dtype=dtype if is_text else None, **shared)

    def _pad_value(self, key: str) -> Any:
        if key.endswith("input_ids"):
            value = given(self.rule_at("input_ids") or Pad()).get("value")
            if value is None and self.tokenizer.pad_token_id is None:
                fix = "tokenizer.pad_token = tokenizer.eos_token"
                raise BatchError(f"the tokenizer has no pad token. Set one: {fix}")
            return self.tokenizer.pad_token_id if value is None else value
        if key.endswith("token_type_ids"):
            return self.tokenizer.pad_token_type_id
        if key.endswith("labels"):
            return _IGNORED
        return 1 if key == "special_tokens_mask" else 0  # padding is a special token

    def _check_rules(self) -> None:
        tokens = self.rule_at("input_ids") or Pad()
        if not isinstance(tokens, Pad) or tokens.like or tokens.axes not in (None, 0, -1):
            raise BatchError(
                "rules: the other fields follow 'input_ids', so its rule must be a Pad of its one "
                f"axis, without like, not {tokens!r}"
            )
        for alias in _LABEL_ALIASES:
            if self.options["rules"].get(alias, Drop()) != Drop():
                advice = "so write its rule for 'labels'"
                raise BatchError(f"rules: {alias!r} becomes 'labels', {advice}")


_pad = lru_cache(maxsize=256, typed=True)(Pad)  # building one takes longer than a field's copy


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


def _has_floats(value: Any) -> bool:
    found = []

    def only_ints(path: str, node: Any) -> bool:
        return isinstance(node, list | tuple) and {int}.issuperset(map(type, node))

    def note(path: str, node: Any) -> Any:
        found.append(isinstance(node, float) or "float" in str(getattr(node, "dtype", "")))
        return node

    map_tree(note, value, is_leaf=only_ints)
    return any(found)


def _with_float32(dtypes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `dtypes` with NumPy's dtypes as keys, and float64 going the way of float32."""
    own = {Stack(dtype=old).dtype: new for old, new in dtypes.items()}
    return {_FLOAT64: own.get(_FLOAT32, _FLOAT32), **own}


def _check_arguments(tokenizer: Any, causal: bool) -> None:
    if not (hasattr(tokenizer, "pad_token_id") and hasattr(tokenizer, "padding_side")):
        raise BatchError(
            f"tokenizer must be a tokenizer, not a {type(tokenizer).__name__}. "
            "Of a processor, pass processor.tokenizer"
        )
    if not isinstance(causal, bool):
        raise BatchError(f"causal must be True or False, not {causal!r}")


def _fault(
    kind: type[BatchError], key: str, position: int, problem: str, advice: str
) -> BatchError:
    return error(kind, key, f"of sample {position} {problem}", samples=[position], advice=advice)
