"""What anybatch is set beside. Each peer takes the samples and returns the call to time."""

from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

Call = Callable[[], Any]


def default(samples: list[Any]) -> Call:
    return partial(default_collate, samples)


def copy_then_default(samples: list[Any]) -> Call:
    return lambda: default_collate([np.ascontiguousarray(sample) for sample in samples])


def memcpy(made: Any) -> Call:
    """One copy of a finished batch's bytes, between buffers that are already mapped."""
    arrays = made.values() if isinstance(made, dict) else [made]
    source = np.ones(sum(array.nbytes for array in arrays), np.uint8)
    return partial(np.copyto, source.copy(), source)


def grain(samples: list[Any]) -> Call:
    # What `MapDataset.batch` calls, without the cost of reading from a dataset.
    from grain._src.python.dataset.transformations.batch import make_batch

    return partial(make_batch, samples)


def tensordict(samples: list[Any]) -> Call:
    from tensordict import TensorDict

    bare = not isinstance(samples[0], dict)
    parts = [TensorDict({"x": sample} if bare else sample) for sample in samples]
    return lambda: torch.stack(parts)["x"] if bare else torch.stack(parts)


def records_by_hand(samples: list[Any]) -> Call:
    def call() -> Any:
        made = {}
        for key, first in samples[0].items():
            column = [sample[key] for sample in samples]
            if isinstance(first, np.ndarray):  # faster than np.stack and np.array
                array = np.concatenate(column).reshape(len(column), *first.shape)
            else:
                array = np.fromiter(column, type(first), len(column))
            made[key] = torch.from_numpy(array)
        return made

    return call


def padded_sequences(samples: list[Any]) -> Call:
    return lambda: {
        key: pad_sequence([torch.as_tensor(sample[key]) for sample in samples], batch_first=True)
        for key in samples[0]
    }


def tokens_by_hand(samples: list[Any]) -> Call:
    def call() -> Any:
        made = {}
        for key in samples[0]:
            column = [sample[key] for sample in samples]
            array = np.zeros((len(column), max(map(len, column))), column[0].dtype)
            for row, values in enumerate(column):
                array[row, : len(values)] = values
            made[key] = torch.from_numpy(array)
        return made

    return call


def ragged_records_by_hand(samples: list[Any]) -> Call:
    regular = records_by_hand([{k: v for k, v in one.items() if k != "tags"} for one in samples])
    ragged = tokens_by_hand([{"tags": sample["tags"]} for sample in samples])
    return lambda: regular() | ragged()


def token_lists_by_hand(samples: list[Any]) -> Call:
    def call() -> Any:
        made = {}
        lengths = np.array([len(sample["input_ids"]) for sample in samples])
        real = np.arange(lengths.max()) < lengths[:, None]
        for key in samples[0]:  # faster than assigning each list to its row
            array = np.zeros(real.shape, np.int64)
            values = chain.from_iterable([sample[key] for sample in samples])
            array[real] = np.fromiter(values, np.int64, lengths.sum())
            made[key] = torch.from_numpy(array)
        return made

    return call


def transformers(samples: list[Any]) -> Call:
    from transformers import DataCollatorWithPadding

    return partial(DataCollatorWithPadding(_tokenizer()), samples)


def monai(samples: list[Any]) -> Call:
    from monai.data import pad_list_data_collate

    tensors = [{key: torch.from_numpy(v) for key, v in sample.items()} for sample in samples]
    # It replaces the images in the dicts that it is given, so each call gets its own.
    return lambda: pad_list_data_collate([dict(sample) for sample in tensors], method="end")


@cache
def _tokenizer() -> Any:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = Tokenizer(models.WordLevel({"[PAD]": 0}, "[PAD]"))
    names = ["input_ids", "token_type_ids"]
    return PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, pad_token="[PAD]", model_input_names=names
    )
