"""The transformers adapter beside the collators that it replaces, on ragged Python lists."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoTokenizer, DataCollatorWithFlattening, DataCollatorWithPadding

from anybatch_adapters.transformers import batcher

# Our call, theirs, and a function that asserts that their results agree.
Contenders = tuple[Callable[[], Any], Callable[[], Any], Callable[[Any, Any], None]]


def contenders() -> Contenders:
    """Return the contenders that pad texts with masks and labels."""
    tokenizer, rng = _tokenizer(), np.random.default_rng(0)
    texts = _texts(tokenizer, rng)
    columns = {
        "input_ids": texts,
        "attention_mask": [np.ones_like(text) for text in texts],
        "label": rng.integers(2, size=len(texts)),
    }
    samples = Dataset.from_dict(columns).to_list()
    ours, theirs = batcher(tokenizer), DataCollatorWithPadding(tokenizer)
    return lambda: ours(samples), lambda: theirs(samples), _check


def flattening_contenders() -> Contenders:
    """Return the contenders that join texts into one row, with flash attention's arguments."""
    tokenizer = _tokenizer()
    texts = _texts(tokenizer, np.random.default_rng(0))
    samples = Dataset.from_dict({"input_ids": texts}).to_list()
    ours = batcher(tokenizer, flatten=True)
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    return lambda: ours(samples), lambda: theirs(samples) | {"use_cache": False}, _check


def _tokenizer() -> Any:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _texts(tokenizer: Any, rng: np.random.Generator) -> list[Any]:
    return [rng.integers(len(tokenizer), size=size) for size in rng.integers(16, 513, 128)]


def _check(made: Any, expected: Any) -> None:
    torch.testing.assert_close(dict(made), dict(expected), rtol=0, atol=0)
