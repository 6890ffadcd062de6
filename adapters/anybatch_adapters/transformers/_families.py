"""Looking a model up in the table of what the tests have proved."""

import re
from dataclasses import replace
from typing import Any

from anybatch_adapters.transformers._facts import Facts, described, release, unwrapped
from anybatch_adapters.transformers._proved import PROVED

# The settings that have no bearing on which tokens see each other, or on their positions. A proof
# holds for a config only if all its other switches are as in the config that was tested.
_HARMLESS = re.compile(
    r"^(_|rope_|tie_|output_|summary_|use_cache|cache_impl|gradient_check|return_dict|architectures"
    r"|problem_type|scale_|reorder_and_upcast|use_parallel_residual|use_sliding_window"
    r"|use_mamba_kernels|norm_topk_prob|mlp_layer_types|vision_|transformers_version|model_type)"
    r"|^(tokenizer_class|finetuning_task|do_sample|early_stopping|do_layer_norm_before)$"
    r"|^(bias|multi_query|parallel_attn|new_decoder_architecture|qk_layernorm)$"
    r"|(^|_)(act|activation|activation_function|dtype|qk_norm)$"
    r"|(attention|attn|mlp|qkv|use|conv|proj|head)_bias$"
)
_SWEPT_ATTENTION = re.compile("$|eager$|sdpa$|.*flash")
# A class that was swept in this many releases, and lost no form in any, is trusted in later ones.
LONG_RECORD = 20

Forms = dict[str, str]  # as in `Facts.forms`
Switches = dict[str, set[str]]


def known_facts(model: Any, causal: bool) -> Facts:
    """Return the facts for the option `model`, without running anything."""
    if model is None:
        return Facts()
    if isinstance(model, Facts):
        if model.version == release():
            return model
        return _doubted(model, f"its facts are those of transformers {model.version}")
    model = unwrapped(model)
    facts, config = described(model), getattr(model, "config", model)
    if facts.task == "seq2seq":
        return facts
    if not _is_built_in(model):
        return _doubted(facts, "its code may not be that of transformers")

    is_config, own_name = model is config, _class_of(model).__name__
    has_swept_head = facts.task in ("causal", "sequence") or own_name in PROVED
    names = [own_name]
    if is_config or not has_swept_head:
        names = _swept_classes(config, facts.task, with_classifiers=is_config and not causal)
    entries = [entry for name in names if (entry := table_entry(name, facts.version))]
    if not entries:
        return _doubted(facts, f"the tests have not run it with transformers {facts.version}")
    shared = dict(set.intersection(*(set(forms_in(forms).items()) for forms, _ in entries)))
    if has_swept_head or (is_config and causal):
        facts = _under_its_attention(facts, shared)
    else:
        facts = _with_another_head(facts, shared, is_config)

    untested = [switch for _, tested in entries if (switch := _untested_switch(config, tested))]
    if not _SWEPT_ATTENTION.match(facts.attention):
        untested.append(facts.attention)
    return _doubted(facts, f"the tests have not run it with {untested[0]}") if untested else facts


def _under_its_attention(facts: Facts, swept: Forms) -> Facts:
    """Add the swept forms, less those that flash attention may misread, if that may be in use."""
    forms = {form: key for form, key in swept.items() if form != "flash"}
    risky, doubt = {"flattened"} if "flash" not in swept else set(), ""
    if not facts.attention:  # the model may yet be loaded with any
        risky.add("packed")
        doubt = "a config without attn_implementation may get flash attention, so give the model"
    elif "flash" in facts.attention:
        doubt = "it may not tell flash attention where texts start"
    if not (doubt and risky & forms.keys()):
        return replace(facts, forms=forms)
    return replace(facts, forms={f: key for f, key in forms.items() if f not in risky}, doubt=doubt)


def _with_another_head(facts: Facts, swept: Forms, is_config: bool) -> Facts:
    """Add the padded forms, which alone are the same for all heads of a family."""
    forms = {"right": ""} | {form: swept[form] for form in ("left", "prompts") if form in swept}
    if is_config:
        return replace(facts, forms=forms, doubt="a config hides the head, so give the model")
    if "left" in forms:  # such a head doesn't generate, so it needs the same without labels
        forms["prompts"] = forms["left"]
    return replace(facts, forms=forms, doubt="the tests have run only other heads of its family")


def switches(config: Any) -> Switches:
    """Return the settings that choose between ways to compute, with the values that each has.

    Those are flags, names, and lists of names such as the kinds of layers. Numbers are sizes.
    """
    text = config.get_text_config()
    found = {"is_causal": {str(getattr(text, "is_causal", True))}}
    if text is not config:
        found["text_model"] = {text.model_type}
    for part in (config, text):
        settings = part.to_dict()
        settings |= settings.get("attn_config") or {}
        for key, value in settings.items():
            values = value if isinstance(value, list | tuple) else [value]
            if all(isinstance(one, bool | str) for one in values) and not _HARMLESS.search(key):
                found[key] = set(map(str, values))
    return found


def default_switches(config: Any) -> Switches:
    """Return the switches of a default config of this class, where `None` counts as false."""
    default = type(config)()
    unset = {*default.to_dict(), *default.get_text_config().to_dict()}
    return {key: {"False"} for key in unset} | switches(default)


def _untested_switch(config: Any, tested: str) -> str:
    """Return a setting whose value is neither the default nor the tested one, or ""."""
    pairs = (word.split("=", 1) for word in tested.split())
    allowed = default_switches(config) | {key: set(values.split(",")) for key, values in pairs}
    # A key that the class doesn't have is left over from another program, and is never read.
    for key, values in switches(config).items():
        if untested := values - allowed.get(key, values):
            return f"{key}={min(untested)}"
    return ""


def releases_in(versions: str) -> set[tuple[int, int]]:
    """Return the major and minor numbers of the releases that the table writes as "4.57 5.0-27"."""
    return {
        (int(major), minor)
        for major, first, last in re.findall(r"(\d+)\.(\d+)-?(\d*)", versions)
        for minor in range(int(first), int(last or first) + 1)
    }


def forms_in(words: str) -> Forms:
    """Return the forms that the table writes as "right left+position_ids"."""
    return dict(word.partition("+")[::2] for word in words.split())


def table_entry(name: str, version: str) -> tuple[str, str] | None:
    """Return the forms and switches that the table has for a class in a release, if any."""
    entries = {
        one: (forms, tested)
        for versions, forms, tested in PROVED.get(name, ())
        for one in releases_in(versions)
    }
    (wanted,) = releases_in(version)
    if len(entries) >= LONG_RECORD and wanted[0] == max(entries)[0]:
        wanted = min(wanted, max(entries))
    return entries.get(wanted)


def _swept_classes(config: Any, task: str, with_classifiers: bool) -> list[str]:
    """Return the tested classes that a config, or a model with another head, must agree with."""
    from transformers.models.auto import modeling_auto as auto

    tables = [
        auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    ]
    if with_classifiers:
        classifiers = auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
        tables = [classifiers] if task == "sequence" else [*tables, classifiers]
    return [table[config.model_type] for table in tables if config.model_type in table]


def _class_of(model: Any) -> type:
    """Return a model's class, less the subclass that FSDP gives it."""
    return next(cls for cls in type(model).__mro__ if not cls.__module__.startswith("torch.dist"))


def _is_built_in(model: Any) -> bool:
    """Tell whether a model and its configs are transformers' own: no subclass or remote code."""
    config = getattr(model, "config", model)
    remote = getattr(config, "auto_map", None)
    if model is config and remote and "AutoConfig" not in remote:
        return False  # remote code would use this class of config too
    parts = (model, config, config.get_text_config())
    return all(_class_of(part).__module__.startswith("transformers.models.") for part in parts)


def _doubted(facts: Facts, doubt: str) -> Facts:
    return replace(facts, forms={"right": ""} if "right" in facts.forms else {}, doubt=doubt)
