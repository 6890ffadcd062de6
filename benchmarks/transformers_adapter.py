"""The transformers adapter beside the collator that it replaces, on ragged Python lists."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoTokenizer, DataCollatorWithPadding

from anybatch_adapters.transformers import batcher


def contenders() -> tuple[Callable[[], Any], Callable[[], Any], Callable[[Any, Any], None]]:
    """Return our call, theirs, and a function that asserts that their results agree."""
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    rng = np.random.default_rng(0)
    texts = [rng.integers(len(tokenizer), size=size) for size in rng.integers(16, 513, 128)]
    columns = {
        "input_ids": texts,
        "attention_mask": [np.ones_like(text) for text in texts],
        "label": rng.integers(2, size=len(texts)),
    }
    samples = Dataset.from_dict(columns).to_list()
    ours, theirs = batcher(tokenizer), DataCollatorWithPadding(tokenizer)

    def check(made: Any, expected: Any) -> None:
        torch.testing.assert_close(made, dict(expected), rtol=0, atol=0)

    return lambda: ours(samples), lambda: theirs(samples), check
