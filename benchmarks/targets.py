"""How many times as fast as each peer anybatch should be, and whether it is."""

from collections.abc import Iterable

from benchmarks.tables import times_as_fast
from benchmarks.workload import HAND, Result

_DEFAULT, _COPY = "default_collate", "ascontiguousarray + default_collate"
_PAD, _MONAI = "as_tensor + pad_sequence", "pad_list_data_collate"
_PINNED = "default_collate + pin_memory + to"

# By workload, then by peer.
TARGETS: dict[str, dict[str, float]] = {
    **{f"{count} images": {_DEFAULT: 1.3} for count in (8, 16, 32, 48)},
    **{f"{count} images": {_DEFAULT: 4} for count in (64, 256)},
    "float32 views": {_COPY: 3},
    "records of tensors": {_DEFAULT: 1},
    "records to JAX": {"np.array per field + device_put": 1.5},
    "tokens": {HAND: 1.5},
}
# These date from peers on one thread, whose samples stayed in the cache.
EARLIER_TARGETS: dict[str, dict[str, float]] = {
    "64 NumPy images": {_DEFAULT: 1.5},
    "64 NumPy images: other peers": {"memcpy": 1 / 1.25},
    "images through a worker": {_DEFAULT: 5},
    "uint8 views": {_COPY: 5},
    "records": {_DEFAULT: 10, HAND: 1.5},
    "records: with a ragged field": {HAND: 1.5},
    "records through a worker": {_DEFAULT: 8},
    "8 small tuples": {_DEFAULT: 1},
    "tokens": {_PAD: 8},
    "token lists": {_PAD: 12, HAND: 3},
    "volumes": {_MONAI: 5},
    "volumes: other peers": {"memcpy": 1 / 1.5},
    "graphs for PyG": {"Batch.from_data_list": 5},
    "graphs for jraph": {"batch_np + pad_with_graphs": 3},
    "MONAI preset": {_MONAI: 3},
    "transformers preset": {"DataCollatorWithPadding": 3},
    "transformers preset, flattened": {"DataCollatorWithFlattening": 15},
}
GPU_TARGETS: dict[str, dict[str, float]] = {
    "256 images": {_PINNED: 3, "a pinned copy of their bytes": 1 / 1.5},
    "256 records of 40 fields": {_PINNED: 10},
    "64 images through workers": {"DataLoader(pin_memory=True) + to": 1},
    "128 ragged tensors on the device": {"pad_sequence": 1},
}
TRAINING_THREAD = 1e-3  # the most seconds that a batch from a worker may cost that thread


def print_targets(
    title: str, targets: dict[str, dict[str, float]], results: Iterable[Result]
) -> None:
    """Print a line for each target of these results, if they have any."""
    lines = [
        verdict(
            result.speedup(peer) >= target,
            f"{result.name}: {times_as_fast(result.speedup(peer))} {peer}",
            times_as_fast(target),
        )
        for result in results
        for peer, target in targets.get(result.name, {}).items()
    ]
    if lines:
        print(f"{title}:", *lines, "", sep="\n", flush=True)


def print_cpu_targets(results: list[Result]) -> None:
    print_targets("Targets", TARGETS, results)
    print_targets("Targets that were set against peers on one thread", EARLIER_TARGETS, results)


def verdict(met: bool, measured: str, target: str) -> str:
    return f"- {'met' if met else 'MISSED'}: {measured} (target {target})"
