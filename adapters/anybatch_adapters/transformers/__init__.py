"""A collate function for Hugging Face transformers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Unpack

from anybatch import BatchError
from anybatch.extend import Options
from anybatch_adapters.transformers._facts import Facts
from anybatch_adapters.transformers._families import known_facts
from anybatch_adapters.transformers._flattened import FlatteningCollator
from anybatch_adapters.transformers._padded import PaddingCollator

__all__ = ["batcher", "verify"]


def batcher(
    tokenizer: Any,
    *,
    causal: bool = False,
    flatten: bool = False,
    model: Any = None,
    mlm: float | None = None,
    **options: Unpack[Options],
) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function that turns tokenized samples into a model's keyword arguments.

    It replaces transformers' collators for classification, seq2seq, language models, multiple
    choice and speech, and is picklable and thread-safe.

    Args:
        tokenizer: Gives the pad id and the padding side. For images or speech, give the processor.
        causal: Make `labels` from `input_ids` in samples that have none, ignore every label that
            is not to be learned, and keep packed texts apart.
        flatten: Join the texts into one row with no padding. This implies `causal`.
        model: The model, its config, or what `verify` returned. Packed, flattened and left-padded
            batches need it. Only a few facts about it are kept, as they are now.
        mlm: The share of tokens to mask as BERT does, afresh in each call.
        **options: Those of `anybatch.Batcher`, with `to="torch"` by default. Your rules win, and
            the arguments that you leave out of one come from the preset. The size options of a
            rule on `"input_ids"` hold for the labels and every per-token field too.

    Raises:
        BatchError: An option is invalid, or the tokenizer has no pad token.
    """
    for name, flag in (("causal", causal), ("flatten", flatten)):
        if not isinstance(flag, bool):
            raise BatchError(f"{name} must be True or False, not {flag!r}")
    if mlm is not None and (causal or flatten):
        raise BatchError(
            "mlm is for masked language models, so it doesn't go with causal or flatten"
        )
    facts = known_facts(model, causal or flatten)
    if facts.task == "seq2seq" and (causal or flatten):
        raise BatchError(f"{facts.name} has an encoder, so leave out causal and flatten")
    if flatten:
        return FlatteningCollator(tokenizer, facts, dict(options))
    return PaddingCollator(tokenizer, facts, dict(options), causal, mlm)


def verify(model: Any) -> Facts:
    """Find out which forms of batch a model reads correctly, for `batcher(model=verify(model))`.

    This runs the model about 20 times, without gradients, on three made-up texts: alone, padded
    on either side, packed and flattened. One text is longer than the model's attention window.

    Args:
        model: A language model, a vision-language model or a classifier of texts, on the device
            and with the attention that it will be used with. It is left as it was.

    Raises:
        BatchError: `model` is a config.
    """
    from anybatch_adapters.transformers._verify import tried_facts  # it imports torch

    return tried_facts(model)


# Pickles of format 1 name these two.
_Collator = PaddingCollator


class _Field(NamedTuple):
    """A key of the cache that such a pickle holds, which is read and then thrown away."""

    key: str
    is_text: bool
    per_token: bool
    floats: bool
