"""The transformers preset for answers, choices, images and speech, beside the library's own."""

import copy
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf

from anybatch import BatchError, Concat, Drop, Keep, Pad, ShapeError, Stack, StructureError
from anybatch_adapters.transformers import batcher
from tests.integrations.language_models import BEFORE_5, LLAMA, PAD, SIZES, tiny_tokenizer
from tests.support import assert_same, check, loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
SIDES = ("right", "left")
RNG = np.random.default_rng(0)


def batched(collate, samples):
    """Return a batch as a plain dict, having checked that the samples are as they were."""
    before = copy.deepcopy(samples)
    batch = dict(collate(samples))
    assert_same(samples, before)
    return batch


# The user's rules


def test_a_value_or_side_that_is_written_holds_although_it_is_the_default():
    samples = [{"input_ids": ids, "labels": ids} for ids in ([15, 16], [17])]
    rules = {"input_ids": Pad(0, side="right"), "labels": Pad(0)}
    batch = pickle.loads(pickle.dumps(batcher(tiny_tokenizer("left"), rules=rules)))(samples)
    check(batch["input_ids"], [[15, 16], [17, 0]], "torch")
    check(batch["labels"], [[15, 16], [17, 0]], "torch")


@pytest.mark.parametrize("key", ["labels", "pixel_values"])
@pytest.mark.parametrize("rule", [Pad(-1), Stack(), Concat(), Keep(), Drop()])
def test_a_rule_may_name_what_a_batch_lacks(key, rule):
    assert list(batcher(tiny_tokenizer(), rules={key: rule})([[15]])) == [
        "input_ids",
        "attention_mask",
    ]


def test_a_misspelt_rule_is_still_an_error():
    with pytest.raises(StructureError, match="lables"):
        batcher(tiny_tokenizer(), rules={"lables": Pad(-1)})([{"input_ids": [15], "labels": [1]}])


# Indices into a text


@pytest.mark.parametrize("key", ["start_positions", "end_positions", "cls_index"])
@pytest.mark.parametrize("convert", [int, np.uint8, torch.tensor])
@pytest.mark.parametrize(
    ("rule", "columns"),
    [
        (Pad(), [1, 3]),
        (Pad(side="right"), [1, 1]),
        (Pad(size=300), [297, 299]),
        (Pad(side="center"), [1, 2]),
        (Pad(max_size=3, truncate="left"), [0, 2]),
    ],
)
def test_an_index_follows_its_token(key, convert, rule, columns):
    samples = [{"input_ids": ids, key: convert(1)} for ids in ([15, 16, 17, 18], [19, 20])]
    batch = batched(batcher(tiny_tokenizer("left"), rules={"input_ids": rule}), samples)
    assert batch[key].tolist() == columns
    assert batch["input_ids"][[0, 1], columns].tolist() == [16, 20]


@torch.no_grad()
def test_filler_rows_and_answers_that_were_cut_add_no_loss():
    model = hf.LlamaForQuestionAnswering(hf.LlamaConfig(**SIZES)).eval()
    answered = {"input_ids": [15, 16, 17], "start_positions": 1, "end_positions": 2}
    cut = {"input_ids": [18, 19, 20, 21, 22], "start_positions": 0, "end_positions": 1}
    rules = {"input_ids": Pad(size=3, truncate="left")}
    batch = batcher(tiny_tokenizer("left"), model=model, rules=rules, rows=4)([answered, cut])
    alone = model(**{key: torch.tensor([value]) for key, value in answered.items()})
    assert model(**batch).loss.item() == pytest.approx(alone.loss.item(), rel=1e-5)


# Multiple choice

QUESTIONS = [["15 16 17", "15 18"], ["19", "19 20 21 22"], ["23 24", "25 26"]]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("multiple", [None, 8])
@pytest.mark.parametrize("keys", [["input_ids"], ["input_ids", "attention_mask", "token_type_ids"]])
@pytest.mark.parametrize("arrays", [{}, {"padding": True, "return_tensors": "np"}])
def test_choices_equal_transformers_collator(side, multiple, keys, arrays):
    tokenizer = tiny_tokenizer(side)
    encoded = [tokenizer(choices, return_token_type_ids=True, **arrays) for choices in QUESTIONS]
    samples = [{key: one[key] for key in keys} | {"label": 1} for one in encoded]
    theirs = hf.DataCollatorForMultipleChoice(tokenizer, pad_to_multiple_of=multiple)
    ours = batcher(tokenizer, model=LLAMA, rules={"input_ids": Pad(multiple_of=multiple)})
    assert_same(batched(ours, samples), theirs(copy.deepcopy(samples)))


def test_what_a_question_has_for_each_choice():
    samples = [{"input_ids": [[15, 16], [17]], "labels": [0, 1], "mc_token_ids": [1, 0]}]
    batch = batcher(tiny_tokenizer("left"), model=LLAMA, rules={"input_ids": Pad(size=4)})(samples)
    check(batch["input_ids"], [[[PAD, PAD, 15, 16], [PAD, PAD, PAD, 17]]], "torch")
    check(batch["labels"], [[0, 1]], "torch")
    check(batch["mc_token_ids"], [[3, 3]], "torch")


@pytest.mark.parametrize("other", [[[15], [16], [17]], [15, 16]])
def test_questions_must_have_equally_many_choices(other):
    for samples in ([[[15], [16]], other], [other, [[15], [16]]]):
        with pytest.raises(ShapeError, match="differs"):
            batcher(tiny_tokenizer("left"))([{"input_ids": one, "cls_index": 0} for one in samples])


# Images and videos

IMAGE, VIDEO, VISION_START = 4, 5, 6
PICTURES = [
    RNG.integers(256, size=(*size, 3), dtype="uint8") for size in [(8, 8), (8, 16), (16, 8)]
]
SLOT = "<|vision_start|> <|image_pad|>"
CHATS = [(f"15 {SLOT} 16 {SLOT} 17", PICTURES[:2]), ("18 19 20", []), (f"{SLOT} 21", PICTURES[2:])]


class QwenProcessor(hf.Qwen2VLProcessor):
    """The library's processor, which may do without the part for videos: that needs torchvision."""

    def check_argument_for_proper_class(self, name, argument):
        return None


def qwen_processor(side):
    without_torchvision = hf.Qwen2VLImageProcessor if BEFORE_5 else hf.Qwen2VLImageProcessorPil
    images = without_torchvision(patch_size=2, min_pixels=16, max_pixels=256)
    return QwenProcessor(images, tiny_tokenizer(side), None)


def one_chat(processor, text, images, **options):
    """What a dataset holds: the processor's result, without the batch axis of the text."""
    made = processor(text=[text], images=images or None, **options)
    is_text = ("input_ids", "attention_mask", "mm_token_type_ids")
    return {key: value[0] if key in is_text else value for key, value in made.items()}


def all_chats(processor, chats):
    texts, images = [text for text, _ in chats], [one for _, own in chats for one in own]
    return dict(processor(text=texts, images=images or None, padding=True, return_tensors="pt"))


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2], [0, 0], [1]])
@pytest.mark.parametrize("tensors", ["pt", "np"])
def test_patches_and_grids_equal_the_processors_own_batch(side, order, tensors):
    processor, chats = qwen_processor(side), [CHATS[index] for index in order]
    samples = [one_chat(processor, *chat, return_tensors=tensors) for chat in chats]
    assert_same(batched(batcher(processor), samples), all_chats(processor, chats))


def test_chats_as_a_table_holds_them_and_from_the_tokenizer_alone():
    processor = qwen_processor("right")
    chats = [one_chat(processor, *chat, return_tensors="np") for chat in CHATS]
    first, text, last = ({key: value.tolist() for key, value in one.items()} for one in chats)
    squeezed = last | {"image_grid_thw": last["image_grid_thw"][0]}
    collate = batcher(processor.tokenizer)
    for gap in ({}, dict.fromkeys(first), {"pixel_values": [], "image_grid_thw": []}):
        bare = gap | {"input_ids": text["input_ids"]}
        (batch,) = loader([first, bare, squeezed], collate)
        assert_same(dict(batch), all_chats(processor, CHATS))
        assert collate([bare]).get("pixel_values") is None


@pytest.mark.skipif(BEFORE_5, reason="its config and token types are those of transformers 5")
@torch.no_grad()
def test_a_model_of_images_and_videos_has_the_loss_of_each_chat_alone():
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    config = hf.Qwen2VLConfig(
        text_config=SIZES | {"num_key_value_heads": 2, "rope_parameters": rope},
        vision_config={
            "depth": 1,
            "embed_dim": 16,
            "hidden_size": 32,
            "num_heads": 2,
            "patch_size": 2,
        },
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=VISION_START,
    )
    model, processor = hf.Qwen2VLForConditionalGeneration(config).eval(), qwen_processor("left")
    chats = [one_chat(processor, *chat, return_tensors="pt") for chat in CHATS]
    for chat in (chats[0], chats[2]):  # a video of two equal frames has the patches of one image
        tokens, types = chat["input_ids"], chat["mm_token_type_ids"]
        video = {"input_ids": tokens.where(tokens != IMAGE, VIDEO), "mm_token_type_ids": 2 * types}
        video["pixel_values_videos"] = chat["pixel_values"].flip(0)
        chats.append(video | {"video_grid_thw": chat["image_grid_thw"]})

    total = count = 0
    for chat in chats:
        alone = {k: v[None] if v.ndim == 1 else v for k, v in chat.items()}
        labels = alone["input_ids"].clone()
        labels[(labels == IMAGE) | (labels == VIDEO)] = -100
        predicted = int((labels[0, 1:] != -100).sum())
        total += model(**alone, labels=labels).loss.item() * predicted
        count += predicted
    loss = model(**batcher(processor, causal=True, model=model)(chats)).loss.item()
    assert loss == pytest.approx(total / count, rel=1e-5)


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("key", ["pixel_values", "pixel_values_videos", "input_features"])
@pytest.mark.parametrize("labels", [{}, {"labels": [15, 9, 9, 16]}])
def test_placeholders_are_no_labels(key, labels, flatten):
    sample = {"input_ids": [15, 9, 9, 16], key: np.ones((3, 2, 2), "float32")} | labels
    name = {"pixel_values": "image", "pixel_values_videos": "video"}.get(key, "audio")
    config = hf.LlamaConfig(**{f"{name}_token_id": 9})
    batch = batcher(tiny_tokenizer(), causal=True, flatten=flatten, model=config)([sample])
    check(batch["labels"][:, 1:], [[-100, -100, 16]], "torch")
    unknown = batcher(tiny_tokenizer(), causal=True, flatten=flatten, model=LLAMA)
    if labels:
        check(unknown([sample])["labels"][:, 1:], [[9, 9, 16]], "torch")
    else:
        with pytest.raises(BatchError, match=f"'{key}' of sample 0 has placeholder tokens"):
            unknown([sample])


def test_a_processor_names_its_placeholders_also_once_it_was_pickled():
    processor = qwen_processor("right")
    collate = pickle.loads(pickle.dumps(batcher(processor, causal=True)))
    labels = collate([one_chat(processor, *CHATS[2], return_tensors="np")])["labels"]
    check(labels, [[VISION_START] + [-100] * 8 + [21]], "torch")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("shape", [(3, -1), (3, 1, -1)])
def test_positions_in_time_height_and_width_have_the_batch_axis_second(side, shape):
    places = [np.arange(1, 3 * n + 1).reshape(3, n) for n in (3, 2, 1)]
    samples = [{"input_ids": [15] * p.shape[1], "position_ids": p.reshape(shape)} for p in places]
    batch = batcher(tiny_tokenizer(side), causal=True, rows=4)(samples)
    assert batch["position_ids"].shape == (3, 4, 3)
    for row, own in enumerate(places):
        check(batch["position_ids"][:, row, batch["attention_mask"][row] == 1], own, "torch")


def test_a_rule_joins_images_that_have_no_grid():
    without_torchvision = hf.CLIPImageProcessor if BEFORE_5 else hf.CLIPImageProcessorPil
    images = without_torchvision(size={"shortest_edge": 4}, crop_size=4)
    processor = hf.LlavaProcessor(images, tiny_tokenizer(), patch_size=2)
    chats = [(text.replace(SLOT, "<image>"), own) for text, own in CHATS]
    samples = [one_chat(processor, *chat, return_tensors="pt") for chat in chats]
    collate = batcher(processor, rules={"pixel_values": Concat()})
    assert_same(batched(collate, samples), all_chats(processor, chats))


# Speech

SOUNDS = [RNG.standard_normal(size).astype("float32") for size in (900, 1600, 1250)]


def recipes_batch(processor, samples, key):
    """What the collators in transformers' speech examples do."""
    inputs = [{key: sample[key]} for sample in samples]
    batch = processor.feature_extractor.pad(inputs, return_tensors="pt")
    labels = [{"input_ids": sample["labels"]} for sample in samples]
    labels = processor.tokenizer.pad(labels, return_tensors="pt")
    return dict(batch, labels=labels["input_ids"].masked_fill(labels["attention_mask"] == 0, -100))


def test_whisper_gets_its_features_and_one_start_token(tmp_path):
    vocabulary, merges = tmp_path / "vocab.json", tmp_path / "merges.txt"
    vocabulary.write_text(json.dumps({"a": 0, "b": 1}))
    merges.write_text("#version: 0.2\n")
    tokenizer = hf.WhisperTokenizer(str(vocabulary), str(merges), pad_token="<|endoftext|>")
    special = ["<|startoftranscript|>", "<|notimestamps|>"]
    tokenizer.add_special_tokens({"additional_special_tokens": special})
    tokenizer.set_prefix_tokens()
    processor = hf.WhisperProcessor(hf.WhisperFeatureExtractor(chunk_length=1), tokenizer)
    samples = []
    for sound, text in zip(SOUNDS, ["ab", "abba", "b"], strict=True):
        made = processor(audio=sound, text=text, sampling_rate=16000)
        samples.append({"input_features": made["input_features"][0], "labels": made["labels"]})
    expected = recipes_batch(processor, samples, "input_features")
    assert (expected["labels"][:, 0] == tokenizer.convert_tokens_to_ids(special[0])).all()
    expected["labels"] = expected["labels"][:, 1:]  # the model puts the start token there again
    assert_same(batched(batcher(processor), samples), expected)
    assert_same(batched(batcher(tokenizer), samples), expected)

    masked = [sample | {"attention_mask": np.ones(100, "int32")} for sample in samples]
    assert batcher(processor)(masked)["attention_mask"].shape == (3, 100)


@pytest.mark.parametrize("rules", [{}, {"input_features": Pad(axes=-1, size=300)}])
@pytest.mark.parametrize("form", ["plain", "masked", "with a batch axis"])
def test_whispers_features_are_padded_and_counted_along_time(rules, form):
    extractor = hf.WhisperFeatureExtractor(return_attention_mask=True)
    source = SimpleNamespace(tokenizer=tiny_tokenizer(), feature_extractor=extractor)
    samples = [{"input_features": np.ones((80, n), "float32")} for n in (100, 200)]
    if form == "masked":
        source = source.tokenizer
        samples = [one | {"attention_mask": [1] * len(one["input_features"][0])} for one in samples]
    elif form == "with a batch axis":
        samples = [{"input_features": one["input_features"][None]} for one in samples]
    batch, size = batcher(source, rules=rules)(samples), 300 if rules else 200
    assert batch["input_features"].shape == (2, 80, size)
    check(batch["attention_mask"], np.arange(size) < [[100], [200]], "torch", "int32")


@pytest.fixture
def letters(tmp_path):
    (tmp_path / "letters").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "a": 3, "b": 4}))
    return hf.Wav2Vec2CTCTokenizer(tmp_path / "letters")


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist])
@pytest.mark.parametrize(
    "options", [{}, {"return_attention_mask": True, "padding_value": 0.5, "padding_side": "left"}]
)
def test_wav2vec2_is_padded_and_masked_as_its_extractor_says(letters, options, convert):
    processor = hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(**options), letters)
    labels = [letters(text)["input_ids"] for text in ["ab", "a bba", "?b"]]
    pairs = zip(SOUNDS, labels, strict=True)
    samples = [{"input_values": convert(sound), "labels": own} for sound, own in pairs]
    collate = pickle.loads(pickle.dumps(batcher(processor)))
    assert_same(batched(collate, samples), recipes_batch(processor, samples, "input_values"))


def test_the_mask_of_a_sound_follows_its_rule(letters):
    samples = [
        {"input_features": np.ones((n, 2), "float32"), "attention_mask": [1] * n, "label": n}
        for n in (3, 1)
    ]
    batch = batcher(letters, rules={"input_features": Pad(multiple_of=4)})(samples)
    check(batch["attention_mask"], [[1, 1, 1, 0], [1, 0, 0, 0]], "torch", "int32")
    check(batch["input_features"][..., 0], [[1, 1, 1, 0], [1, 0, 0, 0]], "torch", "float32")
    check(batch["labels"], [3, 1], "torch")


@pytest.mark.parametrize("added", ["mask", "lengths", "positions"])
def test_added_keys_that_cannot_tell_the_choices_apart_are_refused(added):
    collate = batcher(tiny_tokenizer(), rules={"input_ids": Pad(**{added: True})})
    with pytest.raises(BatchError, match=f"{added}= would describe only the longest"):
        collate([{"input_ids": [[15, 16, 17], [15, 18]]}])


def test_a_tokenizer_that_wraps_another_librarys_is_no_processor():
    tokenizer = tiny_tokenizer()
    tokenizer.tokenizer = tokenizer.backend_tokenizer
    check(batcher(tokenizer)([[15, 16], [18]])["input_ids"], [[15, 16], [18, PAD]], "torch")


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_a_rule_for_all_fields_holds_for_grids_too(pattern):
    picture = {"input_ids": [15], "image_grid_thw": [1, 2, 4]}
    batch = batcher(tiny_tokenizer(), rules={pattern: Pad()})([picture, picture])
    check(batch["image_grid_thw"], [[1, 2, 4], [1, 2, 4]], "torch")
