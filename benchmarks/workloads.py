"""The workloads of the main table. Each is one call, and uses only public names."""

import ctypes
from dataclasses import replace
from functools import partial

import anybatch as ab
from benchmarks import (
    by_hand,
    columns,
    graphs,
    monai_adapter,
    nested,
    peers,
    samples,
    transformers_adapter,
)
from benchmarks.batches import read, wait_for_jax
from benchmarks.ring import Call, Ring, Sample, through_workers
from benchmarks.workload import Workload, batcher


def _images(count: int) -> Workload:
    loops = [by_hand.stack_into_buffer, by_hand.copy_each_tensor, by_hand.copy_in_threads]
    return Workload(f"{count} images", samples.image_tensor, count, [peers.DEFAULT], loops)


def _keep_freed_memory(ring: Ring) -> None:
    """Have glibc's `malloc` reuse freed memory, as it may by chance after smaller batches."""
    trim_threshold, mmap_max = -1, -4  # as in malloc.h
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def _then_read(workload: Workload) -> Workload:
    return replace(workload, name=f"{workload.name}, then read", use=read)


def _ours_in_worker(ring: Ring) -> Call:
    return through_workers(ab.Batcher(to="torch"), ring)


def _through_a_worker(name: str, sample: Sample, count: int) -> Workload:
    name, stock = f"{name} through a worker", [peers.DEFAULT_IN_WORKER]
    return Workload(name, sample, count, stock, ours=_ours_in_worker, use=read, workers=1)


NUMPY_IMAGES = replace(_images(64), name="64 NumPy images", sample=samples.image)
VIEWS = Workload(
    "uint8 views", samples.view, 64, [peers.COPY_THEN_DEFAULT], [by_hand.copy_in_threads]
)
FLOAT_VIEWS = replace(
    VIEWS, name="float32 views", sample=partial(samples.view, side=160, dtype="float32")
)
RECORDS = Workload("records", samples.record, 256, [peers.DEFAULT], [by_hand.records])
TENSOR_RECORDS = replace(RECORDS, name="records of tensors", sample=samples.tensor_record)
JAX_RECORDS = Workload(
    "records to JAX",
    samples.record,
    256,
    [peers.DEVICE_PUT],
    [by_hand.records_to_jax],
    ours=batcher("jax"),
    use=wait_for_jax,
)
TUPLES = Workload("8 small tuples", samples.digit, 8, [peers.DEFAULT], [by_hand.digits])
TOKENS = Workload(
    "tokens",
    samples.tokens,
    128,
    [peers.PAD_SEQUENCE],
    [by_hand.tokens_by_row, by_hand.tokens_by_mask],
    ours=batcher(pad=True),
)
TOKEN_LISTS = replace(
    TOKENS, name="token lists", sample=samples.token_lists, by_hand=[by_hand.token_lists]
)
VOLUMES = Workload(
    "volumes",
    samples.volume,
    8,
    [peers.MONAI],
    [by_hand.pad_volumes_in_threads],
    ours=batcher(pad=True),
)
WORKER_IMAGES = _through_a_worker("images", samples.image, 64)

MAIN = [
    # 48 images take 28 MiB and 64 take 37: from 32 on, `malloc` maps fresh pages for each batch.
    *map(_images, (8, 16, 32, 48, 64, 256)),
    _images(70),
    replace(_images(70), name="70 images, memory at hand", prelude=_keep_freed_memory),
    _then_read(_images(16)),
    _then_read(_images(64)),
    NUMPY_IMAGES,
    WORKER_IMAGES,
    VIEWS,
    FLOAT_VIEWS,
    RECORDS,
    TENSOR_RECORDS,
    _through_a_worker("records", samples.record, 256),
    JAX_RECORDS,
    TUPLES,
    TOKENS,
    TOKEN_LISTS,
    VOLUMES,
    *columns.WORKLOADS,
    *nested.WORKLOADS,
    graphs.PYG,
    graphs.JRAPH,
    graphs.GROUPS,
    monai_adapter.PRESET,
    monai_adapter.PATCHES,
    transformers_adapter.PADDED,
    transformers_adapter.FLATTENED,
    transformers_adapter.PACKED,
]
BY_NAME = {workload.name: workload for workload in MAIN}
