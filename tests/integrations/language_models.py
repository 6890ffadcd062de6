"""Tiny tokenizers and causal models, built in code, and the loss of each text alone."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
)

PAD, START, END, FIRST_WORD, VOCABULARY = 3, 1, 2, 8, 40
BEFORE_5 = transformers.__version__.startswith("4.")
NEEDS_MASK = "stablelm" if BEFORE_5 else "mpt"  # it keeps texts apart only by a square mask
SPECIAL = "<unk> <s> </s> <pad> <|image_pad|> <|video_pad|> <|vision_start|> <image>"
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,  # large, so that what a token attends to shows in the loss
    "bos_token_id": START,
    "eos_token_id": END,
}


def tiny_tokenizer(side="right", pad_token="<pad>", **options):
    """A tokenizer whose words are numbers, each with itself as its id."""
    words = [*SPECIAL.split(), *map(str, range(FIRST_WORD, VOCABULARY))]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(SPECIAL.split())
    tokens = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": pad_token}
    names = {"model_input_names": ["input_ids", "attention_mask"]}
    return PreTrainedTokenizerFast(
        tokenizer_object=core, padding_side=side, **tokens, **names | options
    )


def new_model(architecture, attention="sdpa", **options):
    """A model with the default config but for its sizes, and the same weights on every call."""
    torch.manual_seed(0)
    window = {"sliding_window": 3} if architecture == "mistral" else {}
    config = AutoConfig.for_model(architecture, **SIZES | window | options)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


tiny_model = cache(new_model)
# For `model=`, where no model is run.
LLAMA = AutoConfig.for_model("llama", attn_implementation="sdpa", **SIZES)


@cache
def translator(architecture):
    """An encoder-decoder whose pad id is 0."""
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
    if architecture != "t5":
        parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in parts.items()}
    ids = {"vocab_size": VOCABULARY, "pad_token_id": 0, "decoder_start_token_id": START}
    config = AutoConfig.for_model(architecture, **sizes | ids | {"d_model": 16})
    return AutoModelForSeq2SeqLM.from_config(config).eval()


def loss_of_each_alone(model, texts):
    """The mean loss over all labels, with each text in a call of its own and no batching."""
    total, count = 0, 0
    for text in texts:
        tokens = torch.tensor(text["input_ids"])
        targets = torch.tensor(text.get("labels", text["input_ids"]))[1:]
        logits = model(input_ids=tokens[None]).logits[0, :-1].float()
        total = total + torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        count += int((targets != -100).sum())
    return total / count
