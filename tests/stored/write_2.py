"""The part of write.py for what the second release added."""

from functools import partial
from itertools import islice

import jax
import numpy as np
import torch

import anybatch as ab
from anybatch import extend
from anybatch_adapters import grain, monai, ray, torchio
from anybatch_adapters import transformers as text
from anybatch_adapters.jax import JaxAdapter
from anybatch_adapters.mlx import MlxAdapter
from anybatch_adapters.torch import TorchAdapter
from tests.stored import inputs, inputs_2, runs
from tests.stored.write import pickled_in_a_worker, store, store_json, tiny_tokenizer, write

NEW_RULES = {
    "users": ab.Concat(size=6, value=-1, lengths=True, positions="at", mask=True),
    "items": ab.Concat(multiple_of=4),
    "edges": ab.Concat(1, shift=("users", "items"), buckets=[3, 9]),
    "parents": ab.Concat(shift="count", value=-1, size=5),
    "boxes": ab.Pad(axes=0),
    "text.ids": ab.Pad(mask="mask"),
    "unit": ab.Same(),
    "extras": ab.Keep(convert="all"),
}


def batchers_and_layouts():
    batcher = ab.Batcher(to="numpy", rules=NEW_RULES, threads=2, return_layout=True)
    store("new-rules-batch", batcher(inputs_2.for_new_rules()))
    store("new-rules", batcher)
    for to in ("numpy", "torch"):
        batcher = ab.Batcher(to=to, rules=NEW_RULES, return_layout=True)
        write(
            f"new-rules-worker-{to}.pickle", pickled_in_a_worker(batcher, inputs_2.for_new_rules())
        )

    rules = {"ids": ab.Pad(size=2, positions=True), "wrist": ab.Pad(axes=0, size=1, mask=True)}
    options = {"missing": "fill", "rows": [2, 8], "return_layout": True}
    batcher = ab.Batcher(example=inputs_2.EXAMPLE, rules=rules, **options)
    store("example-batch", batcher([{"ids": [4]}]))
    store("example", batcher)

    samples = [
        {"step": runs.Step(torch.ones(2) * n, batch_size=[]), "cloud": runs.Cloud([n] * n, "mm")}
        for n in (1, 2)
    ]
    store("classes", ab.batch(samples, pad=True, return_layout=True))

    batcher = ab.Batcher(to="mlx", pad=True, return_layout=True)
    store("to-mlx", (MlxAdapter(), batcher, batcher([[1], [2, 3]])[1]))
    names = ("numpy", "torch", "jax", "mlx")
    store("to-names", {name: ab.Batcher(to=name, pad=True) for name in names})


def samplers():
    pickles, states = {}, {}
    for name, (lengths, options) in inputs_2.SAMPLERS.items():
        sampler = ab.BudgetSampler(lengths, **options)
        sampler.set_epoch(2)
        following = list(sampler)
        sampler.set_epoch(1)
        epoch = list(sampler)
        list(islice(sampler, 2))
        pickles[name] = sampler
        states[name] = {"state": sampler.state_dict(), "epoch": epoch, "next": following}
    store("new-samplers", pickles)
    store_json("new-sampler-states", states)
    store("sampler-subclass", inputs_2.NamedSampler("train"))


def interrupted(pipeline, save="state_dict"):
    """The state after three items, with those items and the ones that followed."""
    items = iter(pipeline)
    taken = inputs_2.as_lists(islice(items, 3))
    state = getattr(pipeline, save)()
    return {"state": state, "taken": taken, "rest": inputs_2.as_lists(items)}


def states():
    store_json("states", {name: interrupted(make()) for name, make in inputs_2.PIPELINES.items()})
    store("checkpoints", {name: interrupted(make()) for name, make in runs.LOADERS.items()})
    store_json("grain-state", interrupted(runs.grain_rows(), "get_state"))


def presets():
    tokenizer = tiny_tokenizer()
    tokenizer.padding_side = "right"
    dropped = {"source": ab.Drop()}
    flat = {"input_ids": ab.Concat(multiple_of=4), **dropped}
    collates = {
        "plain": text.batcher(tokenizer, to="numpy", rules=dropped, rows=3),
        "causal": text.batcher(tokenizer, causal=True, rules=dropped),
        "flatten": text.batcher(tokenizer, flatten=True, rules=flat, threads=1),
    }
    store("transformers-modes", collates)
    store("transformers-batch", collates["causal"](inputs.TEXTS))

    store("ray-adapter", ray.batcher(to=TorchAdapter("cpu"), rules={"text.tokens": ab.Concat()}))
    own = inputs_2.Centring(-1, rules={"x": ab.Pad(mask=True)})
    own([{"x": [1]}])
    store("own-preset", own)


def reports():
    targets = {"jax": "jax", "torch": "torch", "adapter": JaxAdapter(jax.devices()[1])}
    store(
        "target-reports",
        {name: ab.diagnose(inputs_2.wide(), to=to) for name, to in targets.items()},
    )


def partials():
    functions = [ab.batch, ab.diagnose, ab.pack, ab.prefetch, ab.register, ab.unbatch]
    functions += [extend.error, extend.given, extend.map_tree]
    store("partials", {function.__name__: partial(function) for function in functions})
    store("partial-batch", partial(ab.batch, rules={"": ab.Pad(-1)}, dtypes={np.int64: "int8"}))
    modules = {"monai": monai, "ray": ray, "torchio": torchio, "transformers": text}
    functions = {f"{name}:batcher": module.batcher for name, module in modules.items()}
    functions["grain:pack"] = grain.pack
    store("adapter-partials", {name: partial(function) for name, function in functions.items()})


def write_all():
    states()
    batchers_and_layouts()
    samplers()
    presets()
    reports()
    partials()
