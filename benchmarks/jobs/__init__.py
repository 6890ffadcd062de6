"""Whole jobs: an epoch of a small real model, behind a stock `DataLoader` that shuffles."""

from benchmarks.jobs import clicks, crops, dense, graphs, texts

JOBS = {
    job.name: job
    for job in (
        dense.TENSORS,
        dense.REPLAY,
        clicks.JOB,
        texts.JOB,
        graphs.JOB,
        crops.MLP,
        crops.CNN,
    )
}
