"""Writes the files of this folder that don't exist yet, with the anybatch that it imports.

Release 1 is commit 63e65d6, and release 2 is commit 544b25b. To write a release's files, unpack its
commit, replace its `tests/stored` with this folder, and run there, with the release's number:

    JAX_NUM_CPU_DEVICES=4 PYTHONPATH=adapters python -m tests.stored.write 2
"""

import json
import pickle
import sys

import array_api_strict
import jax
import numpy as np
import tokenizers
import torchio as tio
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
from anybatch_adapters import monai, ray, torchio
from anybatch_adapters import transformers as text
from anybatch_adapters.jax import JaxAdapter
from anybatch_adapters.numpy import NumpyAdapter
from anybatch_adapters.torch import TorchAdapter
from tests.stored import FOLDER, inputs, load, scans

RELEASE = int(sys.argv[1])


def dumps(value):
    return pickle.dumps(value, protocol=4)


def store(name, value):
    write(f"{name}.pickle", dumps(value))


def store_json(name, value):
    write(f"{name}.json", json.dumps(value).encode() + b"\n")


def write(name, data):
    path = FOLDER / f"{RELEASE}-{name}"
    if not path.exists():
        path.write_bytes(data)


def pickled_in_a_worker(collate, samples):
    """What a collate function writes that keeps its batches on disk."""
    options = {"batch_size": len(samples), "num_workers": 1}
    (data,) = DataLoader(samples, collate_fn=lambda rows: dumps(collate(rows)), **options)
    return data


def samplers():
    sampler = ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)
    sampler.set_epoch(3)
    batches = iter(sampler)
    next(batches), next(batches)
    store("sampler", sampler)
    write("sampler-state.json", json.dumps(sampler.state_dict(), indent=2).encode() + b"\n")

    resuming = ab.BudgetSampler(inputs.LENGTHS, **inputs.SAMPLER_OPTIONS)
    resuming.load_state_dict(sampler.state_dict())
    store("sampler-resuming", resuming)
    store("sampler-unshuffled", ab.BudgetSampler([2, 9, 3, 8, 2], 18, shuffle=False))

    loader = StatefulDataLoader(range(20), batch_sampler=sampler, collate_fn=list)
    batches = iter(loader)
    next(batches), next(batches)
    store("sampler-checkpoint", loader.state_dict())


def batchers():
    rules = {
        "stacked": ab.Stack(dtype="int16"),
        "sized": ab.Pad(-1, size=3, truncate="left", side="left", mask=True, lengths="count"),
        "alike": ab.Pad(-2, like="sized", dtype="int8"),
        "rounded": ab.Pad(multiple_of=4, mode="edge", side="center"),
        "bucketed": ab.Pad(axes=1, buckets=[2, 4, 8], mode="wrap"),
        "capp*": ab.Pad(max_size=2, truncate="right"),
        "nodes": ab.Concat(offsets=True, index="graph"),
        "edges": ab.Concat(1, shift="nodes", dtype="int32"),
        "kept": ab.Keep(),
        "converted": ab.Keep(convert=True),
        "dropped": ab.Drop(),
        "summed": inputs.total,
    }
    batcher = ab.Batcher(
        to="numpy",
        pad=True,
        rules=rules,
        dtypes={"float64": "float32"},
        missing={"filled": "fill", "optional": "keep"},
        skip_none=True,
        rows=3,
        row_mask="real",
        max_bytes=10_000,
        return_layout=True,
    )
    batcher(inputs.for_every_rule())
    store("every-rule", batcher)

    scaling = inputs.Scaling(10, pad=True)
    scaling([[1]])
    store("subclass", scaling)


def layouts():
    options = {"pad": True, "missing": "fill", "rows": 3, "return_layout": True}
    store("containers", ab.batch(inputs.in_every_container(), **options))
    store("every-rule-batch", load(RELEASE, "every-rule")(inputs.for_every_rule()))
    bare = {"": ab.Concat(offsets=True)}
    store("bare", ab.batch([[1, 2], [3]], rules=bare, return_layout=True))
    store("no-batch", ab.batch([None], skip_none=True, return_layout=True))


def reports_and_errors():
    store("report", ab.diagnose(inputs.with_odd_ones()))
    errors = []
    for samples, options in [
        ([{"x": [1]}, {"x": [1]}, {"x": [1, 2]}], {}),
        ([{"x": 1}, {"x": 300}], {"rules": {"x": ab.Stack(dtype="uint8")}}),
        ([{"x": 1}, {}, {"x": 1}], {}),
        ([], {}),
    ]:
        try:
            ab.batch(samples, **options)
        except ab.BatchError as error:
            errors.append(error)
    store("errors", errors)


def adapters():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[2:4]), ("data",))
    targets = {
        "numpy": NumpyAdapter(),
        "torch": TorchAdapter("cpu", pin_memory=True),
        "jax": JaxAdapter(jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))),
        "jax-device": JaxAdapter(jax.devices()[1]),
        "namespace": array_api_strict,
    }
    for name, to in targets.items():
        batcher = ab.Batcher(to=to, pad=True, return_layout=True)
        alone = None if to is array_api_strict else to  # a module can't be pickled
        store(f"to-{name}", (alone, batcher, batcher([[1], [2, 3]])[1]))


def preset(name, collate, samples):
    """Store a preset before and after a call, which fills its caches. Return the batch."""
    store(f"{name}-fresh", collate)
    made = collate(samples)
    store(f"{name}-used", collate)
    return made


def tiny_tokenizer():
    words = {word: number for number, word in enumerate(["?", "a", "<pad>", "b", "c", "d", "e"])}
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    options = {"pad_token": "<pad>", "padding_side": "left"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=model, **options)


def presets():
    rules = {"input_ids": ab.Pad(multiple_of=4), "source": ab.Drop()}
    collate = text.batcher(tiny_tokenizer(), causal=True, rules=rules, dtypes={"int64": "int32"})
    preset("transformers", collate, inputs.TEXTS)

    for to in ("numpy", "torch", "jax"):
        collate = ray.batcher(to=to, rules={"text.tokens": ab.Pad(-1, mask=True)})
        collate(inputs.COLUMNS)
        store(f"ray-{to}", collate)  # a fresh one has the same bytes

    collate = monai.batcher(pad=True, dtypes={"float32": "float16"})
    store("monai-batch", preset("monai", collate, scans.monai_samples()))
    write("monai-worker.pickle", pickled_in_a_worker(collate, scans.monai_samples()))

    collate = torchio.batcher(rules={"*.data": ab.Pad(-1)}, return_layout=True)
    made = preset("torchio", collate, scans.torchio_subjects())
    store("torchio-batch", made)
    # Reading a history builds its transforms, which a script may keep.
    pad, _ = made[0]["history"][1]
    store("torchio-transforms", (pad, pad.inverse()))
    unpicklable = tio.Lambda(lambda data: data)(scans.torchio_subjects()[0])
    lossy = pickle.loads(dumps(torchio.batcher()([unpicklable])))
    store("torchio-lost", (lossy, lossy["history"][0][1]))


def batches_from_workers():
    batcher = ab.Batcher(to="torch")

    def collate(samples):
        return ab.batch(samples), batcher(samples), batcher(samples).requires_grad_()

    write("worker.pickle", pickled_in_a_worker(collate, [1.0, 2.0]))


if __name__ == "__main__":
    print("writing with", ab.__file__)
    batches_from_workers()
    presets()
    samplers()
    batchers()
    layouts()
    reports_and_errors()
    adapters()
    if RELEASE >= 2:
        from tests.stored import write_2  # which the first release can't import

        write_2.write_all()
