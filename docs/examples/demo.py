"""Real photos and NIfTI volumes, through a DataLoader into torch and through Grain into JAX."""

from importlib.resources import files

import grain
import jax
import nibabel
import numpy as np
import skimage
import torch
from torch.utils.data import DataLoader, default_collate

import anybatch as ab

PHOTOS = ["astronaut", "coffee", "chelsea", "rocket"]
SCANS = ["anatomical.nii", "standard.nii.gz", "reoriented_anat_moved.nii", "functional.nii"]
RULES = {
    "photo": ab.Pad(axes=(1, 2), multiple_of=64, mask=True),
    "scan": ab.Pad(axes=(0, 1, 2), multiple_of=16, mask=True, dtype="float32"),
}


class PhotosAndScans:
    """Each sample has a view of a photo, a volume as its file stores it, and that file's header."""

    def __len__(self) -> int:
        return 10

    def __getitem__(self, index: int) -> dict[str, object]:
        photo = getattr(skimage.data, PHOTOS[index % 4])()
        crop = photo[index : len(photo) // 2, 2 * index : photo.shape[1] // 2]
        image = nibabel.load(files("nibabel") / "tests" / "data" / SCANS[index % 4])
        volume = np.asarray(image.dataobj)
        return {
            "photo": (crop[:, ::-1] if index % 2 else crop).transpose(2, 0, 1),
            "scan": volume[..., 0] if volume.ndim == 4 else volume,
            "header": dict(image.header),
            "file": SCANS[index % 4],
            "label": index % 2,
        }


def describe(value):
    if hasattr(value, "shape"):
        return f"{type(value).__name__} {tuple(value.shape)} {value.dtype}"
    return f"dict of {len(value)} fields" if isinstance(value, dict) else repr(value)


def show(batch):
    for key, value in batch.items():
        print(f"  {key:<11}{describe(value)}")


def features(batch):
    """Each sample's mean color and mean voxel, over real data only. Serves both frameworks."""
    color = (batch["photo"] / 255).sum((2, 3)) / batch["photo_mask"].sum((1, 2)).clip(1)[:, None]
    voxel = batch["scan"].sum((1, 2, 3)) / batch["scan_mask"].sum((1, 2, 3)).clip(1)
    return color + voxel[:, None] / 1e5


def train_torch(dataset):
    print("\nWhat goes out: a DataLoader with 2 workers, into a torch step")
    loader = DataLoader(dataset, 4, num_workers=2, collate_fn=ab.Batcher(to="torch", rules=RULES))
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for step, batch in enumerate(loader):
        if step == 0:
            show(batch)
        loss = torch.nn.functional.cross_entropy(model(features(batch)), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"  step {step}: {len(batch['label'])} samples, loss {loss.item():.3f}")


def train_jax(dataset):
    print("\nWhat goes out: Grain, into a jitted JAX step")

    def loss_of(weights, batch):
        scores = jax.nn.log_softmax(features(batch) @ weights)
        return -(scores * jax.nn.one_hot(batch["label"], 2)).sum(1).mean(where=batch["real"])

    @jax.jit
    def train(weights, batch):
        loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
        return weights - 0.5 * gradient, loss

    rules = {**RULES, "header": ab.Drop(), "file": ab.Drop()}  # text can't enter jit
    batcher = ab.Batcher(to="jax", rules=rules, rows=4, row_mask="real")
    weights = jax.numpy.zeros((3, 2))
    for step, batch in enumerate(grain.MapDataset.source(dataset).batch(4, batch_fn=batcher)):
        if step == 0:
            show(batch)
        weights, loss = train(weights, batch)
        print(f"  step {step}: {batch['real'].sum()} samples, loss {loss:.3f}")


def main():
    torch.manual_seed(0)
    dataset = PhotosAndScans()
    samples = [dataset[index] for index in range(4)]
    print("What comes in")
    for index, sample in enumerate(samples):
        print(f"  {index}: photo {describe(sample['photo'])}, strides {sample['photo'].strides}")
        print(f"     scan  {describe(sample['scan'])}, from {sample['file']}")

    print("\nWhat default_collate does with each field")
    for key in ("photo", "scan", "header"):
        try:
            print(f"  {key}: {describe(default_collate([sample[key] for sample in samples]))}")
        except (RuntimeError, TypeError, ValueError) as error:
            print(f"  {key}: {type(error).__name__}: {str(error)[:70]}...")

    print("\nWhat anybatch says without rules")
    try:
        ab.batch(samples)
    except ab.ShapeError as error:
        print("  ShapeError:", str(error).replace("\n", "\n  "))

    train_torch(dataset)
    train_jax(dataset)


if __name__ == "__main__":
    main()
