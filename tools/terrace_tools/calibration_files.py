"""Calibration batches from the files and folders that a command line names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from terrace import InputError, TensorSpec
from terrace_tools import feeds

Feed = dict[str, np.ndarray]

_SUFFIXES = (".npy", ".npz", ".pb")
_MOST_SAMPLES = 16
"""Of a stack, in one batch. Calibration holds all of a batch's activations at once."""


def _in_natural_order(path: Path) -> list[int | str]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _listing(folder: Path) -> list[Path]:
    """Without what a desktop or an archiver leaves there, or the outputs of ONNX's test data."""
    try:
        paths = sorted(folder.iterdir(), key=_in_natural_order)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    return [
        path
        for path in paths
        if not re.fullmatch(r"\..*|__MACOSX|output_\d+\.pb", path.name)
        if path.suffix.lower() in _SUFFIXES or path.is_dir()
    ]


def _read(path: Path, specs: Sequence[TensorSpec]) -> Feed | np.ndarray:
    """Only the model's inputs, since an archive often has labels too."""
    names = [spec.name for spec in specs]
    loaded = feeds.load(path, names)
    if isinstance(loaded, np.ndarray):
        return {path.stem: loaded} if path.stem in names else loaded
    if list(loaded) == [f"arr_{position}" for position in range(len(names))]:
        return dict(zip(names, loaded.values(), strict=True))  # From `np.savez(file, x, y)`.
    if own := {name: loaded[name] for name in names if name in loaded}:
        return own
    if len(loaded) == 1:
        return next(iter(loaded.values()))
    held, taken = (", ".join(map(repr, keys)) or "nothing" for keys in (loaded, names))
    raise InputError(f"{path} holds {held}, but the model takes {taken}")


def _joined(flags: Sequence[str], specs: Sequence[TensorSpec]) -> Iterator[tuple[str, Feed]]:
    """Files fill the inputs in turn, and once all are given the next batch begins."""
    feed, flag = Feed(), ""
    for flag in flags:
        name, path = feeds.split_name(flag, specs)
        if name is not None and name not in (spec.name for spec in specs):
            raise InputError(f"{flag} names no input; they are {', '.join(map(str, specs))}")
        loaded = _read(path, specs) if name is None else feeds.read_feed([flag], specs)
        if isinstance(loaded, np.ndarray):
            loaded = {next(spec.name for spec in specs if spec.name not in feed): loaded}
        if repeated := feed.keys() & loaded.keys():
            raise InputError(f"{flag} gives {repeated.pop()!r} again, before the batch is whole")
        feed |= loaded
        if all(spec.name in feed for spec in specs):
            yield flag, feed
            feed = {}
    if feed:
        missing = ", ".join(repr(spec.name) for spec in specs if spec.name not in feed)
        raise InputError(f"the batch that ends with {flag} lacks {missing}")


def _in_folder(folder: Path, specs: Sequence[TensorSpec]) -> Iterator[tuple[str, Feed]]:
    """Each file is a batch, unless the files are named after the inputs of one."""
    paths, names = _listing(folder), {spec.name for spec in specs}
    files = [path for path in paths if not path.is_dir()]
    parts = [x for x in files if x.stem in names or re.fullmatch(r"input_\d+\.pb", x.name)]
    for batch in [parts] if parts else [[file] for file in files]:
        yield from _joined(list(map(str, batch)), specs)
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            yield from _in_folder(path, specs)


def _converted(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """NumPy's default widths are not a model's. Integers for floats would be raw pixels."""
    are_floats = array.dtype.kind == "f" and spec.dtype.kind not in "biu"
    if not are_floats and not (array.dtype.kind in "biu" and spec.dtype.kind in "biu"):
        return array
    converted = array.astype(spec.dtype, copy=False)
    return converted if are_floats or np.array_equal(converted, array) else array


def _as_batches(feed: Feed, specs: Sequence[TensorSpec]) -> Iterator[Feed]:
    """A file may hold one sample with no batch axis, or a whole stack of samples or of batches."""
    feed = feed | {spec.name: _converted(feed[spec.name], spec) for spec in specs}
    extra_axes = {feed[spec.name].ndim - len(spec.shape) for spec in specs}
    leading = {spec.shape[0] if len(spec.shape) > 1 else None for spec in specs}
    size = leading.pop() if len(leading) == 1 else None
    if extra_axes == {-1} and size is not None:
        feed, extra_axes = {name: array[None] for name, array in feed.items()}, {0}
    counts = {array.shape[:1] for array in feed.values()}
    (count,) = (len(counts) == 1 and counts.pop()) or (0,)
    if count and extra_axes == {1}:
        yield from ({name: array[i] for name, array in feed.items()} for i in range(count))
    elif count and extra_axes == {0} and size and (isinstance(size, str) or count % size == 0):
        step = _MOST_SAMPLES if isinstance(size, str) else size
        for start in range(0, count, step):
            yield {name: array[start : start + step] for name, array in feed.items()}
    else:
        yield feed


def _check(flag: str, feed: Feed, specs: Sequence[TensorSpec]) -> None:
    """Here the file can still be named."""
    for spec in specs:
        array = feed[spec.name]
        sizes = zip(spec.shape, array.shape, strict=False)
        fits = array.ndim == len(spec.shape) and all(isinstance(a, str) or a == b for a, b in sizes)
        if not fits or array.dtype != spec.dtype:
            raise InputError(f"{flag} gives {array.dtype}{list(array.shape)} for the input {spec}")


def read_batches(flags: Sequence[str], specs: Sequence[TensorSpec]) -> list[Feed]:
    if not specs:
        raise InputError("the model has no inputs to calibrate with")
    found = list(_joined([flag for flag in flags if not os.path.isdir(flag)], specs))
    for folder in filter(os.path.isdir, flags):
        if not (inside := list(_in_folder(Path(folder), specs))):
            raise InputError(f"{folder} has no .npy, .npz or .pb files")
        found += inside
    batches = [(flag, batch) for flag, feed in found for batch in _as_batches(feed, specs)]
    for flag, batch in batches:
        _check(flag, batch, specs)
    return [batch for _, batch in batches]
