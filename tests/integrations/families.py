"""The sweep: every family of the installed transformers, built tiny and tried in each form.

To write what it finds into the preset's table, for this version of transformers:

    python -m tests.integrations.families

With `--main`, it takes only the most used families. To sweep another version, install that with
`pip install --target FOLDER` and put the folder on `PYTHONPATH`.
"""

import gc
import re
import sys
import warnings
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path

import torch
import transformers
from transformers import AttentionInterface
from transformers.models.auto import modeling_auto as auto

from anybatch_adapters.transformers import _proved, verify
from anybatch_adapters.transformers._facts import described, release
from anybatch_adapters.transformers._families import default_switches, releases_in, switches
from anybatch_adapters.transformers._verify import Trial

WINDOW, VOCABULARY, MOST_WEIGHTS = 4, 96, 8_000_000
MAIN = "llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe gemma2 gemma3_text gpt_oss phi3 olmo2"
MAIN = (*MAIN.split(), "gpt_neox", "gpt2")

# What a number in a config becomes, by the first pattern that its whole name matches.
NUMBERS = {
    r"(sliding_window|sliding_window_size|window_size|attention_chunk_size)": WINDOW,
    r"(attention_window_size|keep_window_size|index_topk|local_attention)": WINDOW,
    r".*(offset|_period)|index_kpool": None,  # as it is
    r"index(er)?_n(um)?_heads": 32,  # with few, the scores of tokens tie at 0
    r"indexer_kv_heads|num_(expert_)?groups?": 1,
    r".*vocab_size.*|n_words": VOCABULARY,
    r"(max_position_embeddings|n_positions|max_seq_len|n_ctx|context_length)": 128,
    r"max_(target|source)_positions": 128,
    r"num_kv_shared_layers|num_nextn_predict_layers|mtp_num_hidden_layers": 0,
    r"first_k_dense_replace|n_group|topk_group|.*n_groups|num_dense_layers": 1,
    r"(num_|n_)?(hidden_|decoder_|encoder_)?layers?|depth|num_blocks": 2,
    r".*(experts_per_tok|experts_per_token|top_k|topk|moe_k|top_k_experts)": 2,
    r".*shared_experts?": 1,
    r".*experts|expert_num|zero_expert_num": 4,
    r"(qk_rope_head_dim|qk_nope_head_dim|rotary_dim)": 8,
    r"mamba_n_heads|mamba_num_heads|n_mamba_heads": 4,
    r"mamba_d_head|mamba_headdim": 16,
    r".*heads?(_kv)?": 2,
    r".*head_dim|.*head_size|kv_channels|d_kv|dim_head": 16,
    r"mamba_d_ssm": 64,
    r"hidden_size_.*|(output|base|latent|mlp)_(channels|size)": 32,
    r".*(chunk_size|d_state|state_size|_rank)": 8,
    r".*(hidden|intermediate|embedding)_size|.*(_dims?|_embd|_width|_inner|ff)|d_model|dim": 32,
}
# The numbers that are set even where a default config has `None`.
NEEDED = r"sliding_window|num_key_value_heads|head_dim|num_experts_per_tok|n_\w+_experts"
# The settings that show a family's rarer layers, and those that its tiny config needs to be valid.
OWN = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "bamba": {"attn_layer_indices": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "zamba2": {"attention_head_dim": 32, "attention_hidden_size": 64, "hybrid_layer_ids": [1]},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "zaya": {"num_experts_per_tok": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "longcat_flash": {"head_dim": 8},
    "jetmoe": {"num_attention_heads": 4},
    "glm5_next_text": {"index_kpool": 2},
    "hrm_text": {"num_hidden_layers": 16, "num_layers_per_stack": 2},
    "chameleon": {"vocabulary_map": {"<image>": VOCABULARY - 1}},
    "qwen2_5_omni_thinker": {"vision_start_token_id": VOCABULARY - 1},
    "qwen3_omni_moe_thinker": {"vision_start_token_id": VOCABULARY - 1},
    "mamba2": {"num_heads": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "codegen": {"n_head": 4},
    "xlnet": {"d_head": 16},
    "xmod": {"default_language": "en_XX"},
    "llama4_text": {"no_rope_layers": [1, 0], "moe_layers": [1]},
    "smollm3": {"no_rope_layers": [1, 0]},
}


def classes(only=None):
    """Return the names of the classes to sweep, for all model types or only for some."""
    causal = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    classifiers = auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
    pairs = [*causal.items(), *auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.items()]
    # Any of these classifiers may get a tokenizer that pads on the left.
    pairs += [(kind, name) for kind, name in classifiers.items() if kind in causal]
    return sorted(
        {name for kind, name in pairs if isinstance(name, str) and kind in (only or [kind])}
    )


def shrunk(settings, is_text=True):
    """Return the settings of a config with tiny sizes, every window on, and each layer once."""
    small = {}
    for key, value in settings.items():
        size = _size_of(str(key))
        if key == "per_layer_config":  # a config derives it from the kinds of layers
            continue
        if isinstance(value, dict) and key not in ("id2label", "label2id"):
            value = shrunk(value, is_text and not re.search("vision|audio|vq", str(key)))
        elif re.search("token_(id|index)$|^(pad|bos|eos)_index$", str(key)) and value is not None:
            special = {"pad": 0, "bos": 1, "eos": 2}
            value = special.get(key[:3], VOCABULARY - 1 - sum(map(ord, key)) % 23)
        elif key == "window_size" and not is_text:
            pass  # it counts pixels
        elif _is_resized(key, value, size):
            value = size
        elif key in ("use_sliding_window", "use_mamba_kernels"):
            value = key == "use_sliding_window"
        elif key == "original_max_position_embeddings" and "llama_4_scaling_beta" in settings:
            value = WINDOW
        small[key] = value

    count = settings.get("num_hidden_layers", settings.get("num_layers"))
    per_layer = [k for k, v in settings.items() if isinstance(v, list | tuple) and len(v) == count]
    kinds = list(
        dict.fromkeys(settings.get("layer_types") or settings.get("layers_block_type") or ())
    )
    if kinds == ["full_attention"] and "sliding_window" in settings:
        kinds.insert(0, "sliding_attention")
    if kinds and "num_hidden_layers" in small:
        small["num_hidden_layers"] = max(len(kinds), 2)
    for key in per_layer:
        own = (
            kinds
            if key in ("layer_types", "layers_block_type")
            else [*dict.fromkeys(map(_hashable, small[key]))]
        )
        own = [shrunk({key: one})[key] for one in own]
        small[key] = (own * 8)[: small.get("num_hidden_layers", 2)]
    if "qk_rope_head_dim" in small:  # latent attention derives the other sizes
        for key in ("head_dim", "qk_head_dim"):
            small.pop(key, None)
    return small | OWN.get(settings.get("model_type"), {})


@cache
def _size_of(key):
    return next((size for name, size in NUMBERS.items() if re.fullmatch(name, key)), None)


def _is_resized(key, value, size):
    if value is None:
        return re.fullmatch(NEEDED, str(key)) is not None
    return size is not None and type(value) is int and (value > 0 or size == WINDOW)


def _hashable(value):
    return tuple(value) if isinstance(value, list) else value


def tiny_config(name):
    default = getattr(transformers, name).config_class()
    settings = shrunk(default.to_dict())
    text = settings.get("text_config") or settings
    is_classifier = name.endswith("Classification")
    if is_classifier:
        text["pad_token_id"] = settings["pad_token_id"] = 0
    elif name in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() and (
        default.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or default.is_encoder_decoder
    ):
        settings |= {"is_decoder": True, "is_encoder_decoder": False}
    _fit_rotary_sections(text)
    return type(default).from_dict(settings)


def _fit_rotary_sections(text):
    """Share a tiny head's rotary pairs among time, height and width, where a family does that."""
    key = "rope_parameters" if "rope_parameters" in text else "rope_scaling"
    rope = text.get(key) or {"rope_type": "default"}
    if "mrope_section" in rope or re.search(
        "qwen.*(vl|3_5|omni)|glm.*(v|ocr|image)|paddle", text.get("model_type", "")
    ):
        share = rope.get("partial_rotary_factor", text.get("partial_rotary_factor")) or 1
        pairs = int(8 * share)
        text[key] = rope | {"mrope_section": [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]}


def tiny_family(name):
    """Return a tiny model with weights so large that whatever a token sees shows in its logits."""
    config = tiny_config(name)
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    with _few_weights():
        model = cls._from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for weight in model.parameters():  # a gate that starts at 0 would hide its layer
            if weight.is_floating_point():
                weight += 0.1 * torch.randn_like(weight)
    return model


@contextmanager
def _few_weights():
    """Fail as soon as a model grows large, before its weights are written."""
    total = 0

    def count(module, name, weight):
        nonlocal total
        total += weight.numel() if weight is not None else 0
        if total > MOST_WEIGHTS:
            raise MemoryError(f"{type(module).__name__} is not tiny")

    hook = torch.nn.modules.module.register_module_parameter_registration_hook(count)
    try:
        yield
    finally:
        hook.remove()


def attention_by_lengths(module, query, key, value, attention_mask, scaling=None, **given):
    """Attention that knows only what flash attention is told, and so runs its path on a CPU."""
    assert attention_mask is None, "the model makes a mask of its own"
    size, starts = query.shape[2], given.get("cu_seq_lens_q")
    place = torch.arange(size)
    if starts is not None:
        text = torch.bucketize(place, starts, right=True)
    elif given.get("position_ids") is not None:
        text = (given["position_ids"].reshape(-1, size)[0] == 0).cumsum(0)
    else:
        text = torch.zeros(size)
    behind = place[:, None] - place
    visible = (
        (text[:, None] == text) & (behind >= 0) & (behind < (given.get("sliding_window") or size))
    )
    attention_by_lengths.was_called = True
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, visible, scale=scaling, enable_gqa=True
    )
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register("by_lengths", attention_by_lengths)


def forms_of(name):
    """Return a tiny model, and the forms that it reads under both eager and SDPA attention."""
    model = tiny_family(name)
    if described(model).task == "seq2seq":
        raise NotImplementedError("an encoder-decoder is only ever padded on the right")
    first = described(model).attention
    forms = dict(verify(model).forms)
    if first == "sdpa":
        if not _switched(model, "eager"):
            model = _rebuilt(model, "eager")
        forms = dict(forms.items() & verify(model).forms.items())
    if forms.get("flattened") in ("", "seq_idx") and _switched(model, "by_lengths"):
        attention_by_lengths.was_called = False
        try:
            with torch.no_grad():
                passes = Trial(model, described(model)).passes("flattened", forms["flattened"])
        except Exception:  # it needs a mask
            passes = False
        if passes and attention_by_lengths.was_called:
            forms["flash"] = ""
        _switched(model, "eager")
    return model, forms


def _switched(model, attention):
    model.set_attn_implementation(attention)
    return described(model).attention == attention


def _rebuilt(model, attention):
    """Return a copy of a model that chooses its attention's classes when it is built."""
    again = type(model)._from_config(model.config, attn_implementation=attention).eval()
    again.load_state_dict(model.state_dict())
    return again


def entry_of(model, forms):
    """Return what the table says of a class: its forms, and the switches that were not default."""
    order = ("right", "left", "prompts", "packed", "flattened", "flash")
    words = [f"{form}+{forms[form]}".rstrip("+") for form in order if form in forms]
    default, own = default_switches(model.config), switches(model.config)
    changed = [key for key in sorted(own) if own[key] and own[key] != default.get(key)]
    return " ".join(words), " ".join(f"{key}={','.join(sorted(own[key]))}" for key in changed)


@contextmanager
def quietly_on_one_thread():
    threads, verbosity = torch.get_num_threads(), transformers.logging.get_verbosity()
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)  # each pass would walk all the modules that were imported
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        gc.set_threshold(*thresholds)
        torch.set_num_threads(threads)
        transformers.logging.set_verbosity(verbosity)


def sweep(names):
    """Yield each class's name, with its tiny model and its entry, or with why it has none."""
    with quietly_on_one_thread():
        for name in names:
            try:
                model, forms = forms_of(name)
                yield name, model, entry_of(model, forms)
            except Exception as error:  # it can't be built tiny, or doesn't run on a text alone
                yield name, None, error


HEADER = '''"""What each class of transformers read correctly, in each release that was swept.

An entry has the releases, the forms (with "+" and the extra key that one needs), and the switches
of the tested config that were not at their default. "flash" says that flattened texts also stayed
apart without a mask. `python -m tests.integrations.families` writes this file.
"""

# ruff: noqa: E501
# fmt: off
PROVED: dict[str, list[tuple[str, str, str]]] = {
'''


def write_table(entries):
    """Replace what the table says of the installed release, and keep the rest."""
    lines, installed = [], releases_in(release())
    for name in sorted({*_proved.PROVED, *entries}):
        releases = {}
        for versions, *entry in _proved.PROVED.get(name, ()):
            releases[tuple(entry)] = releases_in(versions) - installed
        if name in entries:
            releases.setdefault(entries[name], set()).update(installed)
        kept = sorted((sorted(own), entry) for entry, own in releases.items() if own)
        rows = [(_spelled(versions), *entry) for versions, entry in kept]
        if rows:
            lines.append(f"    {name!r}: {rows!r},\n".replace("'", '"'))
    Path(_proved.__file__).write_text(HEADER + "".join(lines) + "}\n")


def _spelled(versions):
    """Return sorted versions with each run as a range, such as "4.57 5.0-27"."""
    runs = groupby(enumerate(versions), lambda one: (one[1][0], one[1][1] - one[0]))
    ends = [(major, [minor for _, (_, minor) in run]) for (major, _), run in runs]
    return " ".join(f"{major}.{own[0]}" + f"-{own[-1]}" * (len(own) > 1) for major, own in ends)


if __name__ == "__main__":
    entries = {}
    for name, model, entry in sweep(classes((*MAIN, "gemma3") if "--main" in sys.argv else None)):
        if model is None:
            print(name, "was not run:", " ".join(str(entry).split())[-120:])
        else:
            print(name, *entry)
            entries[name] = entry
    write_table(entries)
