"""Small PyTorch models, and comparing their compiled form with eager PyTorch."""

import copy

import torch
from torch.utils import _pytree as pytree

import terrace
from support.arrays import assert_matches, random
from terrace.loading import arrays
from terrace.loading.manifest import dtype_named


class Function(torch.nn.Module):
    """A function as a module. Its inputs are named after the function's parameters."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def tensor(*shape, dtype="float32", seed=0):
    return arrays.to_torch(random(shape, dtype_named(dtype), seed))


def assert_same(actual, expected, tolerance=None):
    """The same nesting, and at each leaf the same shape, dtype and values."""
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves_with_path(expected), strict=True)
    problems = []
    for ours, (path, theirs) in pairs:
        try:
            if isinstance(theirs, torch.Tensor):
                assert_matches(arrays.from_torch(ours), arrays.from_torch(theirs), tolerance)
            else:
                assert ours == theirs
        except AssertionError as error:
            problems.append(f"result{pytree.keystr(path)}: {error}")
    assert not problems, "\n".join(problems)


def assert_matches_eager(model, *calls, tolerance=None, **options):
    """Compile a module or a function for the first tuple of arguments, and compare on each."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    compiled = terrace.compile(module, calls[0], cache=False, **options)
    for arguments in calls:
        with torch.no_grad():
            expected = module(*copy.deepcopy(arguments))
        assert_same(compiled(*arguments), expected, tolerance)
    return compiled


def assert_each_matches_eager(function, *inputs, rtol=0, atol=0):
    """Each element is held to its own size, so that a large one cannot hide a small one's error."""
    actual = terrace.compile(Function(function), inputs, cache=False)(*inputs)
    torch.testing.assert_close(actual, function(*inputs), rtol=rtol, atol=atol, equal_nan=True)
