"""However texts are batched, a causal model's loss is that of each text alone."""

import copy
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments

import anybatch as ab
from anybatch import Concat, Pad
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import (
    BEFORE_5,
    END,
    FIRST_WORD,
    NEEDS_MASK,
    VOCABULARY,
    loss_of_each_alone,
    new_model,
    tiny_model,
    tiny_tokenizer,
    translator,
)
from tests.support import ROOT, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
# Learned positions, a sliding window, and a family that needs a mask to keep texts apart.
MODELS = [("gpt2", "sdpa"), ("mistral", "eager"), ("mistral", "sdpa"), (NEEDS_MASK, "eager")]
WAYS = ("padded", "packed", "flattened", "packed and flattened")
DRAWS = 48
CLOSE = {"rel": 1e-5}


@pytest.fixture(autouse=True)
def _one_thread():
    """Threads only slow models of this size."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def drawn_texts(rng, count, labels="made"):
    """Texts of 1 to 12 tokens, some with an end token. The first has something to predict."""
    texts = []
    for size in [rng.randint(3, 11), *(rng.randint(1, 11) for _ in range(count - 1))]:
        tokens = rng.choices(range(FIRST_WORD, VOCABULARY), k=size) + [END] * rng.randint(0, 1)
        prompt = rng.randrange(size) if labels == "completions" else 0
        given = {"labels": [-100] * prompt + tokens[prompt:]}
        texts.append({"input_ids": tokens} | ({} if labels == "made" else given))
    return texts


def with_own_padding(rng, sample, tokenizer):
    """A sample as `padding="max_length"` leaves it, with labels that copy the padding too."""
    count = rng.randint(0, 3)
    padded = {}
    for key, values in sample.items():
        filler = [0 if key == "attention_mask" else tokenizer.pad_token_id] * count
        padded[key] = filler + values if tokenizer.padding_side == "left" else values + filler
    return padded


def drawn_case(seed, model):
    """Return texts, the samples that stand for them, and a collator for those."""
    rng = random.Random(seed)
    way, side = WAYS[seed % len(WAYS)], rng.choice(["right", "left"])
    tokenizer = tiny_tokenizer(side, pad_token=rng.choice(["<pad>", "</s>"]))
    texts = drawn_texts(rng, rng.randint(1, 6), rng.choice(["made", "given", "completions"]))
    samples, has_masks = texts, rng.random() < 0.5
    if has_masks:
        samples = [text | {"attention_mask": [1] * len(text["input_ids"])} for text in texts]

    if "packed" in way:
        value = rng.choice([0, {"input_ids": tokenizer.pad_token_id}])
        segments = rng.choice(["segment_ids", None])
        samples = list(ab.pack(samples, rng.choice([12, 17, 32]), value=value, segments=segments))
    elif (has_masks or tokenizer.pad_token_id != END) and rng.random() < 0.5:
        samples = [with_own_padding(rng, sample, tokenizer) for sample in samples]
    convert = rng.choice([np.ndarray.tolist, np.int32, torch.tensor])
    samples = [{key: convert(np.array(value)) for key, value in one.items()} for one in samples]

    sizes = rng.choice([{}, {"multiple_of": 8}, {"buckets": [16, 40, 80]}])
    options = rng.choice([{}, {"rows": 7}, {"skip_none": True}])
    samples += [None] * ("skip_none" in options)
    if "flattened" in way:
        options |= {"flatten": True, "rules": {"input_ids": Concat(**sizes)}}
    else:
        options |= {"rules": {"input_ids": Pad(**sizes)}}
    return texts, samples, batcher(tokenizer, causal=True, model=model, **options)


def drawn_batches(model):
    """The texts and the batch of each seed. Every fifth is made in a real worker."""
    cases = [drawn_case(seed, model) for seed in range(DRAWS)]
    batches = [collate(samples) for _, samples, collate in cases]
    far = range(0, DRAWS, 5)
    in_worker = loader(far, lambda seeds: cases[seeds[0]][2](cases[seeds[0]][1]), batch_size=1)
    for seed, batch in zip(far, in_worker, strict=True):
        batches[seed] = batch
    return [(texts, batch) for (texts, _, _), batch in zip(cases, batches, strict=True)]


@pytest.mark.parametrize(("architecture", "attention"), MODELS)
@torch.no_grad()
def test_the_loss_is_that_of_each_text_alone(architecture, attention):
    model = tiny_model(architecture, attention)
    for seed, (texts, batch) in enumerate(drawn_batches(model)):
        expected = loss_of_each_alone(model, texts).item()
        assert model(**batch).loss.item() == pytest.approx(expected, **CLOSE), f"seed {seed}"


TEXTS = drawn_texts(random.Random(0), 12, "completions")


def samples_and_collator(way, model, texts=TEXTS):
    samples = list(ab.pack(texts, 24)) if "packed" in way else texts
    return samples, batcher(tiny_tokenizer(), causal=True, flatten="flattened" in way, model=model)


@pytest.mark.parametrize("way", ["packed", "flattened"])
@torch.no_grad()
def test_the_loss_shows_when_texts_see_each_other(way):
    model = tiny_model("mistral")
    expected = pytest.approx(loss_of_each_alone(model, TEXTS).item(), rel=100 * CLOSE["rel"])
    samples, collate = samples_and_collator(way, model)
    assert model(**collate(samples) | {"use_cache": True}).loss.item() != expected


@pytest.mark.parametrize(("architecture", "attention"), MODELS[2:])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("way", WAYS[1:3])
@torch.no_grad()
def test_models_of_other_dtypes(way, dtype, architecture, attention):
    model = new_model(architecture, attention).to(dtype)
    samples, collate = samples_and_collator(way, model)
    batch, expected = collate(samples), loss_of_each_alone(model, TEXTS).item()
    assert model(**batch).loss.item() == pytest.approx(expected, rel=2e-3)
    assert architecture != NEEDS_MASK or batch["attention_mask"].dtype == dtype


@torch.no_grad()
def test_a_routers_loss_never_counts_padding():
    model = new_model("mixtral", output_router_logits=True, router_aux_loss_coef=1.0)
    padded = model(**samples_and_collator("padded", model)[1](TEXTS)).loss.item()
    rows, flatten = samples_and_collator("packed and flattened", model)
    assert model(**flatten(rows)).loss.item() == pytest.approx(padded, **CLOSE)
    with pytest.raises(ab.BatchError, match=r"output_router_logits.*\n.*flatten=True"):
        samples_and_collator("packed", model)[1](rows)
    rules = {"input_ids": Concat(multiple_of=256)}
    with pytest.raises(ab.BatchError, match="Leave out its size option"):
        batcher(tiny_tokenizer(), flatten=True, model=model, rules=rules)(rows)


@pytest.mark.parametrize("told", ["model", "positions"])
@torch.no_grad()
def test_a_second_text_has_the_loss_of_the_first(told):
    model, texts = tiny_model("gpt2"), [text["input_ids"] for text in TEXTS]
    rules = {"input_ids": Pad(positions="position_ids")}
    options = {"model": model} if told == "model" else {"rules": rules}
    keys = ("input_ids", "labels", "rejected_input_ids", "rejected_labels")
    samples = [dict.fromkeys(keys, text) for text in texts]
    batch = batcher(tiny_tokenizer("left"), causal=True, **options)(samples)
    expected = loss_of_each_alone(model, [{"input_ids": text} for text in texts]).item()
    for prefix in ("", "rejected_"):
        names = ("input_ids", "attention_mask", "position_ids", "labels")
        loss = model(**{name: batch[prefix + name] for name in names}).loss
        assert loss.item() == pytest.approx(expected, **CLOSE)


@torch.no_grad()
def test_a_causal_models_own_labels_are_not_predicted_from_padding_without_causal():
    model = tiny_model("gpt2")
    texts = [text | {"labels": text["input_ids"]} for text in TEXTS]
    loss = model(**batcher(tiny_tokenizer("left"), model=model)(texts)).loss
    assert loss.item() == pytest.approx(loss_of_each_alone(model, texts).item(), **CLOSE)


@pytest.mark.parametrize("architecture", ["gpt2", "mistral"])
def test_generate_continues_prompts_that_are_padded_on_the_left(architecture):
    model, prompts = tiny_model(architecture), [[15, 16, 17, 18, 19], [20, 21]]
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
    alone = [model.generate(torch.tensor([one]), **options)[0, -5:].tolist() for one in prompts]
    # In version 4, a classifier needs positions that spoil generate, and a config may be either's.
    for known in (None, model) if BEFORE_5 else (None, model, model.config):
        batch = batcher(tiny_tokenizer("left"), model=known)(prompts)
        assert model.generate(**batch, **options)[:, -5:].tolist() == alone


STEPS, RATE = 3, 0.05


def descend(model, loss_of):
    """Return the losses of a few steps of plain gradient descent."""
    optimizer, losses = torch.optim.SGD(model.parameters(), RATE), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.fixture(scope="module")
def steps_alone():
    losses = descend(new_model("mistral"), lambda model: loss_of_each_alone(model, TEXTS))
    assert losses[-1] < losses[0] - 0.1
    return pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_a_plain_loop_takes_the_steps_of_the_texts_alone(steps_alone, way):
    (batch,) = loader(*samples_and_collator(way, tiny_model("mistral")))
    assert descend(new_model("mistral"), lambda model: model(**batch.to("cpu")).loss) == steps_alone


def trainer_for(model, samples, collate, folder, **options):
    arguments = TrainingArguments(
        folder,
        max_steps=STEPS,
        optim="sgd",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(
        model, arguments, collate, train_dataset=samples, processing_class=collate.tokenizer
    )
    model.config.use_cache = True  # some versions of Trainer turn it off, which we can't rely on
    return trainer


def losses_of(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize("way", WAYS)
def test_trainer_takes_the_steps_of_the_texts_alone(request, steps_alone, way, tmp_path):
    if way == "padded" and BEFORE_5:
        request.applymarker(pytest.mark.xfail(reason="its Trainer counts the labels of column 0"))
    model = new_model("mistral")
    samples, collate = samples_and_collator(way, model)
    trainer = trainer_for(
        model,
        Dataset.from_list(samples),  # Trainer removes its column of segment ids
        collate,
        tmp_path,
        per_device_train_batch_size=(len(samples) + 1) // 2,
        gradient_accumulation_steps=2,  # so that each step has all the texts
        include_num_input_tokens_seen="non_padding",
    )
    assert losses_of(trainer) == steps_alone
    tokens = sum(len(text["input_ids"]) for text in TEXTS)
    assert trainer.state.num_input_tokens_seen == STEPS * tokens


@pytest.mark.parametrize("way", WAYS[1:3])
def test_trainer_may_not_count_the_tokens_of_a_square_mask(way, tmp_path):
    model = new_model(NEEDS_MASK, "eager")
    options = {"include_num_input_tokens_seen": "non_padding", "remove_unused_columns": False}
    trainer = trainer_for(model, *samples_and_collator(way, model), tmp_path, **options)
    with pytest.raises(ab.BatchError, match='include_num_input_tokens_seen="all"'):
        trainer.train()


def test_trainer_smooths_the_labels_of_an_encoder_decoder(tmp_path):
    model = copy.deepcopy(translator("t5"))
    samples = [{"input_ids": [15, 16, 17], "labels": [18, 19]}, {"input_ids": [20], "labels": [21]}]
    collate = batcher(tiny_tokenizer(), model=model)
    losses = losses_of(trainer_for(model, samples, collate, tmp_path, label_smoothing_factor=0.1))
    assert len(losses) == STEPS and np.isfinite(losses).all()


class Repeated(torch.utils.data.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples * STEPS)


def train_as_one_of_two_ranks(folder):
    """Print the losses of packed rows from a stream. Each step has all the texts."""
    store, rank = Path(folder, "group").as_uri(), int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model = new_model("mistral")
    rows = [row for start in range(0, 12, 2) for row in ab.pack(TEXTS[start : start + 2], 24)]
    options = {"per_device_train_batch_size": 3, "remove_unused_columns": False}
    collate = samples_and_collator("packed", model)[1]
    trainer = trainer_for(model, Repeated(rows), collate, folder, ddp_backend="gloo", **options)
    print(json.dumps(losses_of(trainer)))


@pytest.mark.spawns
def test_trainer_on_two_ranks_takes_the_same_steps_from_a_stream(steps_alone, tmp_path):
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    group |= {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, tmp_path],
            env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank},
            cwd=ROOT,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        printed = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [json.loads(text.splitlines()[-1]) for text in printed] == [steps_alone] * 2


if __name__ == "__main__":
    train_as_one_of_two_ranks(sys.argv[1])
