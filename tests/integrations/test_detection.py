"""The manual's detection recipe, with torchvision's own boxes.

PyPI's torchvision is built for a torch with CUDA, and doesn't import beside one without. If it
were installed as usual, transformers and MONAI would try, and fail. So the Makefile puts it in a
folder that only this test's interpreter sees.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, run_python

APART = Path(sys.prefix, "apart")

# All that fails is this module, which describes the compiled operators. Boxes use none of them.
WITHOUT_OPERATORS = """
import sys, types
sys.modules["torchvision._meta_registrations"] = types.ModuleType("left out")
"""

THERE_AND_BACK = """
from torchvision.transforms.v2.functional import horizontal_flip

for workers in (0, 1):
    options = {"batch_size": 2, "num_workers": workers, "timeout": 60 * workers}
    loader = torch.utils.data.DataLoader(samples, collate_fn=collate, **options)
    back = [sample for made in loader for sample in ab.unbatch(*made)]
    torch.testing.assert_close(back, samples, rtol=0, atol=0)

    for sample, original in zip(back, samples, strict=True):
        boxes, own = sample["target"]["boxes"], original["target"]["boxes"]
        assert type(boxes) is tv_tensors.BoundingBoxes and vars(boxes) == vars(own)
        # torchvision reads the format and the canvas to flip a box.
        left = original["image"].shape[2] - own[:, 0] - own[:, 2]
        torch.testing.assert_close(horizontal_flip(boxes)[:, 0], left)
        assert not len(own) or boxes.data_ptr() != own.data_ptr()
"""


@pytest.mark.spawns
def test_the_recipe_runs_and_its_boxes_survive_a_worker_and_unbatch():
    page = (ROOT / "docs" / "recipes.md").read_text()
    (recipe,) = re.findall(r'^```python title="detection.py"\n(.*?)^```', page, re.M | re.S)
    path = os.pathsep.join([str(APART), *sys.path])
    run_python(WITHOUT_OPERATORS + recipe + THERE_AND_BACK, PYTHONPATH=path)
