"""A collate function for Hugging Face transformers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Unpack

from anybatch import BatchError
from anybatch.extend import Options
from anybatch_adapters.transformers._flattened import FlatteningCollator
from anybatch_adapters.transformers._padded import PaddingCollator

__all__ = ["batcher"]


def batcher(
    tokenizer: Any, *, causal: bool = False, flatten: bool = False, **options: Unpack[Options]
) -> Callable[[Iterable[Any]], Any]:
    """Return a collate function that turns tokenized samples into a model's keyword arguments.

    It replaces transformers' collators for classification, seq2seq, causal language models,
    multiple choice and speech, and is picklable and thread-safe.

    Args:
        tokenizer: Gives the pad id and the padding side. For speech, give the processor, which
            also knows how sound is padded.
        causal: Make `labels` from `input_ids` in samples that have none, ignore every label that
            would be predicted from padding or another text, and keep packed texts apart.
        flatten: Join the texts into one row with no padding. This implies `causal`.
        **options: Those of `anybatch.Batcher`, with `to="torch"` by default. Your rules win, and
            the arguments that you leave out of one come from the preset. The size options of a
            rule on `"input_ids"` hold for the labels and every per-token field too.

    Raises:
        BatchError: An option is invalid, or the tokenizer has no pad token.
    """
    for name, flag in (("causal", causal), ("flatten", flatten)):
        if not isinstance(flag, bool):
            raise BatchError(f"{name} must be True or False, not {flag!r}")
    if flatten:
        return FlatteningCollator(tokenizer, dict(options))
    return PaddingCollator(tokenizer, causal, dict(options))


# Pickles of format 1 name these two.
_Collator = PaddingCollator


class _Field(NamedTuple):
    """A key of the cache that such a pickle holds, which is read and then thrown away."""

    key: str
    is_text: bool
    per_token: bool
    floats: bool
