"""Labels mean what the data says: loss masks, second texts, targets, classes and masked tokens."""

import pickle

import numpy as np
import pytest
import torch
import transformers as hf

import anybatch as ab
from anybatch import BatchError, Concat, Pad, ShapeError, Stack
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import (
    END,
    LLAMA,
    PAD,
    SIZES,
    START,
    tiny_tokenizer,
    translator,
)
from tests.support import assert_same, check, host, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
X = -100
FORMS = ("right", "left", "packed", "flattened", "packed and flattened")


def in_form(form, samples, pad_token="<pad>", **options):
    tokenizer = tiny_tokenizer("left" if form == "left" else "right", pad_token)
    samples = list(ab.pack(samples, 8)) if "packed" in form else samples
    flatten = "flattened" in form
    return batcher(tokenizer, causal=True, flatten=flatten, model=LLAMA, **options)(samples)


def scored(labels):
    return [label for label in host(labels).ravel().tolist() if label != X]


def read_only(values):
    """A row as a table gives it."""
    array = np.array(values, "int16" if min(values) < 0 else "uint16")
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("key", ["completion_mask", "assistant_masks"])
@pytest.mark.parametrize("convert", [list, read_only, torch.tensor])
@pytest.mark.parametrize("has_labels", [False, True])
def test_only_the_answers_are_learned(form, key, convert, has_labels):
    texts = [([15, 16, 17, 18], [0, 0, 1, 1]), ([19, 20, 21], [0, 1, 0])]
    samples = [{"input_ids": convert(ids), key: convert(mask)} for ids, mask in texts]
    samples = [one | {"labels": one["input_ids"]} if has_labels else one for one in samples]
    assert scored(in_form(form, samples)["labels"]) == [17, 18, 20]
    assert list(samples[0]["input_ids"]) == texts[0][0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pad_token", ["<pad>", "</s>"])
def test_shift_labels_are_scored_only_within_their_texts(form, pad_token, to):
    samples = [
        {"input_ids": [15, 16, 17, 18], "shift_labels": [16, 17, 18, X]},
        {"input_ids": [19, 20], "shift_labels": [20, END]},
    ]
    rules = {"input_ids": Concat(size=8)} if "flattened" in form else {}
    batch = in_form(form, samples, pad_token, to=to, rules=rules)
    assert scored(batch["shift_labels"]) == [16, 17, 18, 20, END]


@pytest.mark.parametrize("form", ["right", "left", "flattened"])
def test_shift_labels_skip_the_prompt_and_the_samples_own_padding(form):
    sample = {"input_ids": [15, 16, 17, PAD], "shift_labels": [16, 17, PAD, X]}
    assert scored(in_form(form, [sample])["shift_labels"]) == [16, 17]
    masked = sample | {"completion_mask": [0, 0, 1, 1]}
    assert scored(in_form(form, [masked])["shift_labels"]) == [17]


@pytest.mark.parametrize("form", ["right", "left", "flattened"])
@pytest.mark.parametrize("key", ["labels", "shift_labels", "completion_mask"])
def test_what_is_not_one_for_each_token_is_refused(form, key):
    with pytest.raises(ShapeError, match=f"'{key}' of sample 0 must be one number for each of its"):
        in_form(form, [{"input_ids": [15, 16, 17, 18], key: [1, 1]}])


@pytest.mark.parametrize("causal", [False, True])
def test_a_batch_axis_of_one_is_taken_off(causal):
    tokenizer, texts = tiny_tokenizer(), ["15 16 17", "18"]
    options = {"return_offsets_mapping": True, "return_token_type_ids": True}
    collate = batcher(tokenizer, causal=causal)
    with_axis = [
        tokenizer(text, text_target=text, return_tensors="pt", **options) for text in texts
    ]
    plain = [tokenizer(text, text_target=text, **options) for text in texts]
    assert_same(collate(with_axis), collate(plain))


# Second texts


@pytest.mark.parametrize("names", [("chosen", "rejected"), ("anchor", "positive", "hard_negative")])
def test_texts_under_any_prefix_are_padded_each_with_its_mask(names, to):
    samples = [
        {f"{name}_input_ids": [15] * (count + n) for n, name in enumerate(names)}
        for count in (1, 2)
    ]
    batch = batcher(tiny_tokenizer(), to=to)(samples)
    assert len(batch) == 2 * len(names)
    for n, name in enumerate(names):
        check(batch[f"{name}_input_ids"], [[15] * (1 + n) + [PAD], [15] * (2 + n)], to)
        check(batch[f"{name}_attention_mask"], [[1] * (1 + n) + [0], [1] * (2 + n)], to)


def test_each_text_has_its_own_size_labels_and_fields():
    sample = {
        "chosen_input_ids": torch.tensor([[15, 16, 17]]),
        "chosen_completion_mask": [0, 0, 1],
        "chosen_weights": [1, 2, 3],
        "rejected_input_ids": [18, 19, 20],
    }
    rules = {"input_ids": Pad(multiple_of=4), "rejected_input_ids": Pad(size=2, truncate="right")}
    batch = in_form("left", [sample], rules=rules)
    check(batch["chosen_labels"], [[X, X, X, 17]], "torch")
    check(batch["chosen_weights"], [[0, 1, 2, 3]], "torch")
    check(batch["rejected_labels"], [[18, 19]], "torch")
    check(batch["rejected_attention_mask"], [[1, 1]], "torch")


@pytest.mark.parametrize("form", ["packed", "flattened"])
def test_a_second_text_cannot_share_a_row(form):
    with pytest.raises(BatchError, match="'rejected_input_ids' needs a row for each sample"):
        in_form(form, [{"input_ids": [15, 16], "rejected_input_ids": [17, 18]}] * 2)


# Labels and indices that are not the tokens'


@pytest.mark.parametrize("target", [[21, 22, 23, 24], [21, 22, 23, 24, 25]])
def test_a_target_keeps_its_start_when_the_source_loses_its(target):
    rules, model = {"input_ids": Pad(max_size=3, truncate="left")}, translator("t5")
    sample = {"input_ids": [15, 16, 17, 18, 19], "labels": target}
    for known in (model, model.config):
        batch = batcher(tiny_tokenizer(), model=known, rules=rules)([sample])
        check(batch["input_ids"], [[17, 18, 19]], "torch")
        check(batch["labels"], [[21, 22, 23]], "torch")
        check(batch["decoder_input_ids"], [[START, 21, 22]], "torch")


def test_a_decoders_inputs_are_as_long_as_labels_that_follow_the_source():
    collate = batcher(
        tiny_tokenizer(), model=translator("t5"), rules={"labels": Pad(like="input_ids")}
    )
    batch = collate([{"input_ids": [15, 16, 17, 18], "labels": [21, 22]}])
    check(batch["decoder_input_ids"], [[START, 21, 22, PAD]], "torch")


def test_without_the_model_such_a_target_is_refused_or_needs_a_rule():
    rules = {"input_ids": Pad(max_size=3, truncate="left")}
    samples = [{"input_ids": [15, 16, 17, 18, 19], "labels": [21, 22, 23, 24]}]
    with pytest.raises(BatchError, match=r"'labels' of sample 0 is not one label.*\nGive model="):
        batcher(tiny_tokenizer(), rules=rules)(samples)
    rules["labels"] = Pad(max_size=3, truncate="right")
    check(batcher(tiny_tokenizer(), rules=rules)(samples)["labels"], [[21, 22, 23]], "torch")


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("tokens", [[15, 16], [15, 16, 17]])
def test_a_classifiers_labels_are_stacked(side, tokens):
    model = hf.LlamaForSequenceClassification(hf.LlamaConfig(**SIZES, num_labels=3, pad_token_id=3))
    rules = {"input_ids": Pad(multiple_of=8)}
    collate = batcher(tiny_tokenizer(side), model=model, rules=rules, rows=2)
    check(collate([{"input_ids": tokens, "labels": [0, 1, 1]}])["labels"][:1], [[0, 1, 1]], "torch")
    check(collate([{"input_ids": tokens, "label": 2}])["labels"], [2, X], "torch")


def test_labels_of_entities_are_not_moved_with_the_tokens():
    samples = [
        {"input_ids": [15, 16, 17], "entity_ids": [8, 9], "labels": [1, 2]},
        {"input_ids": [18, 19], "entity_ids": [8], "labels": [1]},
    ]
    rules = {"entity_ids": Pad()}
    with pytest.raises(BatchError, match="'labels' of sample 1 is not one label for each token"):
        batcher(tiny_tokenizer("left"), model=LLAMA, rules=rules)(samples)
    rules["labels"] = Pad(like="entity_ids")
    batch = batcher(tiny_tokenizer("left"), model=LLAMA, rules=rules)(samples)
    check(batch["labels"], [[1, 2], [1, X]], "torch")


@pytest.mark.parametrize("key", ["entity_position_ids", "masked_lm_positions"])
def test_indices_move_with_their_own_text_or_are_refused(key):
    texts = [{"input_ids": [15] * n, "query_input_ids": [16] * (5 - n)} for n in (2, 3)]
    indices = {"entity_start_positions": [1], "query_end_positions": 1}
    batch = batcher(tiny_tokenizer("left"))([text | indices for text in texts])
    check(batch["entity_start_positions"], [[2], [1]], "torch")
    check(batch["query_end_positions"], [1, 2], "torch")
    samples = [text | {key: [1]} for text in texts]
    with pytest.raises(BatchError, match=f"'{key}' of sample 0 may point at tokens"):
        batcher(tiny_tokenizer("left"))(samples)
    check(batcher(tiny_tokenizer("left"), rules={key: Stack()})(samples)[key], [[1], [1]], "torch")


# Masked language models

MASK = 7
SENTENCES = [{"input_ids": [START, *[20] * length, END]} for length in range(300, 400)]


def masking(**options):
    return batcher(tiny_tokenizer(mask_token="<image>"), **{"mlm": 0.15} | options)


def test_tokens_are_masked_in_berts_proportions():
    batch = pickle.loads(pickle.dumps(masking()))(SENTENCES)
    tokens, chosen = batch["input_ids"], batch["labels"] != X
    plain = batcher(tiny_tokenizer())(SENTENCES)["input_ids"]
    assert (batch["labels"][chosen] == 20).all() and (tokens[~chosen] == plain[~chosen]).all()
    assert chosen.sum() / (plain == 20).sum() == pytest.approx(0.15, abs=0.01)
    assert (tokens[chosen] == MASK).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (tokens[chosen] == 20).float().mean() == pytest.approx(0.1, abs=0.02)
    assert len(tokens[chosen].unique()) == 40


def test_what_a_sample_marks_is_never_masked():
    sample = {
        "input_ids": read_only([15, 16, 17, 18]),
        "attention_mask": [1, 1, 1, 0],
        "special_tokens_mask": [1, 0, 0, 0],
        "labels": [15, X, 17, 18],
        "label": 1,
    }
    batch = masking(mlm=1.0)([sample])
    check(batch["labels"], [[X, X, 17, X]], "torch")
    assert set(batch) == {"input_ids", "attention_mask", "labels", "label"}


@pytest.mark.parametrize(("to", "seed"), [("torch", torch.manual_seed), ("numpy", np.random.seed)])
def test_masks_are_fresh_and_follow_the_seed_of_the_process_or_worker(to, seed):
    collate = masking(to=to)

    def masks(batches):
        return [host(batch["labels"]).tobytes() for batch in batches]

    runs = []
    for _ in range(2):
        seed(1)
        here = masks([collate(SENTENCES[:1]), collate(SENTENCES[:1])])
        torch.manual_seed(1)
        runs.append(here + masks(loader(SENTENCES[:1] * 2, collate, 2, batch_size=1)))
    assert runs[0] == runs[1] and len(set(runs[0])) == 4


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"mlm": True}, "such as 0.15"),
        ({"mlm": 15.0}, "such as 0.15"),
        ({"causal": True}, "go with"),
    ],
)
def test_a_bad_mlm_fails_at_once(options, text):
    with pytest.raises(BatchError, match=text):
        masking(**options)


@pytest.mark.parametrize("sample", [{"input_ids": [[15, 16], [17]]}, {"query_input_ids": [15]}])
def test_mlm_takes_one_plain_text(sample):
    with pytest.raises(BatchError, match="mlm takes one text for each sample"):
        masking()([sample])


def test_mlm_needs_a_mask_token():
    with pytest.raises(BatchError, match="a tokenizer with a mask token"):
        batcher(tiny_tokenizer(), mlm=0.15)


@pytest.mark.parametrize("flatten", [False, True])
def test_a_row_that_trl_packed_is_not_taken_for_one_text(flatten):
    collate = batcher(tiny_tokenizer(), causal=True, flatten=flatten, model=LLAMA)
    row = {"input_ids": [15, 16, 17, 18], "seq_lengths": [2, 2]}
    with pytest.raises(BatchError, match="'seq_lengths' of sample 0 shows several texts"):
        collate([row])
    check(
        collate([row | {"position_ids": [0, 1, 0, 1]}])["labels"], [[-100, 16, -100, 18]], "torch"
    )


def test_the_habits_of_other_collators_get_the_line_to_write():
    with pytest.raises(BatchError, match="give causal=True instead"):
        batcher(tiny_tokenizer(), mlm=False)
    with pytest.raises(BatchError, match="as in 'chosen_input_ids'"):
        batcher(tiny_tokenizer())([{"input_ids_chosen": [15], "input_ids_rejected": [16]}])
