"""Refusing the settings of Accelerate and `Trainer` that would misread a batch.

No hook tells a collate function of them, so it looks at who is calling. A forked worker has the
calls that led to its start.
"""

import inspect
from collections.abc import Iterator
from types import FrameType

from anybatch import BatchError


def refuse_dispatching() -> None:
    """Fail under Accelerate's dispatcher, which cuts each tensor as if it had a row per sample."""
    if next(_calls("DataLoaderDispatcher.__iter__"), None):
        raise BatchError(
            "Accelerate would cut the cumulative lengths of a flattened batch.\n"
            "Give it dispatch_batches=False. TrainingArguments takes that as "
            'accelerator_config={"dispatch_batches": False}.'
        )


def refuse_counting_by_mask() -> None:
    """Fail under a `Trainer` that takes the sum of the attention mask for a number of tokens."""
    for call in _calls("Trainer.train"):
        if call.f_locals["self"].args.include_num_input_tokens_seen == "non_padding":
            raise BatchError(
                "Trainer can't count tokens in the square mask that this model needs.\n"
                'Give TrainingArguments include_num_input_tokens_seen="all".'
            )


def _calls(function: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_qualname == function:
            yield frame
