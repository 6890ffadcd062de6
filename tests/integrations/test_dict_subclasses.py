"""The subclasses of `dict` that libraries have, beside what `default_collate` makes of them."""

import pytest
import torch
import torchio as tio
from torch.utils.data import default_collate
from transformers.modeling_outputs import BaseModelOutput

import anybatch as ab
from anybatch_adapters import monai, torchio
from tests.columns.test_classes import Dotted, Easy, Ordered, OwnDict, Plain, Slotted
from tests.support import assert_same, check


@pytest.mark.parametrize("cls", [Plain, Ordered, Dotted, OwnDict, Easy, Slotted])
@pytest.mark.parametrize("make", [ab.Batcher, monai.batcher, torchio.batcher])
def test_the_class_is_that_of_default_collate(make, cls):
    samples = [cls(x=torch.ones(2) * n, inner=cls(y=torch.tensor(n))) for n in range(2)]
    assert_same(make()(samples), default_collate(samples))


def test_a_subject_and_its_images_become_dicts(collate, to):
    images = [tio.ScalarImage(tensor=torch.full((1, 1, 1, 1), float(n))) for n in range(2)]
    subjects = [tio.Subject(t1=image, age=7) for image in images]
    for made in (collate(subjects), torchio.batcher()(subjects)):
        assert (type(made), type(made["t1"])) == (dict, dict)
        assert made["t1"]["data"].ravel().tolist() == [0, 1]


def test_a_models_output_becomes_a_dict(collate, to):
    made = collate([BaseModelOutput(last_hidden_state=torch.ones(1) * n) for n in range(2)])
    assert type(made) is dict
    check(made["last_hidden_state"], [[0], [1]], to, "f4")
