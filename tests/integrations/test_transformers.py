"""The transformers adapter beside the collators that it replaces, and in a real Trainer."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import (
    AutoTokenizer,
    BatchEncoding,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

import anybatch as ab
from anybatch import BatchError, Concat, Drop, Keep, Pad, ShapeError, Stack, StructureError
from anybatch_adapters import transformers as adapter
from anybatch_adapters.transformers import batcher
from benchmarks.transformers_adapter import FLATTENED, PACKED, PADDED, contenders
from tests.integrations.language_models import LLAMA, new_model, translator
from tests.support import assert_same, check, loader

MODEL = "distilbert/distilgpt2"
TEXTS = ["A short one.", "This sentence is rather longer than the first one was.", "Hi", "So it is"]
PAD = 0  # "!", which is in none of the texts
SIZES = [
    ({}, {}),
    ({"pad_to_multiple_of": 8}, {"input_ids": Pad(multiple_of=8)}),
    ({"padding": "max_length", "max_length": 20}, {"input_ids": Pad(size=20)}),
]


@pytest.fixture(scope="module")
def loaded():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture
def tokenizer(loaded):
    loaded.pad_token, loaded.padding_side = "!", "right"
    return loaded


@pytest.fixture(params=["right", "left"])
def sided(request, tokenizer):
    """A tokenizer for each side, with a pad id that no default could produce."""
    tokenizer.pad_token, tokenizer.padding_side = "#", request.param
    return tokenizer


def tokenized(tokenizer, **fields):
    """One sample per text, with each of `fields` computed from its tokens."""
    samples = [dict(tokenizer(text)) for text in TEXTS]
    return [one | {key: make(one["input_ids"]) for key, make in fields.items()} for one in samples]


def assert_agree(ours, theirs, samples):
    before = copy.deepcopy(samples)
    assert_same(dict(ours(samples)), dict(theirs(copy.deepcopy(samples))))
    assert_same([dict(one) for one in samples], [dict(one) for one in before])


def without_labels_after_padding(batch):
    """A batch of transformers' causal collator, less the labels that padding would predict."""
    batch["labels"][:, 1:][batch["attention_mask"][:, :-1] == 0] = -100
    return dict(batch)


def test_the_public_names():
    assert adapter.__all__ == ["batcher", "verify"]


@pytest.mark.parametrize(("arguments", "rules"), SIZES)
@pytest.mark.parametrize(
    ("collator", "fields"),
    [
        (DataCollatorWithPadding, {}),
        (DataCollatorWithPadding, {"label": len}),
        (DataCollatorWithPadding, {"label_ids": len}),
        (DataCollatorWithPadding, {"label": lambda ids: len(ids) / 3}),
        (DataCollatorWithPadding, {"labels": lambda ids: [0.0, 1.0, len(ids) / 3]}),
        (DataCollatorWithPadding, {"start_positions": len, "extra": lambda ids: [0.1, ids[0]]}),
        (DataCollatorForTokenClassification, {"labels": lambda ids: [i % 5 for i in ids]}),
    ],
)
def test_equals_the_collator_it_replaces(sided, collator, fields, arguments, rules):
    samples = tokenized(sided, **fields)
    assert_agree(batcher(sided, model=LLAMA, rules=rules), collator(sided, **arguments), samples)


@pytest.mark.parametrize(("arguments", "rules"), SIZES)
@pytest.mark.parametrize("target", [lambda ids: ids[:3], lambda ids: [*ids, 7, 7, 7, 7, 7, 7]])
@pytest.mark.parametrize("family", [None, "t5", "bart", "mbart"])
def test_equals_the_seq2seq_collator(tokenizer, family, target, arguments, rules):
    model = family and translator(family)
    theirs = DataCollatorForSeq2Seq(tokenizer, model=model, **arguments)
    for known in (model, model and model.config):
        ours = batcher(tokenizer, model=known, rules=rules)
        assert_agree(ours, theirs, tokenized(tokenizer, labels=target))


@pytest.mark.parametrize(("arguments", "rules"), SIZES[:2])
def test_equals_the_causal_collator(sided, arguments, rules):
    def theirs(samples):
        collator = DataCollatorForLanguageModeling(sided, mlm=False, **arguments)
        return without_labels_after_padding(collator(samples))

    assert_agree(batcher(sided, causal=True, model=LLAMA, rules=rules), theirs, tokenized(sided))


def test_takes_batch_encodings_with_every_field_of_the_tokenizer(sided):
    extras = {"return_token_type_ids": True, "return_special_tokens_mask": True}
    samples = [sided(text, "A pair", **extras) for text in TEXTS]
    assert type(samples[0]) is BatchEncoding
    assert_agree(batcher(sided), DataCollatorWithPadding(sided), samples)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, np.uint16])
def test_makes_an_int64_mask_and_labels_from_any_tokens(sided, convert):
    texts = [sided(text)["input_ids"] for text in TEXTS]
    expected = DataCollatorForLanguageModeling(sided, mlm=False)([{"input_ids": t} for t in texts])
    collate, expected = (
        batcher(sided, causal=True, model=LLAMA),
        without_labels_after_padding(expected),
    )
    assert_same(dict(collate([{"input_ids": convert(text)} for text in texts])), expected)
    assert_same(dict(collate(map(convert, texts))), expected)


def test_an_end_token_that_is_also_the_pad_token_stays_a_label(tokenizer):
    tokenizer.pad_token, end = tokenizer.eos_token, tokenizer.eos_token_id
    batch = batcher(tokenizer, causal=True)([{"input_ids": [3, 4, end]}, {"input_ids": [5, end]}])
    check(batch["input_ids"], [[3, 4, end], [5, end, end]], "torch")
    check(batch["attention_mask"], [[1, 1, 1], [1, 1, 0]], "torch")
    check(batch["labels"], [[3, 4, end], [5, end, -100]], "torch")


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, np.uint16])
def test_padding_that_samples_came_with_is_no_label(sided, convert):
    samples = [sided(text, padding="max_length", max_length=32) for text in TEXTS]
    expected = DataCollatorForLanguageModeling(sided, mlm=False)(samples)
    converted = [{key: convert(value) for key, value in one.items()} for one in samples]
    batch = batcher(sided, causal=True, model=LLAMA)(converted)
    assert_same(dict(batch), without_labels_after_padding(expected))
    unused = batch["attention_mask"].sum(1) - (batch["labels"] != -100).sum(1)
    assert unused.tolist() == [int(sided.padding_side == "left")] * len(TEXTS)


def test_a_mask_that_cannot_tell_the_labels_is_refused(tokenizer):
    with pytest.raises(ShapeError, match="'attention_mask' of sample 0 has 2 entries for 3"):
        batcher(tokenizer, causal=True)([{"input_ids": [3, 4, 5], "attention_mask": [1, 0]}])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("pixel_attention_mask", np.ones((1, 2), bool)),
        ("pixel_attention_mask", np.ones((3, 2), bool)),
        ("frame_attention_mask", np.ones(5, bool)),
        ("pixel_values", np.ones((3, 1, 1), "float32")),
        ("input_features", np.ones((3, 5), "float32")),
        ("image_grid_thw", np.array([1, 4, 4])),
        ("mask_labels", np.ones((3, 2, 2), "uint8")),
        ("volume", [[[1]]] * 3),
    ],
)
def test_what_is_no_text_is_only_stacked(tokenizer, key, value):
    collate = batcher(tokenizer, rules={"input_ids": Pad(multiple_of=8)})
    batch = collate([{"input_ids": [3, 4, 5], key: value}] * 2)
    assert_same(batch[key], torch.from_numpy(np.array([value] * 2)))


def test_a_rule_makes_a_field_of_three_axes_per_token(sided):
    samples = [{"input_ids": [3] * n, "cross_attention_mask": np.ones((n, 1, 2))} for n in (3, 1)]
    rules = {"cross_attention_mask": Pad(axes=0, like="input_ids")}
    batch = batcher(sided, rules=rules)(samples)
    assert batch["cross_attention_mask"][:, :, 0, 1].tolist() == batch["attention_mask"].tolist()


def test_masks_without_ids_of_their_own_follow_their_text(tokenizer):
    samples = [
        {"input_ids": ids, "global_attention_mask": ids, "decoder_attention_mask": ids * 2}
        for ids in ([1, 1], [1])
    ]
    batch = batcher(tokenizer)(samples)
    check(batch["global_attention_mask"], [[1, 1], [1, 0]], "torch")
    check(batch["decoder_attention_mask"], [[1, 1, 1, 1], [1, 1, 0, 0]], "torch")


def test_labels_that_contain_themselves_are_named(tokenizer):
    labels = []
    labels.append(labels)
    with pytest.raises(StructureError, match="'labels'"):
        batcher(tokenizer)([{"input_ids": [3], "labels": labels}])


def test_what_a_sample_has_is_kept_and_what_it_lacks_is_made(tokenizer):
    full = {"input_ids": [3, 4], "attention_mask": [0, 1], "labels": [-100, 4], "label": 1}
    batch = batcher(tokenizer, causal=True, model=LLAMA)([full, {"input_ids": [5], "label": 0}])
    check(batch["attention_mask"], [[0, 1], [1, 0]], "torch")
    check(batch["labels"], [[-100, -100], [5, -100]], "torch")  # 4 comes after padding
    check(batch["label"], [1, 0], "torch")


@pytest.mark.parametrize("labels", [[1, 0.5], [0.5, 1], [np.float16(1), np.float64(0.5)]])
def test_float_labels_are_float32_in_any_order(tokenizer, labels):
    collate = batcher(tokenizer)
    batch = collate([{"input_ids": [3], "label": label} for label in labels])
    check(batch["labels"], labels, "torch", "float32")
    batch = collate([{"input_ids": [3, 4], "label": labels}, {"input_ids": [3], "label": [1]}])
    check(batch["labels"], [labels, [1, -100]], "torch", "float32")


def test_one_rule_truncates_and_pads_every_per_token_field(tokenizer):
    tokenizer.pad_token, tokenizer.padding_side = "#", "left"
    samples = [
        {
            "input_ids": ids,
            "label": [i + 10 for i in ids],
            "weights": [i / 2 for i in ids],
            "offset_mapping": [(i, i + 1) for i in ids],
            "words": ["w"] * len(ids),
            "pixels": np.ones((3, 2), np.float32),
        }
        for ids in ([3, 4, 5], [6])
    ]
    expected = {
        "input_ids": torch.tensor([[4, 5], [tokenizer.pad_token_id, 6]]),
        "attention_mask": torch.tensor([[1, 1], [0, 1]]),
        "labels": torch.tensor([[14, 15], [-100, 16]]),
        "weights": torch.tensor([[2, 2.5], [0, 3]]),
        "offset_mapping": torch.tensor([[[4, 5], [5, 6]], [[0, 0], [6, 7]]]),
        "words": [["w", "w", "w"], ["w"]],
        "pixels": torch.ones(2, 3, 2),
    }
    for pattern in ("input_ids", "input_*", "**.input_ids"):
        rules = {pattern: Pad(max_size=2, truncate="left")}
        assert_same(dict(batcher(tokenizer, model=LLAMA, rules=rules)(samples)), expected)


def test_a_text_that_is_too_long_names_the_rule_to_change(tokenizer):
    with pytest.raises(ShapeError, match=r'longer than 2(.|\n)*rules=\{"input_ids": Pad'):
        batcher(tokenizer, rules={"input_ids": Pad(max_size=2)})([{"input_ids": [3, 4, 5]}])


def test_class_scores_are_not_stretched_when_as_many_as_the_tokens(tokenizer):
    samples = [{"input_ids": [3, 4], "labels": [0.0, 1.0]}]
    rules = {"input_ids": Pad(multiple_of=4)}
    check(batcher(tokenizer, rules=rules)(samples)["labels"], [[0, 1]], "torch", "float32")
    per_token = batcher(tokenizer, rules=rules | {"labels": Pad()})(samples)
    check(per_token["labels"], [[0, 1, -100, -100]], "torch", "float32")


def test_a_second_text_has_its_own_length(tokenizer):
    tokenizer.pad_token = "#"
    samples = [
        {"input_ids": [3], "decoder_input_ids": ids, "decoder_attention_mask": [1] * len(ids)}
        for ids in ([4, 5, 6], [7])
    ]
    batch, pad = batcher(tokenizer)(samples), tokenizer.pad_token_id
    check(batch["input_ids"], [[3], [3]], "torch")
    check(batch["decoder_input_ids"], [[4, 5, 6], [7, pad, pad]], "torch")
    check(batch["decoder_attention_mask"], [[1, 1, 1], [1, 0, 0]], "torch")


def test_a_ragged_field_that_is_not_per_token_needs_a_rule(tokenizer):
    samples = [{"input_ids": [3], "spans": [1, 2]}, {"input_ids": [4], "spans": [1]}]
    with pytest.raises(ShapeError, match="'spans' differs on axis 0"):
        batcher(tokenizer)(samples)
    check(batcher(tokenizer, pad=True)(samples)["spans"], [[1, 2], [1, 0]], "torch")


def test_a_pad_value_of_the_users_keeps_the_side_and_size(sided):
    samples = tokenized(sided, labels=lambda ids: [i % 5 for i in ids])
    ours = batcher(sided, model=LLAMA, rules={"input_ids": Pad(multiple_of=8), "labels": Pad(-1)})
    theirs = DataCollatorForTokenClassification(sided, pad_to_multiple_of=8, label_pad_token_id=-1)
    assert_agree(ours, theirs, samples)


def test_like_pads_short_labels_as_the_token_collator_does(sided):
    samples = tokenized(sided, labels=lambda ids: [1, 2][: len(ids)])
    ours = batcher(sided, model=LLAMA, rules={"labels": Pad(like="input_ids")})
    assert_agree(ours, DataCollatorForTokenClassification(sided), samples)


def test_the_users_rules_and_dtypes_win(tokenizer):
    samples = [{"input_ids": ids, "labels": ids, "label": 1, "tags": ids} for ids in ([3, 4], [5])]
    rules = {"*_mask": Drop(), "label": Drop(), "tags": Keep(), "labels": Pad(np.int64(0))}
    batch = batcher(tokenizer, to="numpy", rules=rules, dtypes={torch.int64: "int32"})(samples)
    padded = np.array([[3, 4], [5, PAD]], np.int32)
    assert_same(batch, {"input_ids": padded, "labels": padded, "tags": [[3, 4], [5]]})


def test_takes_the_other_options_of_a_batcher(tokenizer, to):
    options = {"rows": 3, "row_mask": "real", "skip_none": True, "return_layout": True}
    samples = [{"input_ids": [3, 4], "label": 1}, None, {"input_ids": [5], "label": 0}]
    batch, layout = batcher(tokenizer, to=to, **options)(samples)
    check(batch["attention_mask"], [[1, 1], [1, 0], [0, 0]], to)
    check(batch["labels"], [1, 0, -100], to)
    check(batch["real"], [True, True, False], to)
    assert [one["input_ids"] for one in ab.unbatch(batch, layout)] == [[3, 4], [5]]


def test_a_rule_may_name_a_scalar_label_or_follow_the_labels(tokenizer):
    batch = batcher(tokenizer, rules={"labels": Pad(-1)}, rows=2)([{"input_ids": [3], "label": 1}])
    check(batch["labels"], [1, -1], "torch")
    samples = [{"input_ids": [3], "labels": ids, "weights": ids} for ids in ([4, 5], [6])]
    batch = batcher(tokenizer, rules={"weights": Pad(like="labels")})(samples)
    check(batch["weights"], [[4, 5], [6, 0]], "torch")


def test_follows_a_tokenizer_that_changes(tokenizer):
    collate, samples = batcher(tokenizer), tokenized(tokenizer)
    collate(samples)
    tokenizer.pad_token, tokenizer.padding_side = "#", "left"
    assert_agree(collate, DataCollatorWithPadding(tokenizer), samples)


def test_a_tokenizer_without_a_pad_token_needs_one_or_a_value(tokenizer):
    tokenizer.pad_token = None
    with pytest.raises(BatchError, match=r"tokenizer\.pad_token = tokenizer\.eos_token"):
        batcher(tokenizer)
    batch = batcher(tokenizer, rules={"input_ids": Pad(9)})([[3, 4], [5]])
    check(batch["input_ids"], [[3, 4], [5, 9]], "torch")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"pad_to_multiple_of": 8}, "pad_to_multiple_of is not an option"),
        ({"causal": "yes"}, "causal must be"),
        ({"rows": 0}, "rows must be"),
        ({"rules": [Pad()]}, "rules must be"),
        ({"dtypes": {"float64": "real"}}, "dtypes"),
        ({"rules": {"input_ids": Concat()}}, "'input_ids'.*Concat"),
        ({"rules": {"*": Keep()}}, "'input_ids'.*Keep"),
        ({"rules": {"input_ids": Pad(like="labels")}}, "without like"),
        ({"rules": {"label": Stack()}}, "write its rule for 'labels'"),
    ],
)
def test_a_bad_option_fails_at_once(tokenizer, options, text):
    with pytest.raises(BatchError, match=text):
        batcher(tokenizer, **options)


def test_a_name_is_no_tokenizer():
    with pytest.raises(BatchError, match="tokenizer must be a tokenizer, not a str"):
        batcher(MODEL)


@pytest.mark.parametrize(
    ("sample", "kind", "text"),
    [
        ({"text": "Hi"}, StructureError, r"'input_ids' of sample 1 is absent.*\['text'\]"),
        ("Hi", StructureError, "'input_ids' of sample 1 must be a list or array"),
        ({"input_ids": torch.ones(2, 2, 3)}, ShapeError, "sample 1 has more than one axis"),
        ({"input_ids": [3], "label": 1, "labels": 0}, StructureError, "would replace 'labels'"),
        ({"input_ids": [3], "label": 1}, StructureError, "'labels'"),
    ],
)
def test_a_bad_sample_is_named(tokenizer, sample, kind, text):
    with pytest.raises(kind, match=text) as caught:
        batcher(tokenizer)([{"input_ids": [3]}, sample])
    assert len(caught.value.samples) == 1


@pytest.mark.parametrize("samples", [[], {"input_ids": [[3]]}])
def test_needs_a_list_of_samples(tokenizer, samples):
    with pytest.raises(BatchError, match="samples"):
        batcher(tokenizer)(samples)


def test_survives_pickling_and_threads(sided):
    collate = batcher(sided, rules={"input_ids": Pad(multiple_of=8)})
    theirs = DataCollatorWithPadding(sided, pad_to_multiple_of=8)
    jobs = [tokenized(sided, **{f"field {index}": len}) for index in range(100)]
    collate(jobs[0])
    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(pickle.loads(pickle.dumps(collate)), jobs))
    assert_same(list(map(dict, batches)), [dict(theirs(samples)) for samples in jobs])


def test_works_in_a_loaders_workers(tokenizer):
    samples, collate = tokenized(tokenizer), batcher(tokenizer, causal=True)
    ours = loader(samples, collate, 2, batch_size=2)
    theirs = loader(samples, DataCollatorForLanguageModeling(tokenizer, mlm=False), 0, batch_size=2)
    assert_same(list(map(dict, ours)), list(map(dict, theirs)))


def test_trainer_takes_the_same_steps_as_with_its_own_collator(tokenizer, tmp_path):
    tokenizer.pad_token = tokenizer.eos_token
    dataset = Dataset.from_list([{"text": text, **tokenizer(text)} for text in TEXTS])
    arguments = TrainingArguments(
        tmp_path,
        max_steps=3,
        per_device_train_batch_size=2,
        optim="sgd",
        learning_rate=0.01,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )

    def losses(collator):
        model = new_model("gpt2", vocab_size=len(tokenizer))
        trainer = Trainer(model, arguments, data_collator=collator, train_dataset=dataset)
        trainer.train()
        assert trainer.data_collator.tokenizer is tokenizer  # which it saves with the model
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    ours = losses(batcher(tokenizer, causal=True))
    assert len(ours) == 3
    assert ours == pytest.approx(losses(DataCollatorForLanguageModeling(tokenizer, mlm=False)))


@pytest.mark.parametrize("workload", [PADDED, FLATTENED, PACKED], ids=lambda one: one.name)
def test_the_benchmarks_contenders_agree(workload):
    ours, theirs, agree = contenders(workload)
    agree(ours(), theirs())
