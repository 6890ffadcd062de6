"""The libraries that anybatch is set beside. Those that are slow to import wait until they run."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import anybatch as ab
from benchmarks.batches import fields, map_fields
from benchmarks.ring import Call, Ring, in_turn, prepared, through_workers
from benchmarks.workload import Peer


def _copy_then_default(samples: list[Any]) -> Any:
    return default_collate([np.ascontiguousarray(sample) for sample in samples])


def _pad_sequences(samples: list[Any]) -> Any:
    return {
        key: pad_sequence([torch.as_tensor(sample[key]) for sample in samples], batch_first=True)
        for key in samples[0]
    }


def _pad_then_default(records: list[Any]) -> Any:
    tags = pad_sequence([torch.as_tensor(record["tags"]) for record in records], batch_first=True)
    regular = [key for key in records[0] if key != "tags"]
    batch = {key: default_collate([record[key] for record in records]) for key in regular}
    return {**batch, "tags": tags}


def _device_put(ring: Ring) -> Call:
    import jax

    def collate(samples: list[Any]) -> Any:
        return jax.device_put({key: np.array([one[key] for one in samples]) for key in samples[0]})

    return in_turn(collate, ring)


def _grain(ring: Ring) -> Call:
    # What `MapDataset.batch` calls, without the cost of reading from a dataset.
    from grain._src.python.dataset.transformations.batch import make_batch

    return in_turn(make_batch, ring)


def _tensordict(ring: Ring) -> Call:
    from tensordict import TensorDict

    if not isinstance(ring[0][0], dict):
        wrapped = prepared(ring, lambda array: TensorDict({"x": array}))
        return in_turn(lambda samples: torch.stack(samples)["x"], wrapped)

    def wrap(record: dict[str, Any]) -> Any:
        # It would hold a Python float in 32 bits.
        return TensorDict({**record, "weight": torch.tensor(record["weight"], dtype=torch.float64)})

    return in_turn(torch.stack, prepared(ring, wrap))


def _transformers(ring: Ring) -> Call:
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel({"[PAD]": 0}, "[PAD]")),
        pad_token="[PAD]",
        model_input_names=["input_ids", "token_type_ids"],
    )
    return in_turn(DataCollatorWithPadding(tokenizer), ring)


def _monai(ring: Ring) -> Call:
    from monai.data import pad_list_data_collate

    def collate(samples: list[Any]) -> Any:
        # It replaces the images in the dicts that it is given, so each call gets its own.
        return pad_list_data_collate([dict(sample) for sample in samples], method="end")

    return in_turn(collate, prepared(ring, lambda one: {"image": torch.from_numpy(one["image"])}))


def _memcpy(ring: Ring) -> Call:
    """Copy finished batches of one field into a buffer that is already mapped."""
    finished = [ab.batch(samples, to="torch", pad=True) for samples in ring]
    largest = max((fields(batch)[0] for batch in finished), key=torch.numel)
    buffer = torch.zeros_like(largest).view(-1)

    def copy(tensor: Any) -> Any:
        return buffer[: tensor.numel()].view(tensor.shape).copy_(tensor)

    return in_turn(partial(map_fields, copy), finished)


def then_to_jax(peer: Peer) -> Peer:
    """Return a peer that also hands its tensors to JAX, as its user would have to."""

    def start(ring: Ring) -> Call:
        import jax

        call = peer.start(ring)
        return lambda: jax.device_put(jax.tree.map(torch.Tensor.numpy, call()))

    return Peer(f"{peer.name} + device_put", start)


DEFAULT = Peer("default_collate", partial(in_turn, default_collate))
DEFAULT_IN_WORKER = Peer("default_collate", partial(through_workers, default_collate))
COPY_THEN_DEFAULT = Peer(
    "ascontiguousarray + default_collate", partial(in_turn, _copy_then_default)
)
PAD_SEQUENCE = Peer("as_tensor + pad_sequence", partial(in_turn, _pad_sequences))
PAD_THEN_DEFAULT = Peer("pad_sequence + default_collate", partial(in_turn, _pad_then_default))
DEVICE_PUT = Peer("np.array per field + device_put", _device_put)
GRAIN = Peer("Grain", _grain)
TENSORDICT = Peer("tensordict", _tensordict)
TRANSFORMERS = Peer("DataCollatorWithPadding", _transformers)
MONAI = Peer("pad_list_data_collate", _monai)
MEMCPY = Peer("memcpy", _memcpy)
