"""`BudgetSampler` and `pack` with the loaders and the model that they are made for."""

import json
import pickle
import re
from itertools import islice

import grain
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import anybatch as ab
from anybatch import BudgetSampler, pack
from tests.support import ROOT, run_python

MANUAL = (ROOT / "docs" / "sampling.md").read_text()
BUDGET = 200
LENGTHS = np.random.default_rng(0).integers(1, 50, 60)
DATASET = [{"index": i, "tokens": np.full(length, i + 1)} for i, length in enumerate(LENGTHS)]


def sampler_at(epoch):
    sampler = BudgetSampler(LENGTHS, BUDGET)
    sampler.set_epoch(epoch)
    return sampler


def indices_in(batches):
    return [batch["index"].tolist() for batch in batches]


def loader_of(kind, sampler, workers, **options):
    return kind(
        DATASET,
        batch_sampler=sampler,
        collate_fn=ab.Batcher(to="torch", pad=True),
        num_workers=workers,
        timeout=60 if workers else 0,
        **options,
    )


@pytest.mark.parametrize("persistent", [False, True])
def test_a_torch_loader_with_workers_follows_the_epochs(persistent):
    sampler = sampler_at(0)
    loader = loader_of(DataLoader, sampler, 2, persistent_workers=persistent)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert indices_in(batches) == list(sampler_at(epoch))
        assert max(batch["tokens"].numel() for batch in batches) <= BUDGET
        assert sum(batch["tokens"].count_nonzero() for batch in batches) == LENGTHS.sum()


def test_a_torch_loader_with_workers_resumes_from_the_samplers_state():
    saved, sampler = sampler_at(1), sampler_at(0)
    seen = list(islice(saved, 3))
    sampler.load_state_dict(saved.state_dict())
    assert seen + indices_in(loader_of(DataLoader, sampler, 2)) == list(sampler_at(1))


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"workers": 2},
        {"workers": 1, "persistent_workers": True},
        {"workers": 1, "snapshot_every_n_steps": 4},
    ],
    ids=str,
)
class TestStatefulDataLoader:
    def resumed(self, options, steps):
        """Save after so many steps of epoch 1 (`None`: after its loop), and load anew."""
        saved = loader_of(StatefulDataLoader, sampler_at(1), **options)
        list(islice(saved, steps))
        sampler = sampler_at(0)
        loader = loader_of(StatefulDataLoader, sampler, **options)
        loader.load_state_dict(pickle.loads(pickle.dumps(saved.state_dict())))
        return sampler, loader

    @pytest.mark.parametrize("steps", [0, 5, len(sampler_at(1))])
    def test_resumes_inside_an_epoch(self, options, steps):
        sampler, loader = self.resumed(options, steps)
        sampler.set_epoch(1)
        assert indices_in(loader) == list(sampler_at(1))[steps:]
        sampler.set_epoch(2)
        assert indices_in(loader) == list(sampler_at(2))

    def test_a_trainer_that_counts_from_zero_again_goes_on(self, options):
        sampler, loader = self.resumed(options, 5)
        for number, expected in enumerate([sampler_at(1)[5:], sampler_at(2)[:]]):
            sampler.sampler.set_epoch(number)
            assert indices_in(loader) == expected

    def test_restores_the_epoch_by_itself(self, options):
        _, loader = self.resumed(options, 5)
        assert indices_in(loader) == list(sampler_at(1))[5:]

    def test_goes_on_to_the_next_epoch_from_an_epochs_end(self, options):
        sampler, loader = self.resumed(options, None)
        sampler.set_epoch(2)
        assert indices_in(loader) == list(sampler_at(2))

    def test_starts_over_from_an_epochs_end_as_the_saved_loader_would(self, options):
        _, loader = self.resumed(options, None)
        assert indices_in(loader) == list(sampler_at(1))

    def test_finishes_the_saved_epoch_before_a_later_one(self, options):
        sampler, loader = self.resumed(options, 5)
        sampler.set_epoch(2)
        assert indices_in(loader) == list(sampler_at(1))[5:]
        assert indices_in(loader) == list(sampler_at(2))

    def test_an_early_save_does_not_silently_fix_the_epoch(self, options):
        sampler = sampler_at(0)
        loader = loader_of(StatefulDataLoader, sampler, **options)
        loader.state_dict()
        sampler.set_epoch(3)
        if options["workers"]:  # they have drawn batches already
            with pytest.raises(ab.BatchError, match="epoch 3 was chosen too late"):
                list(loader)
        assert indices_in(loader) == list(sampler_at(3))

    def test_the_manuals_loop_resumes_from_any_checkpoint(self, options):
        (code,) = re.findall(r"^def train\(.*?\n\n\n", MANUAL, re.MULTILINE | re.DOTALL)
        names = {"ab": ab, "StatefulDataLoader": StatefulDataLoader}
        names |= {"lengths": LENGTHS * 6, "dataset": DATASET}
        names["collate"] = ab.Batcher(to="torch", pad=True)
        exec(code, names)
        options = {"num_workers" if k == "workers" else k: v for k, v in options.items()}

        def run(checkpoint):
            seen, saves = [], []

            def save(state):
                saves.append((len(seen), pickle.loads(pickle.dumps(state))))

            names["train"](seen.append, save, checkpoint, **options)
            return indices_in(seen), saves

        whole, saves = run(None)
        steps = len(whole) // 3
        # Early in epoch 1, at its last batch, and after its loop.
        for done, checkpoint in (saves[i] for i in (steps + 2, 2 * steps, 2 * steps + 1)):
            assert run(checkpoint)[0] == whole[done:]

    def test_resumes_twice_in_one_epoch(self, options):
        _, first = self.resumed(options, 2)
        list(islice(first, 3))
        second = loader_of(StatefulDataLoader, sampler_at(0), **options)
        second.load_state_dict(first.state_dict())
        assert indices_in(second) == list(sampler_at(1))[5:]


def test_the_sampler_is_a_grain_source_that_grain_can_resume():
    collate = ab.Batcher(pad=True)

    def pipeline():
        source = grain.MapDataset.source(sampler_at(1))
        return iter(source.map(lambda batch: collate(DATASET[i] for i in batch)).to_iter_dataset())

    saved, resumed = pipeline(), pipeline()
    batches = list(islice(saved, 3))
    resumed.set_state(saved.get_state())
    batches += resumed
    assert indices_in(batches) == list(sampler_at(1))
    assert max(batch["tokens"].size for batch in batches) <= BUDGET


KERAS = """
import json, sys
import keras, numpy as np
from torch.utils.data import DataLoader
import anybatch as ab

lengths, seen = json.loads(sys.argv[1]), []
dataset = [(np.full(length, i, "f4"), np.float32(0)) for i, length in enumerate(lengths)]
sampler = ab.BudgetSampler(lengths, 200)
collate = ab.Batcher(to="torch", pad=True)
loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collate, num_workers=1)

class Model(keras.Sequential):
    def train_step(self, batch):
        seen.append(batch[0][:, 0].int().tolist())
        return super().train_step(batch)

model = Model([keras.layers.Lambda(lambda tokens: tokens[:, :1]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
exec(sys.argv[2])
print(json.dumps(seen))
"""


@pytest.mark.spawns
def test_the_manuals_recipe_gives_keras_new_batches_in_each_epoch(tmp_path):
    (recipe,) = re.findall(r"^```py\n(.*?keras.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
    settings = {"KERAS_BACKEND": "torch", "KERAS_HOME": str(tmp_path)}
    printed = run_python(KERAS, LENGTHS.tolist(), recipe, **settings).stdout
    expected = [batch for epoch in range(3) for batch in sampler_at(epoch)]
    assert json.loads(printed.splitlines()[-1]) == expected


def test_lengths_may_be_framework_arrays():
    for lengths in torch.tensor(LENGTHS), jnp.array(LENGTHS):
        assert list(BudgetSampler(lengths, BUDGET)) == list(sampler_at(0))


def test_pack_reads_a_grain_dataset():
    dataset = grain.MapDataset.source(DATASET).map(lambda sample: {"tokens": sample["tokens"]})
    tokens = ab.batch(pack(dataset, 64))["tokens"]
    assert np.bincount(tokens.ravel())[1:].tolist() == LENGTHS.tolist()


def test_pack_joins_the_arrays_of_all_frameworks():
    fields = [torch.tensor([300], dtype=torch.int16), jnp.array([200, 7], "uint8"), np.int8([-1])]
    (row,) = pack([{"x": field} for field in fields], 5)
    np.testing.assert_array_equal(row["x"], np.int16([300, 200, 7, -1, 0]), strict=True)


def test_pack_keeps_bfloat16():
    fields = [torch.tensor([2.0**100], dtype=torch.bfloat16), jnp.array([1.5], "bfloat16")]
    packed = ab.batch(pack([{"x": field} for field in fields], 3, value=-1), to="torch")["x"]
    assert (packed.dtype, packed.tolist()) == (torch.bfloat16, [[2.0**100, 1.5, -1]])


def test_pack_reads_a_lazily_negated_tensor():
    (row,) = pack([{"x": torch.tensor([1 + 2j]).conj().imag}], 1)
    assert row["x"].tolist() == [-2]


def test_pack_names_a_tensor_that_it_cannot_read():
    with pytest.raises(ab.BatchError, match=r"(?s)^'x' of sample 1 can't be read.*sparse"):
        list(pack([{"x": torch.ones(2)}, {"x": torch.ones(2).to_sparse()}], 4))


def test_pack_reads_arrow_arrays_but_refuses_their_nulls():
    (row,) = pack([{"x": pa.array([1, 2])}], 3)
    assert row["x"].tolist() == [1, 2, 0]
    with pytest.raises(ab.BatchError, match="'x' of sample 0 has masked or null cells"):
        list(pack([{"x": pa.array([1, None])}], 3))
    with pytest.raises(ab.ShapeError, match="'x' of sample 0 has items of different shapes"):
        list(pack([{"x": pa.array([[1], [2, 3]])}], 3))


MODEL = "distilbert/distilgpt2"
TEXTS = [
    "The ferry leaves the harbour at seven, whatever the weather.",
    "Add the flour slowly and stir.",
    "A prime number has exactly two divisors, and there is no largest one.",
    "Good night!",
]


@pytest.fixture(params=["sdpa", "eager"])
def model(request):
    return AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation=request.param).eval()


@torch.no_grad()
def token_losses(model, labels, **inputs):
    logits = model(**inputs, use_cache=False).logits[0, :-1]
    targets = labels[0, 1:]
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")[targets != -100]


def test_a_packed_row_has_the_per_token_loss_of_its_samples_alone(model):
    encoded = AutoTokenizer.from_pretrained(MODEL)(TEXTS)["input_ids"]
    samples = [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in encoded]
    row = ab.batch(pack(samples, 48, value={"labels": -100}), to="torch")
    segments = row.pop("segment_ids")
    order = [encoded.index(row["input_ids"][segments == s].tolist()) for s in (1, 2, 3, 4)]
    assert sorted(order) == [0, 1, 2, 3]
    alone = torch.cat(
        [
            token_losses(model, **{k: torch.tensor([v]) for k, v in samples[i].items()})
            for i in order
        ]
    )

    visible = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
    masked = token_losses(model, **row, attention_mask=torch.where(visible, 0.0, -torch.inf))
    torch.testing.assert_close(masked, alone, rtol=0, atol=1e-3)
    # Given no mask, transformers finds the samples where the positions restart.
    torch.testing.assert_close(token_losses(model, **row), alone, rtol=0, atol=1e-3)

    leaking = token_losses(model, **row, attention_mask=torch.ones_like(segments))
    assert (leaking - alone).abs().max() > 0.5
