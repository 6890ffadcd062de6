"""Packed rows without `position_ids` never pass silently for one text."""

import numpy as np
import pytest
import torch

import anybatch as ab
from anybatch import BatchError, Concat, Drop, Keep, Pad
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import loss_of_each_alone, tiny_model, tiny_tokenizer
from tests.support import check

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TEXTS = [{"input_ids": ids} for ids in ([20] * 7, [15, 16, 17], [18, 19])]
RENAMED = {"segments": "text", "positions": "place"}


@pytest.fixture(params=[False, True], ids=["padded", "flattened"])
def flatten(request):
    return request.param


def causal(samples, **options):
    return batcher(tiny_tokenizer(), causal=True, **options)(samples)


@pytest.mark.parametrize("segments", ["text", "segment_ids"])
@pytest.mark.parametrize("rules", [{}, {"place": Drop()}, {"attention_mask": Drop()}])
@pytest.mark.parametrize("convert", [np.ndarray.tolist, torch.tensor])
def test_renamed_keys_are_refused(flatten, segments, rules, convert):
    rows = ab.pack(TEXTS, 7, segments=segments, positions="place")
    rows = [{key: convert(values) for key, values in row.items()} for row in rows]
    with pytest.raises(BatchError, match=r"several texts.*\nLeave positions= out") as caught:
        causal(rows, flatten=flatten, rules=rules)
    assert (caught.value.path, caught.value.samples) == ("place", (1,))


@pytest.mark.parametrize(("segments", "positions"), [("text", None), (None, "place")])
def test_one_renamed_key_alone_warns(flatten, segments, positions):
    rows = list(ab.pack(TEXTS, 7, segments=segments, positions=positions))
    with pytest.warns(RuntimeWarning, match=f"'{segments or positions}' shows several texts"):
        causal(rows, flatten=flatten)


def test_flatten_refuses_segment_ids_without_positions():
    with pytest.raises(BatchError, match="'segment_ids' of sample 1 shows several texts"):
        causal(list(ab.pack(TEXTS, 7, positions=None)), flatten=True)


@pytest.mark.parametrize("value", [0, 9])
@torch.no_grad()
def test_the_segments_alone_may_have_another_name(flatten, value):
    model = tiny_model("llama")
    batch = causal(list(ab.pack(TEXTS, 7, value=value, segments="text")), flatten=flatten)
    expected = loss_of_each_alone(model, TEXTS).item()
    assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-5)


@torch.no_grad()
def test_a_user_may_keep_the_texts_apart():
    texts = [text | {"labels": [-100, *text["input_ids"][1:]]} for text in TEXTS]
    rows = list(ab.pack(texts, 7, value={"labels": -100}, **RENAMED))
    with pytest.warns(RuntimeWarning, match="attend to each other"):
        causal(rows)
    batch = causal(rows, rules={"attention_mask": Drop()})
    segments, positions = batch.pop("text"), batch.pop("place")
    visible = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
    model, mask = tiny_model("llama"), torch.where(visible, 0.0, -torch.inf)
    loss = model(**batch, position_ids=positions, attention_mask=mask).loss
    assert loss.item() == pytest.approx(loss_of_each_alone(model, TEXTS).item(), rel=1e-5)


def test_a_rule_says_that_a_field_is_the_users_own(flatten):
    sample = {"input_ids": [15, 16, 17, 18], "line": [1, 1, 2, 2], "column": [0, 1, 0, 1]}
    rule = Concat() if flatten else Pad()
    batch = causal([sample], flatten=flatten, rules={"line": rule, "column": rule})
    check(batch["labels"][:, 1:], [[16, 17, 18]], "torch")
    check(batch["column"], [[0, 1, 0, 1]], "torch")


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 0, 1, 0, 1]],
        [[1, 1, 1, 0, 0]],
        [[1, 2, 3, 4, 5]],
        [[0, 1, 2, 0, 0]],
        [[1, 1, 2, 2, 3], [1, 2, 2]],
        [[1, 1, 2, 2, 3], [2, 2, 2, 2, 2]],
    ],
    ids=["a mask", "a padded mask", "a count", "one text", "two sizes", "not in every row"],
)
def test_other_fields_are_no_sign(flatten, rows):
    batch = causal([{"input_ids": [15] * len(row), "own": row} for row in rows], flatten=flatten)
    assert batch["own"][0, :5].tolist() == rows[0]


def test_a_field_may_hold_anything(flatten):
    odd = [0, "a", [1]]
    batch = causal([{"input_ids": [15] * 3, "odd": odd}], flatten=flatten, rules={"od*": Keep()})
    assert batch["odd"] == [odd]
