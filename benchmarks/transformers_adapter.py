"""The transformers preset beside the collators that it replaces, on ragged Python lists."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

import anybatch as ab
from benchmarks.ring import Call, Ring, in_turn, make_ring, prepared
from benchmarks.workload import Peer, Workload

_VOCABULARY = 50257  # of the tokenizer below
_ROW = 4096


@cache
def _tokenizer() -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _text(rng: Generator, index: int) -> dict[str, Any]:
    return {"input_ids": rng.integers(_VOCABULARY, size=rng.integers(16, 513)).tolist()}


def _labelled_text(rng: Generator, index: int) -> dict[str, Any]:
    text = _text(rng, index)
    return {**text, "attention_mask": [1] * len(text["input_ids"]), "label": index % 2}


def _packed_row(rng: Generator, index: int) -> dict[str, Any]:
    return next(iter(ab.pack([_text(rng, index) for _ in range(32)], _ROW)))


def _ours(ring: Ring, **options: Any) -> Call:
    from transformers import LlamaConfig

    from anybatch_adapters.transformers import batcher

    config = LlamaConfig(attn_implementation="sdpa")
    return in_turn(batcher(_tokenizer(), model=config, **options), ring)


def _padding(ring: Ring) -> Call:
    from transformers import DataCollatorWithPadding

    return in_turn(DataCollatorWithPadding(_tokenizer()), ring)


def _flattening(ring: Ring) -> Call:
    from transformers import DataCollatorWithFlattening

    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    return in_turn(lambda samples: collate(samples) | {"use_cache": False}, ring)


def _stacking(ring: Ring) -> Call:
    """The library has no collator for packed rows. This one gets them with their labels made."""
    from transformers import default_data_collator

    def labelled(row: dict[str, Any]) -> dict[str, Any]:
        tokens = np.where(row["segment_ids"], row["input_ids"], _tokenizer().pad_token_id)
        return row | {"input_ids": tokens, "labels": np.where(row["position_ids"], tokens, -100)}

    return in_turn(
        lambda rows: default_data_collator(rows) | {"use_cache": ()}, prepared(ring, labelled)
    )


def _check(ours: Any, theirs: Any) -> None:
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=0, atol=0)


PADDED = Workload(
    "transformers preset",
    _labelled_text,
    128,
    [Peer("DataCollatorWithPadding", _padding)],
    ours=_ours,
    check=_check,
)
FLATTENED = Workload(
    "transformers preset, flattened",
    _text,
    128,
    [Peer("DataCollatorWithFlattening", _flattening)],
    ours=partial(_ours, flatten=True),
    check=_check,
)
PACKED = Workload(
    "transformers preset, packed",
    _packed_row,
    8,
    [Peer("default_data_collator", _stacking)],
    ours=partial(_ours, causal=True),
    check=_check,
)


def contenders(workload: Workload = PADDED) -> tuple[Call, Call, Callable[[Any, Any], None]]:
    """Return our call and theirs on one set, and a function that asserts that they agree."""
    ring = make_ring(workload.sample, workload.count, most_sets=1)
    return workload.ours(ring), workload.peers[0].start(ring), workload.check
