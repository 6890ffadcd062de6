"""What the preset knows of a model, and how it refuses a batch that the model would misread."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from anybatch import BatchError
from anybatch_adapters.transformers._media import placeholder_ids

# For each form of batch: what errors call it, and how a user asks for it.
_FORMS = {
    "right": ("texts padded on the right", 'plain texts with tokenizer.padding_side = "right"'),
    "left": ("texts padded on the left", 'plain texts with tokenizer.padding_side = "left"'),
    "prompts": ("texts padded on the left", None),  # without labels, as `generate` takes them
    "packed": ("packed rows", "rows of pack with causal=True"),
    "flattened": ("flattened texts", "flatten=True, which takes packed rows too"),
}
_WRAPS_LAST_LABEL = ("mbart", "plbart", "fsmt")  # their decoders start with the target's end


@dataclass(frozen=True)
class Facts:
    """Plain facts about a model.

    Attributes:
        name: The class of the model or of its config. It is empty if no model was given.
        forms: The forms of batch that the model reads correctly. Each maps to the extra key that
            the model needs in that form, such as "position_ids", or to "" if it needs none.
        doubt: Why the other forms are unproved. It is empty if they were tried and failed.
        longest_row: The most tokens in a row for which the forms other than "right" hold.
        version: The release of transformers for which `forms` holds, such as "5.27".
        task: "causal", "seq2seq", "sequence" for a classifier of whole texts, or "" for any other.
        attention: The implementation in use, or "" for a config that names none.
        router_loss: Whether the loss has a term for the routers of experts.
        dtype: The name of the weights' dtype.
        placeholders: The ids of the tokens that stand for each kind of media.
        decoder_start: A decoder's first token: its id, or "last" for the last of the labels.
        rope_limit: The length beyond which one text changes the rotary positions of its batch.
        rope_is_dynamic: Whether they go on changing with each further token.
        finds_end_by_pad: Whether the model classifies a text by its last token that isn't `pad_id`.
        pad_id: That of the config.
    """

    __module__ = "anybatch_adapters.transformers"  # pickles name it

    name: str = ""
    forms: Mapping[str, str] = field(default_factory=lambda: {"right": ""})
    doubt: str = ""
    longest_row: int | None = None
    version: str = ""
    task: str = ""
    attention: str = "sdpa"
    router_loss: bool = False
    dtype: str = "float32"
    placeholders: Mapping[str, int] = field(default_factory=dict)
    decoder_start: int | str | None = None
    rope_limit: int | None = None
    rope_is_dynamic: bool = False
    finds_end_by_pad: bool = False
    pad_id: int | None = None

    def key_for(self, form: str, size: int = 0) -> str:
        """Return the extra key that the model needs in a form of batch, or refuse that form."""
        if not self._reads(form):
            raise BatchError(self._refusal(form))
        if form != "right" and size > (self.longest_row or size):
            raise BatchError(
                f"{self.name} is proved to read {_FORMS[form][0]} only in rows of up to "
                f"{self.longest_row} tokens, not {size}.\nUse shorter rows, or pad on the right."
            )
        return self.forms[form]

    def check_lengths(self, lengths: Collection[int], width: int = 0) -> None:
        """Refuse texts whose rotary positions a longer text, or a row's width, would rescale."""
        longest, limit = max([width, *lengths]), self.rope_limit
        if limit is None or longest <= limit:
            return
        shortest = min(filter(None, lengths), default=longest)
        if shortest < longest and (self.rope_is_dynamic or shortest <= limit):
            apart = "one at a time" if self.rope_is_dynamic else "apart from the others"
            raise BatchError(
                f"{self.name} rescales all positions of a batch that reaches beyond {limit} "
                f"tokens, so a text of {shortest} would not get the result that it has alone.\n"
                f"Cut and pad the texts to at most {limit} tokens, or batch longer ones {apart}."
            )

    def check_right_padding(self, pad_id: int) -> None:
        """Refuse padding on the right that the model would take for a part of the text."""
        self.key_for("right")
        if self.finds_end_by_pad and pad_id != self.pad_id:
            raise BatchError(
                f"{self.name} finds a text's end by the pad id {self.pad_id} of its config, but "
                f"the texts are padded with {pad_id}.\n"
                f"Before you call batcher, set model.config.get_text_config().pad_token_id = "
                f"{pad_id}."
            )

    def _reads(self, form: str) -> bool:
        return form in self.forms and not self._obstacle(form)

    def _obstacle(self, form: str) -> str:
        """Return what in the model's settings rules out a form that its family may read."""
        if form == "packed" or self.forms.get(form) == "attention_mask":
            if "flash" in self.attention:
                return "flash attention tells texts apart only in one row with no mask"
            if self.router_loss:
                return "with output_router_logits, the routers' loss would count the padding"
        return ""

    def _refusal(self, form: str) -> str:
        what = _FORMS[form][0]
        others = [other for other, (name, _) in _FORMS.items() if name != what]
        hints = [hint for other in others if self._reads(other) and (hint := _FORMS[other][1])]
        instead = "; or ".join(hints) or "batches of one text"
        if not self.name:
            return (
                f"many models misread {what}, so the preset must know yours.\n"
                f"Add model=model to the call of batcher. Or use {instead}."
            )
        if self.task == "seq2seq":
            return f"{self.name} has an encoder, and so takes no {what}.\nUse {instead}."
        if self.doubt:
            return (
                f"{self.name} is not proved to read {what}: {self.doubt}.\n"
                f"Give model=verify(model), which tries it. Or use {instead}."
            )
        reason = self._obstacle(form) or "a text would not get the result that it has alone"
        return f"{self.name} misreads {what}: {reason}.\nUse {instead}."


def release() -> str:
    """Return the installed version of transformers, without its patch number."""
    import transformers

    return ".".join(transformers.__version__.split(".")[:2])


def unwrapped(model: Any) -> Any:
    """Return the model inside `torch.compile`, DDP and PEFT. Anything else stays as it is."""
    # Prompt tuning adds tokens to each row, so the facts of the inner model don't hold for it.
    adds_tokens = getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
    children = getattr(model, "_modules", {})
    if "_orig_mod" in children or list(children) == ["module"]:
        return unwrapped(children.get("_orig_mod", children.get("module")))
    if hasattr(model, "get_base_model") and not adds_tokens:
        return unwrapped(model.get_base_model())
    return model


def described(model: Any) -> Facts:
    """Return the facts of an unwrapped model or of a config, all but `forms` and `doubt`."""
    config = getattr(model, "config", model)
    if not hasattr(config, "get_text_config"):
        kind = type(model).__name__
        raise BatchError(f"model must be a model of transformers or its config, not a {kind}")
    text, task = config.get_text_config(), _task(model, config)
    dtype = getattr(model, "dtype", None) or "float32"
    # Llama 4 scales attention by a token's column, from this one on, whatever its position is.
    first_scaled = getattr(text, "attn_temperature_tuning", False) and text.floor_scale
    rope_limit, rope_is_dynamic = _rope_limit(text)
    return Facts(
        name=type(model).__name__,
        longest_row=first_scaled - 1 if first_scaled else None,
        version=release(),
        task=task,
        attention=text._attn_implementation or config._attn_implementation or "",
        router_loss=any(getattr(one, "output_router_logits", False) for one in (config, text)),
        dtype=str(dtype).removeprefix("torch."),
        placeholders=placeholder_ids(config),
        decoder_start=_decoder_start(model, config) if task == "seq2seq" else None,
        rope_limit=rope_limit,
        rope_is_dynamic=rope_is_dynamic,
        finds_end_by_pad=task == "sequence" and not _has_encoder(config),
        pad_id=getattr(text, "pad_token_id", None),
    )


def rope_settings(text: Any) -> dict[str, Any]:
    """Return a text config's settings for rotary positions, which version 5 renamed."""
    return getattr(text, "rope_parameters", None) or getattr(text, "rope_scaling", None) or {}


def _rope_limit(text: Any) -> tuple[int | None, bool]:
    """Return `rope_limit` and `rope_is_dynamic`."""
    rope = rope_settings(text)
    kind, name = rope.get("rope_type", rope.get("type")), "original_max_position_embeddings"
    if kind == "longrope":
        return rope.get(name) or getattr(text, name, text.max_position_embeddings), False
    return (text.max_position_embeddings, True) if kind == "dynamic" else (None, False)


def _has_encoder(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.is_encoder_decoder or config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def _task(model: Any, config: Any) -> str:
    is_config = model is config  # it names the class of its checkpoint, if any
    names = (config.architectures or []) if is_config else [c.__name__ for c in type(model).__mro__]
    if any(name.endswith("ForSequenceClassification") for name in names):
        return "sequence"
    if is_config and getattr(config, "problem_type", None):
        return "sequence"
    generates = hasattr(model, "can_generate") and model.can_generate()
    if config.is_encoder_decoder:
        return "seq2seq" if is_config or generates else ""
    return "causal" if generates else ""


def _decoder_start(model: Any, config: Any) -> int | str | None:
    """Return `decoder_start`: from how the model shifts two labels, or else from its config."""
    if not hasattr(model, "prepare_decoder_input_ids_from_labels"):
        if config.model_type in _WRAPS_LAST_LABEL:
            return "last"
        return getattr(config, "decoder_start_token_id", None)
    import torch

    a, b = 2**30, 2**30 + 1  # no special token has these ids
    try:
        first, second = model.prepare_decoder_input_ids_from_labels(torch.tensor([[a, b]]))[0]
    except (AttributeError, TypeError, ValueError):  # its config has no start token
        return None
    if second != a:  # it does more than shift them
        return None
    return "last" if first == b else int(first)
