"""However texts are batched, a causal model's loss is that of each text alone."""

import random

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from transformers import Trainer, TrainingArguments

import anybatch as ab
from anybatch import Concat, Drop, Pad
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import (
    ARCHITECTURES,
    END,
    FIRST_WORD,
    VOCABULARY,
    loss_of_each_alone,
    new_model,
    tiny_model,
    tiny_tokenizer,
)
from tests.support import loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
ATTENTIONS = ("eager", "sdpa")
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


def drawn_case(seed):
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
    elif way == "padded" and side == "left":  # learned positions would count the padding
        options |= {"rules": {"input_ids": Pad(positions="position_ids", **sizes)}}
    else:
        options |= {"rules": {"input_ids": Pad(**sizes)}}
    return texts, samples, batcher(tokenizer, causal=True, **options)


@pytest.fixture(scope="module")
def drawn_batches():
    """The texts and the batch of each seed. Every fifth is made in a real worker."""
    cases = [drawn_case(seed) for seed in range(DRAWS)]
    batches = [collate(samples) for _, samples, collate in cases]
    far = range(0, DRAWS, 5)
    in_worker = loader(far, lambda seeds: cases[seeds[0]][2](cases[seeds[0]][1]), batch_size=1)
    for seed, batch in zip(far, in_worker, strict=True):
        batches[seed] = batch
    return [(texts, batch) for (texts, _, _), batch in zip(cases, batches, strict=True)]


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_the_loss_is_that_of_each_text_alone(drawn_batches, architecture, attention):
    model = tiny_model(architecture, attention)
    for seed, (texts, batch) in enumerate(drawn_batches):
        expected = loss_of_each_alone(model, texts).item()
        assert model(**batch).loss.item() == pytest.approx(expected, **CLOSE), f"seed {seed}"


TEXTS = drawn_texts(random.Random(0), 12, "completions")


def samples_and_collator(way, texts=TEXTS, **options):
    samples = list(ab.pack(texts, 24)) if "packed" in way else texts
    return samples, batcher(tiny_tokenizer(), causal=True, flatten="flattened" in way, **options)


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_the_loss_shows_when_texts_see_each_other(architecture, attention):
    model = tiny_model(architecture, attention)
    expected = pytest.approx(loss_of_each_alone(model, TEXTS).item(), rel=100 * CLOSE["rel"])
    rows, collate = samples_and_collator("packed")
    packed = collate(rows)
    assert model(**packed | {"attention_mask": packed["segment_ids"] > 0}).loss.item() != expected
    texts, collate = samples_and_collator("flattened")
    assert model(**collate(texts) | {"use_cache": True}).loss.item() != expected


@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("way", WAYS[:3])
@torch.no_grad()
def test_models_of_other_dtypes(request, way, dtype, attention):
    model = new_model("llama", attention).to(getattr(torch, dtype))
    expected = pytest.approx(loss_of_each_alone(model, TEXTS).item(), rel=1e-3)
    samples, collate = samples_and_collator(way)
    _, in_dtype = samples_and_collator(way, dtypes={"float32": dtype})
    assert model(**in_dtype(samples)).loss.item() == expected
    assert model(**collate(samples).to("cpu", model.dtype)).loss.item() == expected
    if (way, dtype, attention) == ("packed", "float64", "sdpa"):
        request.applymarker(pytest.mark.xfail(reason="torch misreads a float32 mask here"))
    assert model(**collate(samples)).loss.item() == expected


@torch.no_grad()
def test_a_sliding_window_holds_where_the_model_makes_the_mask():
    model = new_model("mistral", sliding_window=3, num_key_value_heads=2)
    expected = pytest.approx(loss_of_each_alone(model, TEXTS).item(), **CLOSE)
    rows, collate = samples_and_collator("packed and flattened")
    assert model(**collate(rows)).loss.item() == expected
    rows, collate = samples_and_collator("packed", rules={"attention_mask": Drop()})
    assert model(**collate(rows), use_cache=False).loss.item() == expected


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
    losses = descend(new_model("llama"), lambda model: loss_of_each_alone(model, TEXTS))
    assert losses[-1] < losses[0] - 0.1
    return pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_a_plain_loop_takes_the_steps_of_the_texts_alone(steps_alone, way):
    (batch,) = loader(*samples_and_collator(way))
    assert descend(new_model("llama"), lambda model: model(**batch.to("cpu")).loss) == steps_alone


@pytest.mark.parametrize("way", WAYS)
def test_trainer_takes_the_steps_of_the_texts_alone(request, steps_alone, way, tmp_path):
    if way == "padded" and transformers.__version__.startswith("4."):
        request.applymarker(pytest.mark.xfail(reason="its Trainer counts the labels of column 0"))
    samples, collate = samples_and_collator(way)
    arguments = TrainingArguments(
        tmp_path,
        max_steps=STEPS,
        per_device_train_batch_size=(len(samples) + 1) // 2,
        gradient_accumulation_steps=2,  # so that each step has all the texts
        optim="sgd",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    dataset = Dataset.from_list(samples)  # Trainer removes its column of segment ids
    trainer = Trainer(new_model("llama"), arguments, data_collator=collate, train_dataset=dataset)
    trainer.train()
    assert [entry["loss"] for entry in trainer.state.log_history if "loss" in entry] == steps_alone
