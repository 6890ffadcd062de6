"""Running a model on each form of batch, beside each text alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from anybatch import BatchError, Pad, pack
from anybatch_adapters.transformers._facts import Facts, described, rope_settings, unwrapped
from anybatch_adapters.transformers._flattened import FlatteningCollator
from anybatch_adapters.transformers._padded import PaddingCollator

# For each form, the extra keys to try in turn.
_KEYS = {
    "right": ("",),
    "left": ("", "position_ids"),
    "packed": ("", "attention_mask"),
    "flattened": ("", "seq_idx", "attention_mask"),
}
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")
_LONGEST_WINDOW = 8192  # a longer text would take minutes
# The share of a token's output by which rounding may change it, for each dtype of the weights.
_ROUNDING = {"bfloat16": 0.15, "float16": 0.02}
_FLOAT32_ROUNDING = 2e-4


def tried_facts(model: Any) -> Facts:
    """Return a model's facts, with the forms in which each text gave what it gives alone."""
    model = unwrapped(model)
    facts = described(model)
    if not isinstance(model, torch.nn.Module):
        raise BatchError("verify runs the model, so give it the model and not its config")
    if facts.task == "seq2seq":
        return facts  # it is only ever padded on the right
    with torch.no_grad(), _evaluating(model):
        trial, forms = Trial(model, facts), {}
        for form in _KEYS if facts.task == "causal" else ("right", "left"):
            for key in _KEYS[form]:
                if trial.passes(form, key):
                    forms[form] = key
                    break
        if "left" in forms:
            spoils_generate = forms["left"] and facts.task == "causal" and not trial.generates()
            forms["prompts"] = "" if spoils_generate else forms["left"]
    unreached = [size for size in _windows(model.config) if size > _LONGEST_WINDOW]
    longest_row = min(filter(None, [facts.longest_row, *unreached]), default=None)
    return replace(facts, forms=forms, longest_row=longest_row)


class Trial:
    """Compares a model's outputs for three made-up texts in a batch with those for each alone."""

    def __init__(self, model: Any, facts: Facts) -> None:
        self._model, self._facts = model, facts
        ids = _plain_ids(model.config)
        # A classifier may find a text's end by the config's pad id. Others must take any pad id.
        own_pad = facts.pad_id if facts.task == "sequence" else None
        self._pad_id = int(ids[0]) if own_pad is None else own_pad
        reached = [size for size in _windows(model.config) if size <= _LONGEST_WINDOW]
        lengths, rng = (7, 5 + max([6, *reached]), 6), np.random.default_rng(0)
        self._texts = [rng.choice(ids[1:], length).tolist() for length in lengths]
        self._other_first = rng.choice(ids[1:], lengths[0]).tolist()
        self._alone = [self._run_alone(text) for text in self._texts]
        self._rounding = _ROUNDING.get(facts.dtype, _FLOAT32_ROUNDING)
        self._loss: float | None = None  # of the first form that passed

    def passes(self, form: str, key: str) -> bool:
        """Tell whether each text gives in this form what it gives alone."""
        try:
            outputs, loss = self._each_text(form, key, self._texts)
            if not _difference(outputs, self._alone) <= self._rounding:
                return False
            if loss and self._loss and not abs(loss / self._loss - 1) <= self._rounding:
                return False
            self._loss = self._loss or loss
            if form in ("right", "left"):
                return True
            # A faint leak can hide in rounding. So change only the first text: with the same
            # shapes the others round as before, and must stay almost exactly the same.
            again, _ = self._each_text(form, key, [self._other_first, *self._texts[1:]])
            return _difference(again[1:], outputs[1:]) <= self._rounding / 50
        except Exception as error:  # a model may fail in any way on a form that it doesn't know
            if form == "right" or isinstance(error, torch.OutOfMemoryError):
                raise
            return False

    def generates(self) -> bool:
        """Tell whether `generate` counts on from given positions, as it does from its own."""
        batch = self._batch("left", "position_ids", self._texts)[0].to(self._model.device)
        del batch["labels"]
        options = {"max_new_tokens": 2, "min_new_tokens": 2, "do_sample": False, "num_beams": 1}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        try:
            given = self._model.generate(**batch, **options, pad_token_id=self._pad_id)
            del batch["position_ids"]
            own = self._model.generate(**batch, **options, pad_token_id=self._pad_id)
        except Exception:
            return False
        return _difference(given.logits, own.logits) <= self._rounding

    def _each_text(self, form: str, key: str, texts: list[list[int]]) -> tuple[list[Any], Any]:
        batch, starts = self._batch(form, key, texts)
        output, loss = self._run(batch)
        if self._facts.task == "sequence":
            return list(output), loss
        places = zip(starts, map(len, texts), strict=True)
        return [output[row, start : start + count] for (row, start), count in places], loss

    def _batch(self, form: str, key: str, texts: list[list[int]]) -> tuple[Any, Any]:
        """Return the preset's batch of the texts, and the row and column where each starts."""
        samples, (first, second, _) = [{"input_ids": text} for text in texts], map(len, texts)
        size = first + second + 3  # so that every row has padding
        if form == "flattened":
            starts = [(0, 0), (0, first), (0, first + second)]
        elif form == "packed":
            samples = [*pack(samples[:2], size), *pack(samples[2:], size)]
            starts = [(0, 0), (0, first), (1, 0)]
        else:
            starts = [(row, size - len(t) if form == "left" else 0) for row, t in enumerate(texts)]
        facts = self._facts
        settings = (facts.task, facts.attention, facts.router_loss, facts.dtype)
        return _collator(form, key, self._pad_id, size, *settings)(samples), starts

    def _run_alone(self, text: list[int]) -> Any:
        tokens = torch.tensor([text])
        batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        # Some models attend in another way when they have labels.
        labels = {"labels": tokens} if self._facts.task == "causal" else {}
        return self._run(batch | labels)[0][0]

    def _run(self, batch: dict[str, Any]) -> tuple[Any, float | None]:
        device = self._model.device
        inputs = {k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()}
        made = self._model(**inputs, return_dict=True)
        name = next(key for key in ("logits", "start_logits", "last_hidden_state") if key in made)
        output = made[name]
        if self._facts.task != "sequence":  # prompt tuning puts tokens of its own first
            output = output[:, -batch["input_ids"].shape[1] :]
        return output, float(made["loss"]) if "loss" in made else None


@lru_cache(maxsize=64)
def _collator(
    form: str, key: str, pad_id: int, size: int, task: str, attention: str, router: bool, dtype: str
) -> Any:
    """Return the preset as it would be if the model were known to read this form with this key."""
    forms = {form: key, "prompts": key}
    facts = Facts("?", forms, task=task, attention=attention, router_loss=router, dtype=dtype)
    side = "left" if form == "left" else "right"
    tokenizer = SimpleNamespace(pad_token_id=pad_id, padding_side=side)
    if form == "flattened":
        return FlatteningCollator(tokenizer, facts, {})
    options = {"rules": {"input_ids": Pad(size=size)}}
    return PaddingCollator(tokenizer, facts, options, causal=task == "causal")


def _difference(outputs: Any, expected: Any) -> float:
    """Return the largest change of any token's or text's output, as a share of their usual size."""
    ours, theirs = (torch.cat([*map(torch.atleast_2d, one)]).float() for one in (outputs, expected))
    counts = theirs.abs() < 1e30  # some models rule tokens out with -inf
    ours, theirs = ours.where(counts, 0), theirs.where(counts, 0)
    return float((ours - theirs).norm(dim=-1).max() / theirs.norm(dim=-1).mean())


def _windows(config: Any) -> list[int]:
    """Return the sizes of the attention's windows and chunks, which one text must exceed."""
    text = config.get_text_config()
    sizes = [getattr(text, name, None) for name in _WINDOWS]
    rope = rope_settings(text)
    if rope.get("llama_4_scaling_beta"):
        sizes.append(rope.get("original_max_position_embeddings"))
    limit = getattr(text, "max_position_embeddings", None) or float("inf")
    return [size for size in sizes if isinstance(size, int) and 0 < size < limit]


def _plain_ids(config: Any) -> Any:
    """Return ids of tokens that mean nothing special to the model."""
    text = config.get_text_config()
    settings = [*config.to_dict().items(), *text.to_dict().items()]
    special = [value for key, value in settings if key.endswith(("token_id", "token_index"))]
    return np.setdiff1d(
        np.arange(4, min(text.vocab_size, 2000)), np.hstack([0, *filter(None, special)])
    )


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
