"""The labels, masks and positions that the transformers preset gives a causal model."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoConfig, DataCollatorForLanguageModeling, DataCollatorWithFlattening

import anybatch as ab
from anybatch import BatchError, Concat, Drop, Keep, Pad, ShapeError
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import END, LLAMA, NEEDS_MASK, PAD, START, tiny_tokenizer
from tests.support import assert_same, check, host, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
TEXTS = [{"input_ids": [15, 16, 17]}, {"input_ids": [18, 19]}]
X = -100
MASKED = AutoConfig.for_model(NEEDS_MASK, attn_implementation="eager")


def causal(samples, side="right", pad_token="<pad>", **options):
    """Return a batch, having checked that the samples are as they were."""
    before = copy.deepcopy(samples)
    batch = batcher(tiny_tokenizer(side, pad_token), causal=True, **{"model": LLAMA} | options)(
        samples
    )
    assert_same(samples, before)
    return batch


def manuals_mask(segments):
    segments = np.array(segments)
    visible = np.tril(segments[:, None, :, None] == segments[:, None, None, :])
    return np.where(visible, 0, -np.inf).astype("float32")


# Padded


def test_pad_ids_at_the_end_are_no_labels_as_in_transformers():
    samples = [{"input_ids": [15, 16, PAD, PAD]}]
    theirs = DataCollatorForLanguageModeling(tiny_tokenizer(), mlm=False)(samples)
    assert_same(causal(samples)["labels"], theirs["labels"])


@pytest.mark.parametrize(
    ("pad_token", "tokens", "mask", "labels"),
    [
        ("<pad>", [PAD, 15, PAD, 16, PAD], [0, 1, 1, 1, 0], [X, X, PAD, 16, X]),
        ("<pad>", [PAD, PAD], [0, 0], [X, X]),
        ("</s>", [END, 15, END, END], [1, 1, 1, 1], [END, 15, END, END]),
        ("<s>", [START, START, 15, START], [0, 1, 1, 0], [X, X, 15, X]),
    ],
)
def test_what_is_padding_in_a_sample_without_a_mask(pad_token, tokens, mask, labels):
    batch = causal([tokens], pad_token=pad_token)
    check(batch["attention_mask"], [mask], "torch")
    check(batch["labels"], [labels], "torch")


def test_a_samples_own_mask_tells_its_padding():
    batch = causal([{"input_ids": [15, 16, 17, 18, PAD], "attention_mask": [1, 0, 1, 1, 1]}])
    check(batch["labels"], [[15, X, X, 18, PAD]], "torch")


@pytest.mark.parametrize(
    ("rule", "labels"),
    [
        (Pad(), [[15, 16, 17], [X, X, 19]]),
        (Pad(multiple_of=4), [[X, X, 16, 17], [X, X, X, 19]]),
        (Pad(size=2, truncate="left"), [[16, 17], [18, 19]]),
        (Pad(side="center", size=4), [[15, 16, 17, X], [X, X, 19, X]]),
        (Pad(side="right"), [[15, 16, 17], [18, 19, X]]),
    ],
)
@pytest.mark.parametrize("given", [False, True])
def test_no_label_is_predicted_from_padding(rule, labels, given):
    samples = [text | {"labels": text["input_ids"]} if given else text for text in TEXTS]
    check(causal(samples, "left", rules={"input_ids": rule})["labels"], labels, "torch")


def test_positions_are_added_only_when_asked_for_and_skip_all_padding(to):
    samples = [[PAD, 15, 16, 17], [18, 19]]
    assert "position_ids" not in causal(samples, "left", to=to)
    collate = batcher(
        tiny_tokenizer("left"), causal=True, to=to, rules={"input_ids": Pad(positions="at")}
    )
    for batch in (collate(samples), *loader(samples, collate)):
        check(batch["at"], [[0, 0, 1, 2], [0, 0, 0, 1]], to)


@pytest.mark.parametrize("value", [0, -1])
def test_the_rule_on_labels_gives_the_ignored_value(value):
    rules = {"labels": Pad(value)}
    check(causal(TEXTS, "left", rules=rules)["labels"], [[15, 16, 17], [value, value, 19]], "torch")
    one_row = [[value, 16, 17, value, 19]]
    check(causal(list(ab.pack(TEXTS, 5)), rules=rules)["labels"], one_row, "torch")
    check(causal(TEXTS, rules=rules, flatten=True)["labels"], one_row, "torch")


# Packed


@pytest.mark.parametrize("segments", ["segment_ids", None])
@pytest.mark.parametrize("has_masks", [False, True])
def test_a_packed_row(to, segments, has_masks):
    texts = [text | {"attention_mask": [1] * len(text["input_ids"])} for text in TEXTS]
    rows = list(ab.pack(texts if has_masks else TEXTS, 7, segments=segments))
    collate = batcher(tiny_tokenizer(), causal=True, model=LLAMA, to=to)
    for batch in (collate(rows), *loader(rows, collate)):
        assert set(batch) == {*rows[0], "labels", "use_cache"} - {"attention_mask"}
        check(batch["input_ids"], [[15, 16, 17, 18, 19, PAD, PAD]], to)
        check(batch["labels"], [[X, 16, 17, X, 19, X, X]], to)
        check(batch["position_ids"], [[0, 1, 2, 0, 1, 0, 0]], to)
        assert not batch["use_cache"]


@pytest.mark.parametrize(
    ("side", "rule", "segments", "labels"),
    [
        ("left", Pad(size=6), [9, 1, 1, 1, 2, 2], [X, X, 16, 17, X, 19]),
        ("right", Pad(size=4, truncate="right"), [1, 1, 1, 2], [X, 16, 17, X]),
        ("right", Pad(size=4, truncate="left"), [1, 1, 2, 2], [16, 17, X, 19]),
    ],
)
def test_the_mask_follows_a_packed_row_that_is_padded_or_cut(side, rule, segments, labels):
    batch = causal(list(ab.pack(TEXTS, 5)), side, model=MASKED, rules={"input_ids": rule})
    check(batch["attention_mask"], manuals_mask([segments]), "torch", "float32")
    check(batch["labels"], [labels], "torch")


@pytest.mark.parametrize("model", [LLAMA, MASKED], ids=["llama", "masked"])
def test_packed_rows_beside_a_plain_text_and_filler_with_a_layout(model):
    (row,) = ab.pack(TEXTS, 5, segments=None)
    batch, layout = causal([row, [20, 21]], model=model, rows=3, return_layout=True)
    check(batch["labels"], [[X, 16, 17, X, 19], [X, 21, X, X, X], [X] * 5], "torch")
    check(batch["position_ids"][1], [0, 1, 0, 0, 0], "torch")
    if model is MASKED:
        expected = manuals_mask([[1, 1, 1, 2, 2], [1, 1, 2, 3, 4]])
        check(batch["attention_mask"][:2], expected, "torch", "float32")
        assert batch["attention_mask"][2].isfinite().all()
    assert ab.unbatch(batch, layout)[1]["input_ids"] == [20, 21]


@pytest.mark.parametrize(
    ("positions", "mask"),
    [
        ([0, 1, 2, 3], [1, 1, 1, 1]),
        ([2, 3, 0, 1], [1, 1, 1, 1]),
        ([0, 2, 0, 1], [1, 1, 1, 1]),
        ([0, 0, 0, 1], [0, 0, 1, 1]),
    ],
)
def test_other_positions_make_no_packed_row(positions, mask):
    sample = {"input_ids": [15, 16, 17, 18], "position_ids": positions, "attention_mask": mask}
    check(causal([sample])["attention_mask"], [mask], "torch")


@pytest.mark.parametrize("model", [None, LLAMA], ids=["no model", "llama"])
@pytest.mark.parametrize("lacking", [{}, {"segments": None}, {"positions": None}])
def test_packed_rows_need_causal(model, lacking):
    with pytest.raises(BatchError, match="causal=True and model=model"):
        batcher(tiny_tokenizer(), model=model)(list(ab.pack(TEXTS, 6, **lacking)))


def test_a_rule_says_that_an_encoders_positions_are_its_own():
    sample = {"input_ids": [15, 16, 17, 18], "position_ids": [0, 1, 0, 1]}
    batch = batcher(tiny_tokenizer(), rules={"position_ids": Pad()})([sample])
    check(batch["attention_mask"], [[1, 1, 1, 1]], "torch")


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("segments", ["text", "segment_ids", None])
@pytest.mark.parametrize("positions", ["place", None])
def test_packed_rows_without_position_ids_are_refused(flatten, segments, positions):
    texts = [{"input_ids": [20] * 7}, *TEXTS]
    rows = list(ab.pack(texts, 7, segments=segments or "segment_ids", positions=positions))
    if positions and not segments:
        rows = [{key: row[key] for key in ("input_ids", positions)} for row in rows]
    with pytest.raises(BatchError, match=r"sample 1 shows several texts.*\nKeep pack's"):
        causal(rows, flatten=flatten)


@pytest.mark.parametrize("flatten", [False, True])
def test_a_rule_says_that_a_field_is_not_from_pack(flatten):
    sample = {"input_ids": [15, 16, 17, 18], "segment_ids": [1, 1, 2, 2], "line": [1, 2, 2, 3]}
    rule = Concat() if flatten else Pad()
    batch = causal([sample], flatten=flatten, rules={"line": rule, "segment_ids": rule})
    check(batch["labels"][:, 1:], [[16, 17, 18]], "torch")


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
def test_other_fields_are_no_sign_of_packing(rows):
    batch = causal([{"input_ids": [15] * len(row), "own": row} for row in rows])
    assert batch["own"][0].tolist() == rows[0]


@pytest.mark.parametrize("key", ["position_ids", "use_cache", "attention_mask"])
def test_what_keeps_packed_texts_apart_cannot_be_dropped(key):
    with pytest.raises(BatchError, match=f"'{key}' is needed"):
        causal(list(ab.pack(TEXTS, 6)), model=MASKED, rules={key: Drop()})


@pytest.mark.parametrize("flatten", [False, True])
def test_what_cannot_share_a_row_is_refused(flatten):
    padded = [{"input_ids": [15, PAD], "attention_mask": [1, 0]}] * 2
    with pytest.raises(BatchError, match=r"'position_ids' of sample 0.*\nPack texts without"):
        causal(list(ab.pack(padded, 4)), flatten=flatten)
    (row,) = ab.pack(TEXTS, 6)
    with pytest.raises(ShapeError, match="'labels' of sample 1 must be one number for each"):
        causal([row, row | {"labels": [1]}], flatten=flatten)
    with pytest.raises(ShapeError, match="sample 0 has more than one axis"):
        causal([[[15], [16]]], flatten=flatten)


def test_a_packed_example_gives_every_batch_the_same_keys():
    (example,), full = ab.pack(TEXTS, 5, segments=None), [{"input_ids": [20] * 5}]
    assert "use_cache" not in causal(full)
    assert causal(full, example=example).keys() == causal([example]).keys()


def test_an_example_gives_a_field_that_the_whole_batch_lacks():
    example = {"input_ids": [15], "weights": [0.5]}
    batch = causal([TEXTS[0]], example=example, missing="fill")
    assert batch["weights"].dtype == torch.float32 and not batch["weights"].any()
    assert batch["weights"].shape == batch["input_ids"].shape


# Flattened


def flattened_by_transformers(texts, **options):
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True, **options)
    return theirs(texts) | {"use_cache": False}


@pytest.mark.parametrize("convert", [list, tuple, np.array, np.uint16, torch.tensor])
@pytest.mark.parametrize("keys", [["input_ids"], ["input_ids", "labels"]])
def test_flatten_equals_transformers_collator(keys, convert):
    tokens = [[15, 16, 17], [20], [18, 19]]
    texts = [{key: [t + n for t in ids] for n, key in enumerate(keys)} for ids in tokens]
    samples = [{key: convert(value) for key, value in text.items()} for text in texts]
    batch = batcher(tiny_tokenizer(pad_token=None), flatten=True, model=LLAMA)(samples)
    assert_same(dict(batch), flattened_by_transformers(texts))


def test_flatten_leaves_out_padding_and_empty_texts():
    samples = [
        {"input_ids": [END, 15, 16, 17], "attention_mask": [0, 1, 1, 1]},
        {"input_ids": []},
        {"input_ids": [18, 19, PAD]},
        {"input_ids": [PAD]},
    ]
    batch = causal(samples, flatten=True, rules={"input_ids": Concat(index="seq_idx")})
    assert_same(dict(batch), flattened_by_transformers(TEXTS, return_seq_idx=True))


@pytest.mark.parametrize("segments", ["segment_ids", None])
def test_flatten_takes_packed_rows_apart(segments):
    texts = [*TEXTS, {"input_ids": [20]}, {"input_ids": [21, 22, 23, 24]}]
    rows = [row for part in (texts[:3], texts[3:]) for row in ab.pack(part, 8, segments=segments)]
    assert_same(dict(causal(rows, flatten=True)), flattened_by_transformers(texts))


def test_flatten_for_every_target_here_and_in_a_worker(to):
    collate = pickle.loads(
        pickle.dumps(batcher(tiny_tokenizer(), flatten=True, model=LLAMA, to=to))
    )
    for batch in (collate(TEXTS), *loader(TEXTS, collate)):
        for key, expected in flattened_by_transformers(TEXTS).items():
            if isinstance(expected, torch.Tensor):
                check(batch[key], host(expected), to)
            else:
                assert_same(batch[key], expected)


def test_flatten_grows_the_row_with_one_more_text_that_has_no_labels():
    samples = [text | {"weights": [0.5] * len(text["input_ids"])} for text in TEXTS]
    batch = causal(samples, flatten=True, rules={"input_ids": Concat(multiple_of=8)})
    check(batch["input_ids"], [[15, 16, 17, 18, 19, PAD, PAD, PAD]], "torch")
    check(batch["labels"], [[X, 16, 17, X, 19, X, X, X]], "torch")
    check(batch["weights"], [[0.5] * 5 + [0] * 3], "torch", "float32")
    check(batch["cu_seq_lens_q"], [0, 3, 5, 8], "torch", "int32")


@pytest.mark.parametrize("model", [LLAMA, MASKED], ids=["llama", "masked"])
def test_flatten_with_a_size_and_rows_compiles_once(model):
    options = {"rows": 3, "rules": {"input_ids": Concat(size=8, index="seq_idx")}}
    collate = batcher(tiny_tokenizer(), flatten=True, model=model, **options)
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False)
    def step(batch):
        return sum(value.sum() if torch.is_tensor(value) else value for value in batch.values())

    for lengths, offsets in [
        ([3, 2], [0, 3, 5, 8, 8]),
        ([8], [0, 8, 8, 8, 8]),
        ([1, 2, 3], [0, 1, 3, 6, 8]),
    ]:
        batch = collate([[15] * length for length in lengths])
        check(batch["cu_seq_lens_q"], offsets, "torch", "int32")
        assert (batch["labels"] != X).sum() == sum(lengths) - len(lengths)
        step(dict(batch))
    assert len(graphs) == 1


def test_flatten_with_other_fields_and_options():
    extras = [{"id": 7, "words": ["a", "b", "c"]}, {"id": 8, "words": ["d", "e"]}]
    samples = [TEXTS[0] | extras[0], None, TEXTS[1] | extras[1]]
    options = {"skip_none": True, "rows": 3, "row_mask": "real", "return_layout": True}
    batch, layout = causal(samples, flatten=True, dtypes={"int64": "int16"}, **options)
    check(batch["labels"], [[X, 16, 17, X, 19]], "torch", "int16")
    check(batch["cu_seq_lens_k"], [0, 3, 5], "torch", "int32")
    check(batch["id"], [7, 8, 0], "torch", "int16")
    check(batch["real"], [True, True, False], "torch")
    back = ab.unbatch(batch, layout)
    assert [one["input_ids"] for one in back] == [[[15, 16, 17]], [[18, 19]]]
    assert [one["words"] for one in back] == [one["words"] for one in extras]
    logits = torch.zeros(1, 5, 40)
    assert [part.shape for part in layout.crop(logits, "input_ids")] == [(1, 3, 40), (1, 2, 40)]
    assert causal([None], flatten=True, skip_none=True) is None
    assert "labels" not in causal(TEXTS, flatten=True, rules={"labels": Drop()})


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"attention_mask": [1, 0, 1]}, "'attention_mask' of sample 0 has zeros inside"),
        ({"attention_mask": [0, 0, 0]}, "'input_ids' is empty in every sample"),
        ({"attention_mask": np.ones((1, 3, 3))}, "'attention_mask' of sample 0 has more than one"),
        ({"position_ids": [2, 3, 4]}, "'position_ids' of sample 0 must count"),
        ({"start_positions": 1}, "'start_positions' needs a row for each sample"),
        ({"image_grid_thw": [[1, 2, 2]]}, "'image_grid_thw' needs a row for each sample"),
    ],
)
def test_flatten_refuses_what_one_row_cannot_say(fields, text):
    with pytest.raises(BatchError, match=text):
        causal([TEXTS[0] | fields], flatten=True)


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_flatten_refuses_a_per_token_field_that_some_texts_lack(missing):
    weighted = TEXTS[1] | {"weights": [0.5, 0.5]}
    with pytest.raises(BatchError, match="'weights'"):
        causal([TEXTS[0], weighted], flatten=True, missing=missing)
    with pytest.raises(BatchError, match="'weights'"):
        causal([TEXTS[0]], flatten=True, missing=missing, example=weighted)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"flatten": 1}, "flatten must be True or False"),
        ({"rules": {"input_ids": Pad(multiple_of=8)}}, "'input_ids' must be a Concat"),
        ({"rules": {"input_ids": Concat(axis=0)}}, "'input_ids' must be a Concat without axis"),
        ({"rules": {"labels": Keep()}}, "'labels' must be a Concat"),
        ({"rules": {"input_ids": Concat(positions=True)}}, "must be 'position_ids'"),
        ({"separator_id": -1}, "not an option of Batcher. Lengths and pad values are set by rules"),
    ],
)
def test_flatten_refuses_a_bad_option_at_once(options, text):
    with pytest.raises(BatchError, match=text):
        batcher(tiny_tokenizer(), **{"flatten": True} | options)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "uint16"])
def test_flattened_labels_do_not_take_the_dtype_of_the_tokens(dtype):
    batch = causal(TEXTS, flatten=True, rules={"input_ids": Concat(dtype=dtype)})
    assert batch["input_ids"].dtype == getattr(torch, dtype)
    assert_same(batch["labels"], torch.tensor([[X, 16, 17, X, 19]]))


@pytest.mark.parametrize(
    "options", [{"dtypes": {"int64": "uint8"}}, {"rules": {"labels": Concat(dtype="uint8")}}]
)
def test_flatten_refuses_a_dtype_that_cannot_hold_the_ignored_label(options):
    with pytest.raises(ab.DTypeError, match="-100"):
        causal(TEXTS, flatten=True, **options)


@pytest.mark.parametrize("flatten", [False, True])
def test_an_example_and_the_samples_may_differ_in_having_labels(flatten):
    labelled = [text | {"labels": text["input_ids"]} for text in TEXTS]
    expected = causal(TEXTS, flatten=flatten)["labels"]
    assert_same(causal(TEXTS, flatten=flatten, example=labelled[0])["labels"], expected)
    assert_same(causal(labelled, flatten=flatten, example=TEXTS[0])["labels"], expected)


def test_flatten_does_not_check_labels_that_are_dropped():
    samples = [text | {"labels": 1} for text in TEXTS]
    assert "labels" not in causal(samples, flatten=True, rules={"labels": Drop()})


@pytest.mark.parametrize("rules", [{}, {"position_ids": Drop()}])
def test_positions_that_would_count_through_a_packed_row_are_refused(rules):
    rules = rules | {"input_ids": Pad(positions="position_ids")}
    with pytest.raises(BatchError, match="Take positions= out"):
        causal(list(ab.pack(TEXTS, 6)), rules=rules)


def test_a_wildcard_does_not_make_an_array_of_use_cache():
    assert not causal(list(ab.pack(TEXTS * 2, 5)), rules={"*": Pad()})["use_cache"]


def test_a_mask_that_would_join_the_texts_of_a_packed_row_is_refused():
    rules = {"input_ids": Pad(mask="attention_mask"), "attention_mask": Drop()}
    with pytest.raises(BatchError, match="Take mask= out"):
        causal(list(ab.pack(TEXTS, 6)), rules=rules)


def test_flatten_refuses_a_mask_that_the_model_would_read():
    with pytest.raises(BatchError, match="Give mask= another name"):
        causal(TEXTS, flatten=True, rules={"input_ids": Concat(mask="attention_mask")})


def test_pad_ids_that_end_a_packed_text_are_padding():
    rows = list(ab.pack([{"input_ids": [15, 16, PAD, PAD]}, {"input_ids": [18, 19, PAD]}], 8))
    packed = causal(rows)
    check(packed["labels"], [[X, 16, X, X, X, 19, X, X]], "torch")
    assert_same(causal(rows, flatten=True), causal([[15, 16], [18, 19]], flatten=True))


@pytest.mark.parametrize("flatten", [False, True])
def test_pad_ids_before_a_packed_text_are_refused_unless_they_start_every_text(flatten):
    with pytest.raises(BatchError, match="Pack texts without padding"):
        causal(list(ab.pack([TEXTS[0], {"input_ids": [PAD, 18]}], 6)), flatten=flatten)
    rows = list(ab.pack([{"input_ids": [START, 15]}, {"input_ids": [START, 18]}], 4))
    batch = causal(rows, pad_token="<s>", flatten=flatten)
    check(batch["labels"], [[X, 15, X, 18]], "torch")


@pytest.mark.parametrize("flatten", [False, True])
def test_tokens_may_be_a_series_but_not_strings(flatten):
    collate = batcher(tiny_tokenizer("left"), causal=True, flatten=flatten, model=LLAMA)
    series = [{"input_ids": pd.Series(text["input_ids"])} for text in TEXTS]
    assert_same(collate(series), collate(TEXTS))
    with pytest.raises(ab.StructureError, match="of sample 1 holds strings"):
        collate([TEXTS[0], {"input_ids": ["a", "b"]}])


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("segments", ["segment_ids", None])
def test_segment_ids_may_be_dropped_whether_or_not_they_arrive(segments, flatten):
    rows = list(ab.pack(TEXTS, 5, segments=segments))
    batch = causal(rows, flatten=flatten, rules={"segment_ids": Drop()})
    assert "segment_ids" not in batch
    check(batch["labels"], [[X, 16, 17, X, 19]], "torch")


def test_a_samples_own_matrix_is_padded_only_by_a_rule():
    samples = [
        text | {"attention_mask": manuals_mask([[1] * len(text["input_ids"])])[0]} for text in TEXTS
    ]
    with pytest.raises(ShapeError, match="sample 1 is a matrix for 2 tokens, but its row has 3"):
        causal(samples)
    batch = causal(samples, rules={"attention_mask": Pad(-np.inf)})
    assert batch["attention_mask"][1, 0, 1].tolist() == [0, 0, -np.inf]
