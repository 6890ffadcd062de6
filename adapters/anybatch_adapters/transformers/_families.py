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
    r"|^(tokenizer_class|finetuning_task|do_sample|early_stopping)$"
    r"|(^|_)(act|activation|activation_function|dtype|qk_norm)$"
    r"|(attention|attn|mlp|qkv|use|conv|proj|head)_bias$"
)
_SWEPT_ATTENTION = re.compile("eager$|sdpa$|.*flash")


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
    if not _is_built_in(model) or (model is config and getattr(config, "auto_map", None)):
        return _doubted(facts, "its code may not be that of transformers")
    return _looked_up(facts, model, config, causal)


def _looked_up(facts: Facts, model: Any, config: Any, causal: bool) -> Facts:
    """Add to a model's facts what the table says of it, as far as that holds for its config."""
    is_config = model is config
    is_swept_head = facts.task in ("causal", "sequence") or (is_config and causal)
    names = [_class_of(model).__name__]
    if is_config or not is_swept_head:
        names = _swept_classes(config, facts.task, with_classifiers=is_config and not causal)
    proofs = [proof for name in names if (proof := _proof(name, facts.version))]
    if not proofs:
        return _doubted(facts, f"the tests have not run it with transformers {facts.version}")

    forms, doubt = dict(set.intersection(*(set(own.items()) for own, _ in proofs))), ""
    tells_flash = forms.pop("flash", None) is not None
    if not is_swept_head:  # only padding is the same for all heads of a family
        forms = {"right": ""} | {form: forms[form] for form in ("left", "prompts") if form in forms}
        doubt = "a config doesn't show the head, so give the model itself"
        if not is_config:
            forms |= {"prompts": forms["left"]} if "left" in forms else {}  # it doesn't generate
            doubt = "the tests have run only other heads of its family"
    elif "flash" in facts.attention and "flattened" in forms and not tells_flash:
        del forms["flattened"]
        doubt = "it may not tell flash attention where texts start"
    facts = replace(facts, forms=forms, doubt=doubt)

    untested = [switch for _, tested in proofs if (switch := _untested_switch(config, tested))]
    if not _SWEPT_ATTENTION.match(facts.attention):
        untested.append(facts.attention)
    return _doubted(facts, f"the tests have not run it with {untested[0]}") if untested else facts


def switches(config: Any) -> dict[str, set[str]]:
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


def default_switches(config: Any) -> dict[str, set[str]]:
    """Return the switches of a default config of this class, where `None` counts as false."""
    default = type(config)()
    unset = {*default.to_dict(), *default.get_text_config().to_dict()}
    return {key: {"False"} for key in unset} | switches(default)


def _untested_switch(config: Any, tested: dict[str, set[str]]) -> str:
    allowed = default_switches(config) | tested
    # A key that the class doesn't have is left over from another program, and is never read.
    for key, values in switches(config).items():
        if untested := values - allowed.get(key, values):
            return f"{min(untested)} as {key}"
    return ""


def releases_in(versions: str) -> set[str]:
    """Return the releases that the table writes as "4.57 5.0-27"."""
    return {
        f"{major}.{minor}"
        for major, first, last in re.findall(r"(\d+)\.(\d+)-?(\d*)", versions)
        for minor in range(int(first), int(last or first) + 1)
    }


def _proof(name: str, version: str) -> tuple[dict[str, str], dict[str, set[str]]] | None:
    """Return the forms that a class read correctly, and the switches that were not at default."""
    for versions, forms, tested in PROVED.get(name, ()):
        if version in releases_in(versions):
            pairs = (word.partition("=")[::2] for word in tested.split())
            keys = (word.partition("+")[::2] for word in forms.split())
            return dict(keys), {key: set(values.split(",")) for key, values in pairs}
    return None


def _swept_classes(config: Any, task: str, with_classifiers: bool) -> list[str]:
    """Return the tested classes that a config, or a model with another head, must agree with."""
    from transformers.models.auto import modeling_auto as auto

    generators = [
        auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    ]
    classifiers = [auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES]
    tables = generators
    if with_classifiers:
        tables = classifiers if task == "sequence" else generators + classifiers
    return [table[config.model_type] for table in tables if config.model_type in table]


def _class_of(model: Any) -> type:
    """Return a model's class, less the subclass that FSDP gives it."""
    return next(cls for cls in type(model).__mro__ if not cls.__module__.startswith("torch.dist"))


def _is_built_in(model: Any) -> bool:
    """Tell whether a model and its configs are transformers' own: no subclass or remote code."""
    config = getattr(model, "config", model)
    parts = (model, config, config.get_text_config())
    return all(_class_of(part).__module__.startswith("transformers.models.") for part in parts)


def _doubted(facts: Facts, doubt: str) -> Facts:
    return replace(facts, forms={"right": ""} if "right" in facts.forms else {}, doubt=doubt)
