"""Trains with a `BudgetSampler` under each real trainer, and writes down the batches of each run.

test_trainers.py starts this once per rank, with a folder for the results as its argument.
"""

import gc
import json
import os
import sys
from functools import partial
from itertools import count
from pathlib import Path

import grain
import lightning
import numpy as np
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
from tests.integrations.test_trainers import (
    BUCKETS,
    BUDGET,
    EPOCHS,
    LENGTHS,
    RAGGED,
    steps_per_epoch,
    stops,
)

FOLDER = Path(sys.argv[1])
RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
STEPS = steps_per_epoch(WORLD_SIZE)
DATASET = [{"index": i, "tokens": torch.ones(length)} for i, length in enumerate(LENGTHS)]
OWN_SHARE = {"rank": RANK, "world_size": WORLD_SIZE}
SOME_STEPS = (STEPS + 1, 2 * STEPS)  # inside the second epoch, and at its end

results = {}
seen = []


def record(name, run, *args, **options):
    """Keep the batches that reached the model in a run, and anybatch's error if it raised one."""
    seen.clear()
    error = None
    try:
        run(*args, **options)
    except ab.BatchError as raised:
        error = str(raised)
    results[name] = {"batches": list(seen), "error": error}


def new_loader(kind=DataLoader, workers=0, first_epoch=None, **options):
    sampler = ab.BudgetSampler(LENGTHS, BUDGET, **options)
    if first_epoch is not None:
        sampler.set_epoch(first_epoch)
    collate = ab.Batcher(to="torch", pad=True)
    return kind(DATASET, batch_sampler=sampler, collate_fn=collate, num_workers=workers)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, index, tokens):
        seen.append(index.tolist())
        return {"loss": (self.weight * tokens).mean()}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def lightning_trainer(**options):
    defaults = {"max_epochs": EPOCHS, "use_distributed_sampler": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=WORLD_SIZE,
        logger=False,
        enable_checkpointing="callbacks" in options,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=FOLDER,
        **defaults | options,
    )


def fit(loader, resume=None, stop=None, validate=False, **options):
    trainer = lightning_trainer(**options)
    validation = DataLoader([0]) if validate else None
    trainer.fit(Module(), loader, validation, ckpt_path=resume and FOLDER / f"{resume}.ckpt")
    if stop:
        trainer.save_checkpoint(FOLDER / f"{stop}.ckpt")


def saving(name, **when):
    return ModelCheckpoint(
        FOLDER, f"{name}-{{step}}", save_top_k=-1, auto_insert_metric_name=False, **when
    )


def lightning_runs():
    def run(name, kind=StatefulDataLoader, workers=0, first_epoch=None, **options):
        loader = new_loader(kind, workers, first_epoch, **OWN_SHARE)
        record(f"lightning {name}", fit, loader, **options)

    for workers in 0, 1:
        by_step, by_epoch = f"step{workers}", f"epoch{workers}"
        both = [saving(by_step, every_n_train_steps=1), saving(by_epoch)]
        run(f"workers={workers}", workers=workers, callbacks=both)
        for step in stops(WORLD_SIZE, workers):
            run(f"workers={workers} from {step}", workers=workers, resume=f"{by_step}-{step}")
        run(f"workers={workers} epoch end", workers=workers, resume=f"{by_epoch}-{2 * STEPS}")
    run("from epoch 5", first_epoch=5)
    run("own sampler", use_distributed_sampler=True)
    record("lightning unsharded", fit, new_loader(workers=1), max_epochs=1)
    if WORLD_SIZE > 1:
        return  # the rest is the same for any number of ranks

    record("lightning predict", lightning_trainer().predict, Module(), new_loader())
    run("reloading", reload_dataloaders_every_n_epochs=1, workers=1)
    run("limited", limit_train_batches=2, callbacks=[saving("limited", every_n_train_steps=1)])
    run("limited from 4", limit_train_batches=2, resume="limited-4")
    validating = {"validate": True, "val_check_interval": 1}
    run("validating", callbacks=[saving("validating", save_on_train_epoch_end=False)], **validating)
    for step in SOME_STEPS:
        run(f"validating from {step}", resume=f"validating-{step}", **validating)

    both = [saving("plain-step", every_n_train_steps=1), saving("plain-epoch")]
    run("plain", DataLoader, callbacks=both)
    run("plain epoch end", DataLoader, workers=1, resume=f"plain-epoch-{2 * STEPS}")
    run("plain last step", DataLoader, workers=1, resume=f"plain-step-{2 * STEPS}")
    run("plain inside an epoch", DataLoader, workers=1, resume=f"plain-step-{STEPS + 1}")
    run("switched inside an epoch", resume=f"plain-step-{STEPS + 1}")
    run("switched epoch end", resume=f"plain-epoch-{2 * STEPS}")

    def until(step):
        return {"max_epochs": -1, "max_steps": step}

    run("max_steps", workers=1, callbacks=[saving("max_steps")], **until(EPOCHS * STEPS))
    run("max_steps epoch end", workers=1, resume=f"max_steps-{2 * STEPS}", **until(EPOCHS * STEPS))
    for kind in StatefulDataLoader, DataLoader:
        for first in STEPS - 2, STEPS:
            once = f"{kind.__name__} {first}"
            run(once, kind, stop=once, **until(first))
            for second in SOME_STEPS:
                twice = f"{once} {second}"
                run(twice, kind, resume=once, stop=twice, **until(second))
                if not results[f"lightning {twice}"]["error"]:
                    run(f"{twice} end", kind, resume=twice, **until(EPOCHS * STEPS))
    run("without max_steps", resume=f"StatefulDataLoader {STEPS - 2}")
    run("both limits", resume=f"epoch0-{STEPS}", max_steps=1000)
    run("once", resume=f"step0-{STEPS}", callbacks=[saving("once")])
    run("once and again", resume=f"once-{2 * STEPS}")
    lightning_runs_with_prefetch()


def lightning_runs_with_prefetch():
    def ahead():
        collate = ab.Batcher(to="torch", pad=True)
        return ab.prefetch(StatefulDataLoader(DATASET[:6], 2, collate_fn=collate), "torch")

    record("lightning prefetch", fit, ahead(), callbacks=[saving("ahead", every_n_train_steps=1)])
    for step in 2, 3:
        record(f"lightning prefetch from {step}", fit, ahead(), resume=f"ahead-{step}")
    record("lightning prefetch limited", fit, ahead(), limit_train_batches=2)
    record("lightning prefetch of a sampler", fit, ab.prefetch(new_loader(), "torch"))


def accelerate_loop(loader, resume=None, set_epoch=True, **config):
    """Train as the manual does. `resume` is an epoch and the steps taken in it."""
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**config))
    model, loader = accelerator.prepare(Model(), loader)
    first_epoch, done = resume or (0, 0)
    for epoch in range(first_epoch, EPOCHS):
        if set_epoch:
            loader.set_epoch(epoch)
        for batch in accelerator.skip_first_batches(loader, done) if done else loader:
            accelerator.backward(model(**batch)["loss"])
        done = 0


def accelerate_stateful(workers, resume=None):
    """Train with the loader's own state, which Accelerate saves."""
    config = DataLoaderConfiguration(use_stateful_dataloader=True)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    model, loader = accelerator.prepare(Model(), new_loader(workers=workers))
    if resume:
        accelerator.load_state(FOLDER / f"accelerate{workers}-{resume}")
    steps = count(1)
    for epoch in range((resume or 0) // STEPS, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            if not resume and (step := next(steps)) in SOME_STEPS:
                accelerator.save_state(FOLDER / f"accelerate{workers}-{step}")
    accelerator.wait_for_everyone()


def accelerate_runs():
    def run(name, loader=None, **options):
        record(f"accelerate {name}", accelerate_loop, loader or new_loader(), **options)

    for workers in 0, 1:
        run(f"workers={workers}", new_loader(workers=workers))
        for step in stops(WORLD_SIZE, workers):
            loader = new_loader(workers=workers)
            run(f"workers={workers} from {step}", loader, resume=divmod(step, STEPS))
        name = f"accelerate stateful workers={workers}"
        record(name, accelerate_stateful, workers)
        for step in SOME_STEPS:
            record(f"{name} from {step}", accelerate_stateful, workers, step)

    run("plain", set_epoch=False)
    loader = new_loader()
    next(iter(Accelerator(cpu=True).prepare(loader)))
    record("accelerate sampler's state", loader.batch_sampler.state_dict)
    run("from epoch 5", new_loader(first_epoch=5), set_epoch=False)
    run("uneven", even_batches=False)
    run("with rank", new_loader(**OWN_SHARE))
    run("aligned", new_loader(buckets=[5], aligned=True, world_size=1))
    if RANK == 0 and WORLD_SIZE > 1:  # the only rank that reads a dispatched loader
        config = DataLoaderConfiguration(dispatch_batches=True)
        loader = Accelerator(cpu=True, dataloader_config=config).prepare(new_loader())
        record("accelerate dispatching", list, loader)


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(self.make_loader())


def trainer_runs():
    def train(make_loader, resume=None, **options):
        options = {"save_strategy": "no"} | options
        arguments = transformers.TrainingArguments(
            FOLDER,
            num_train_epochs=EPOCHS,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            **options,
        )
        trainer = Trainer(Model(), arguments, train_dataset=DATASET)
        trainer.make_loader = make_loader
        trainer.train(resume and str(FOLDER / f"checkpoint-{resume}"))
        trainer.accelerator.wait_for_everyone()

    for workers in 0, 1:
        make_loader = partial(new_loader, workers=workers)
        saves = {} if workers else {"save_strategy": "steps", "save_steps": 1}
        record(f"trainer workers={workers}", train, make_loader, **saves)
        for step in stops(WORLD_SIZE, workers):
            record(f"trainer workers={workers} from {step}", train, make_loader, step)
    record("trainer from epoch 5", train, partial(new_loader, first_epoch=5))
    record("trainer with rank", train, partial(new_loader, **OWN_SHARE))


def own_loop_runs():
    def read(**options):
        seen.extend(batch["index"].tolist() for batch in new_loader(**options))

    record("loop sharded", read, **OWN_SHARE)
    record("loop whole", read, world_size=1)
    record("loop unsharded", read)
    record("loop indexing", ab.BudgetSampler(LENGTHS, BUDGET).__getitem__, 0)
    record("loop in Grain's workers", read_in_grains_workers)
    record("loop without rank", read, world_size=WORLD_SIZE)
    record("loop with rank 0", read, rank=0, world_size=WORLD_SIZE)
    record("loop of four", read, rank=RANK, world_size=4)
    if WORLD_SIZE > 1:
        for aligned in False, True:
            results[f"counting aligned={aligned}"] = count_over_all_ranks(aligned)


def read_in_grains_workers():
    if WORLD_SIZE > 1:
        batches = grain.MapDataset.source(ab.BudgetSampler(LENGTHS, BUDGET)).to_iter_dataset()
        seen.extend(batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=1)))


def count_over_all_ranks(aligned):
    """Read an epoch of ragged buckets, with a collective at each step as training has."""
    sampler = ab.BudgetSampler(RAGGED, 256, buckets=BUCKETS, aligned=aligned, **OWN_SHARE)
    dataset = [{"index": i, "tokens": np.full(length, i)} for i, length in enumerate(RAGGED)]
    rules = {"tokens": ab.Pad(buckets=BUCKETS, mask=True)}
    collate = ab.Batcher(to="torch", rules=rules, rows=sampler.rows, row_mask="real")
    totals, shapes = torch.zeros(2, len(RAGGED), dtype=torch.int64), []
    for batch in DataLoader(dataset, batch_sampler=sampler, collate_fn=collate, num_workers=1):
        real = batch["index"][batch["real"]], batch["tokens"][batch["tokens_mask"]]
        counts = torch.stack([ids.bincount(minlength=len(RAGGED)) for ids in real])
        torch.distributed.all_reduce(counts)
        totals += counts
        shapes.append(batch["tokens"].shape)
    return {"samples": totals[0].tolist(), "tokens": totals[1].tolist(), "shapes": shapes}


if __name__ == "__main__":
    gc.freeze()  # the trainers collect garbage in every run, which is slow over all these modules
    if WORLD_SIZE > 1:
        # The ranks meet through a file, so that only gloo listens, and on loopback.
        torch.distributed.init_process_group("gloo", (FOLDER / "group").as_uri(), **OWN_SHARE)
    own_loop_runs()
    accelerate_runs()
    trainer_runs()
    lightning_runs()
    (FOLDER / f"rank{RANK}.json").write_text(json.dumps(results))
    if WORLD_SIZE > 1:
        torch.distributed.destroy_process_group()
