"""Each family gets a form of batch that it reads correctly, or a refusal."""

import copy
import pickle
from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest
import torch
import transformers as hf

import anybatch as ab
from anybatch import BatchError, Pad
from anybatch_adapters.transformers import batcher, verify
from anybatch_adapters.transformers._facts import release
from anybatch_adapters.transformers._families import (
    LONG_RECORD,
    forms_in,
    known_facts,
    releases_in,
    table_entry,
)
from anybatch_adapters.transformers._proved import PROVED
from tests.integrations import families
from tests.integrations.language_models import (
    BEFORE_5,
    LLAMA,
    PAD,
    SIZES,
    loss_of_each_alone,
    new_model,
    tiny_model,
    tiny_tokenizer,
    translator,
)

FORMS = ("right", "left", "packed", "flattened")
TEXTS = [{"input_ids": list(range(start, stop))} for start, stop in [(8, 19), (19, 25), (25, 32)]]


@pytest.fixture(autouse=True)
def _quietly():
    with families.quietly_on_one_thread():
        yield


def batch_in(form, model, **options):
    tokenizer = tiny_tokenizer("left" if form == "left" else "right")
    collate = batcher(tokenizer, causal=True, flatten=form == "flattened", model=model, **options)
    return collate(list(ab.pack(TEXTS, 20)) if form == "packed" else TEXTS)


def accepted(model):
    forms = []
    for form in FORMS:
        try:
            batch_in(form, model)
            forms.append(form)
        except BatchError as error:
            assert "texts with tokenizer.padding_side" in str(error)
    return tuple(forms)


@torch.no_grad()
def assert_right(model, forms, known=None):
    expected = pytest.approx(loss_of_each_alone(model, TEXTS).item(), rel=1e-5)
    assert accepted(known or model) == forms
    for form in forms:
        assert model(**batch_in(form, known or model)).loss.item() == expected, form


def test_the_table_says_what_the_sweep_finds():
    """If this fails, run `python -m tests.integrations.families`, and read what it changed."""
    table = {name: entry for name in PROVED if (entry := table_entry(name, release()))}
    assert table, "this release of transformers has not been swept"
    found = {}
    for name, model, entry in families.sweep(table):
        found[name] = entry
        if model is not None:  # the preset must find that entry, for the model that it is about
            facts, forms = known_facts(model, causal=False), forms_in(entry[0])
            forms.pop("flash", None)
            assert (facts.forms, facts.doubt) == (forms, ""), name
    assert found == table


def test_no_class_that_is_trusted_in_later_releases_has_ever_lost_a_form():
    for name, entries in PROVED.items():
        record = {one: forms_in(forms) for own, forms, _ in entries for one in releases_in(own)}
        if len(record) >= LONG_RECORD:
            assert all(record[a].keys() <= record[b].keys() for a, b in pairwise(sorted(record))), (
                name
            )


def config_of(model_type, **settings):
    return hf.AutoConfig.for_model(model_type, **{"attn_implementation": "sdpa"} | settings)


@cache
def tiny(model_type):
    name = hf.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]
    return families.tiny_family(name)


@pytest.mark.parametrize("model_type", [*families.MAIN, "llama4_text"])
def test_the_main_families_take_every_form(model_type):
    is_lacking = BEFORE_5 and model_type in ("gpt_oss", "qwen2_moe", "llama4_text")
    model = tiny(model_type)
    assert_right(model, FORMS[:2] if is_lacking else FORMS)
    assert accepted(model.config) == accepted(model)


@pytest.mark.parametrize("model_type", ["qwen3_next", "bamba", "falcon_h1", "bloom"])
def test_a_family_that_mixes_the_texts_of_a_row_is_refused(model_type):
    model = tiny(model_type)
    assert_right(model, FORMS[:2])
    with pytest.raises(BatchError, match=f"{type(model).__name__} misreads packed rows"):
        batch_in("packed", model)


@torch.no_grad()
def test_pretrained_gpt2_padded_on_the_left():
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    assert_right(model, FORMS)


@pytest.mark.parametrize("form", FORMS[1:])
def test_without_the_model_only_the_right_side_is_taken(form):
    with pytest.raises(BatchError, match="Add model=model"):
        batch_in(form, None)


def test_padding_on_the_left_is_refused_wherever_it_comes_from():
    own = {"input_ids": [3, 15], "attention_mask": [0, 1], "label": 1}
    with pytest.raises(BatchError, match="Add model=model"):
        batcher(tiny_tokenizer("right"))([own])
    with pytest.raises(BatchError, match="Add model=model"):
        batch_in("right", None, rules={"input_ids": Pad(side="center")})


@pytest.mark.parametrize("options", [{"flatten": True}, {"example": next(ab.pack(TEXTS, 20))}])
def test_a_preset_without_the_model_is_built_and_opened(options):
    collate = pickle.loads(pickle.dumps(batcher(tiny_tokenizer(), causal=True, **options)))
    with pytest.raises(BatchError, match="Add model=model"):
        collate(list(ab.pack(TEXTS, 20)))


def test_a_pickle_has_the_facts_and_no_weights():
    model = tiny_model("gpt2")
    stored = pickle.dumps(batcher(tiny_tokenizer("left"), causal=True, model=model))
    assert len(stored) < 5000 and b"GPT2Config" not in stored
    assert "position_ids" in pickle.loads(stored)(TEXTS)


def test_facts_hold_only_for_their_release_of_transformers():
    facts = verify(tiny_model("llama"))
    with pytest.raises(BatchError, match=r"those of transformers 4\.0.*\nGive model=verify"):
        batch_in("packed", replace(facts, version="4.0"))


def test_only_the_main_families_are_trusted_in_a_later_release(monkeypatch):
    rare = config_of("stablelm")
    monkeypatch.setattr("transformers.__version__", "5.999.0.dev0")
    assert accepted(LLAMA) == FORMS
    with pytest.raises(BatchError, match=r"with transformers 5\.999.*\nGive model=verify"):
        batch_in("packed", rare)
    monkeypatch.setattr("transformers.__version__", "6.0.0")
    assert accepted(LLAMA) == ("right",)


def test_the_model_is_found_inside_its_wrappers():
    model = tiny_model("llama")
    for wrapped in (torch.compile(model), torch.compile(torch.nn.DataParallel(model))):
        assert accepted(wrapped) == FORMS


def test_the_model_is_found_inside_peft_unless_that_adds_tokens():
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    assert_right(peft.get_peft_model(new_model("llama"), lora).eval(), FORMS)
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    tuned = peft.get_peft_model(new_model("llama"), prompt)
    assert accepted(tuned) == ("right",)
    assert {"right"} <= set(accepted(verify(tuned))) <= {"right", "left"}


class Forgetful(hf.LlamaForCausalLM):
    def forward(self, position_ids=None, **inputs):
        return super().forward(**inputs)


class Renamed(hf.LlamaForCausalLM):
    pass


@pytest.mark.parametrize("cls", [Renamed, Forgetful])
def test_a_subclass_is_refused_until_it_is_verified(cls):
    model = cls(copy.deepcopy(LLAMA))
    with pytest.raises(BatchError, match=r"not be that of transformers.*\nGive model=verify"):
        batch_in("packed", model)
    model.model.norm.eval()
    facts = verify(model)
    assert model.training and not model.model.norm.training
    assert_right(model.eval(), FORMS, facts)
    assert ("attention_mask" in batch_in("packed", facts)) == (cls is Forgetful)


@pytest.mark.parametrize(
    ("model_type", "settings", "reason"),
    [
        ("falcon", {"alibi": True}, "alibi=True"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("llama", {"is_causal": False}, "is_causal=False"),
        ("bert", {"is_decoder": False}, "is_decoder=False"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "layer_types=linear_attention"),
        ("llava", {"text_config": {"model_type": "bloom"}}, "text_model=bloom"),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "its code may not be"),
        ("llama", {"attn_implementation": "flex_attention"}, "flex_attention"),
    ],
)
def test_a_config_that_differs_from_the_tested_one_is_refused(model_type, settings, reason):
    config = config_of(model_type, num_hidden_layers=2, **settings)
    with pytest.raises(BatchError, match=rf"{reason}.*\nGive model=verify"):
        batch_in("left", config)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"tie_word_embeddings": True, "attention_bias": True, "dtype": "bfloat16"}),
        ("qwen3_moe", {"norm_topk_prob": True, "use_sliding_window": False, "use_cache": False}),
        ("gemma2", {"hidden_activation": "gelu", "hidden_act": "gelu", "left_over": True}),
        ("gpt_neox", {"use_parallel_residual": False, "architectures": ["GPTNeoXForCausalLM"]}),
        ("phi3", {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}),
    ],
)
def test_the_settings_of_released_checkpoints_raise_no_doubt(model_type, settings):
    assert accepted(config_of(model_type, **settings)) == FORMS


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("opt", {"do_layer_norm_before": False, "ffn_dim": 32}),
        ("falcon", {"new_decoder_architecture": True, "bias": True}),
        ("falcon", {"multi_query": False, "parallel_attn": False}),
        ("phi", {"qk_layernorm": True}),
    ],
)
def test_the_switches_that_are_taken_for_harmless_are(model_type, settings):
    model = new_model(model_type, **settings)
    assert_right(model, accepted(config_of(model_type)))


def test_a_config_that_names_no_attention_gets_only_what_flash_attention_reads_too():
    assert accepted(hf.LlamaConfig()) == ("right", "left", "flattened")
    with pytest.raises(BatchError, match="without attn_implementation may get flash attention"):
        batch_in("packed", hf.LlamaConfig())


def rescaling_model(kind, limit):
    """A model whose rotary positions change when its input is longer than `limit`."""
    if kind == "dynamic":
        rope = {"rope_type": kind, "factor": 4.0}
        return new_model("llama", rope_scaling=rope, max_position_embeddings=limit)
    rope = {"type": kind, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    sizes = {"original_max_position_embeddings": limit, "max_position_embeddings": 64}
    return new_model("phi3", "eager", rope_scaling=rope, pad_token_id=0, **sizes)


@pytest.mark.parametrize(("kind", "limit"), [("longrope", 10), ("dynamic", 10), ("dynamic", 5)])
def test_a_long_text_may_not_rescale_the_positions_of_a_short_one(kind, limit):
    model = rescaling_model(kind, limit)
    for form in FORMS:
        with pytest.raises(BatchError, match=f"reaches beyond {limit} tokens, so a text of 6"):
            batch_in(form, model)


@pytest.mark.parametrize(("kind", "limit"), [("longrope", 11), ("longrope", 5), ("dynamic", 11)])
def test_texts_whose_positions_are_scaled_alike_share_a_batch(kind, limit):
    assert_right(rescaling_model(kind, limit), FORMS)


def test_padding_may_not_rescale_the_positions_either():
    model = rescaling_model("longrope", 11)
    with pytest.raises(BatchError, match="reaches beyond 11 tokens"):
        batch_in("right", model, rules={"input_ids": Pad(size=12)})
    own = {"input_ids": [15, 16] + [0] * 10, "attention_mask": [1, 1] + [0] * 10}
    with pytest.raises(BatchError, match="so a text of 2"):
        batcher(tiny_tokenizer(), model=model)([own])


def test_flash_attention_gets_one_row_and_no_mask():
    def flash(model_type):
        return config_of(model_type, attn_implementation="flash_attention_2")

    assert accepted(flash("llama")) == ("right", "left", "flattened")
    with pytest.raises(BatchError, match=r"flash attention tells.*\n.*flatten=True"):
        batch_in("packed", flash("llama"))
    assert accepted(flash("mpt")) == accepted(flash("gpt_neo")) == ("right", "left")


@pytest.mark.parametrize("form", FORMS[1:])
def test_llama_4_takes_no_row_so_long_that_it_would_scale_by_the_column(form):
    if form in accepted(config_of("llama4_text")):
        with pytest.raises(BatchError, match="only in rows of up to 7 tokens"):
            batch_in(form, config_of("llama4_text", floor_scale=8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_verify_sees_a_faint_leak_and_is_not_misled_by_rounding(dtype):
    settings = {"layer_types": ["conv", "full_attention"], "initializer_range": 0.02}
    assert "packed" not in verify(new_model("lfm2", **settings).to(dtype)).forms
    assert accepted(verify(new_model("mistral").to(dtype))) == FORMS


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2", "bert", "xlnet"])
@torch.no_grad()
def test_a_classifier_gets_the_side_that_it_reads(model_type, side):
    name = hf.models.auto.modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES[model_type]
    model = families.tiny_family(name)
    collate = batcher(tiny_tokenizer(side, pad_token="<unk>"), model=model)
    samples = [text | {"label": 1} for text in TEXTS]
    if (model_type, side) in [("bert", "left"), ("xlnet", "right")]:
        with pytest.raises(BatchError, match=f"misreads texts padded on the {side}"):
            collate(samples)
    else:
        alone = torch.cat([model(torch.tensor([text["input_ids"]])).logits for text in TEXTS])
        torch.testing.assert_close(model(**collate(samples)).logits, alone)


@pytest.mark.parametrize("pad_id", [None, 0])
def test_a_classifier_must_know_the_pad_id_by_which_it_finds_a_texts_end(pad_id):
    model = hf.LlamaForSequenceClassification(hf.LlamaConfig(**SIZES, pad_token_id=pad_id))
    own = [{"input_ids": [15, PAD], "attention_mask": [1, 0]}]
    for samples in (TEXTS, own):
        with pytest.raises(BatchError, match=f"pad_token_id = {PAD}"):
            batcher(tiny_tokenizer(), model=model)(samples)
    encoder = hf.BertConfig(pad_token_id=pad_id, problem_type="regression")
    assert batcher(tiny_tokenizer(), model=encoder)(own)["input_ids"].tolist() == [[15, PAD]]


@torch.no_grad()
def test_another_head_is_padded_as_its_family_is():
    model = hf.GPT2ForTokenClassification(hf.GPT2Config(**SIZES)).eval()
    for known in (model, verify(model)):
        batch = batcher(tiny_tokenizer("left"), model=known)(TEXTS)
        alone = model(torch.tensor([TEXTS[1]["input_ids"]])).logits[0]
        torch.testing.assert_close(model(**batch).logits[1, -6:], alone)


def test_what_is_no_model_for_the_job_is_refused():
    for call, text in [
        (lambda: batcher(tiny_tokenizer(), model="gpt2"), "or its config, not a str"),
        (lambda: verify(LLAMA), "not its config"),
        (lambda: batch_in("right", verify(translator("t5"))), "leave out causal"),
        (lambda: batch_in("right", translator("t5")), "leave out causal"),
        (lambda: batcher(tiny_tokenizer("left"), model=translator("t5"))(TEXTS), "has an encoder"),
    ]:
        with pytest.raises(BatchError, match=text):
            call()
