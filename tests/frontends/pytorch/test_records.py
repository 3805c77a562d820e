"""Results in any dataclass or mapping come back in their own classes."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch

import terrace
from support.torch_models import Function, assert_same, tensor


@dataclasses.dataclass(frozen=True, slots=True)
class Boxes:
    corners: torch.Tensor
    kind: str = "xyxy"
    dtype: torch.dtype = torch.float32


@dataclasses.dataclass
class Found:
    boxes: list[Boxes]
    scores: torch.Tensor
    loss: torch.Tensor | None = None

    def __post_init__(self):
        self.scores = self.scores * 2
        self.best = self.scores.max()


class Named(dict):
    pass


class Doubled(dict):
    def __init__(self, d):
        super().__init__(d=d * 2)


class Levels(list):
    pass


def detect(x):
    space = types.SimpleNamespace(c=x + 3, doubled=Doubled(x), levels=Levels([x + 4]))
    return Found([Boxes(x + 1)], x), collections.UserDict(a=Named(b=x + 2)), space


@pytest.fixture(scope="module")
def model():
    return terrace.compile(Function(detect), (tensor(2, 4),), shapes={"x": ("n", 4)})


def test_each_class_is_made_again(model):
    x = tensor(3, 4)
    found, mapping, space = model(x)
    assert (type(found), type(mapping), type(mapping["a"])) == (Found, collections.UserDict, Named)
    (boxes,) = found.boxes
    assert (type(boxes), boxes.kind, boxes.dtype, found.loss) == (
        Boxes,
        "xyxy",
        torch.float32,
        None,
    )
    assert_same(
        [boxes.corners, found.scores, found.best, mapping["a"]["b"], space.c],
        [x + 1, x * 2, (x * 2).max(), x + 2, x + 3],
    )


def test_a_mappings_constructor_computes_once_and_a_lists_subclass_keeps_its_items(model):
    x = tensor(3, 4)
    space = model(x)[2]
    assert type(space.doubled) is Doubled
    assert_same([dict(space.doubled), space.levels], [{"d": x * 2}, [x + 4]])


def test_a_loaded_model_gives_dicts(model, tmp_path):
    model.save(tmp_path / "model")
    x = tensor(3, 4).numpy()
    found, mapping, _ = terrace.load(tmp_path / "model")(x)
    assert found.keys() == {"boxes", "scores", "loss", "best"}
    np.testing.assert_array_equal(found["boxes"][0]["corners"], x + 1)
    np.testing.assert_array_equal(mapping["a"]["b"], x + 2)
