"""Shapes and tensors as they are given on the command line."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from terrace import Dim, InputError, ResourceError, TensorSpec
from terrace.loading.manifest import plain_dtype
from terrace.loading.text import name_of_member

_UNKNOWN = ("-1", "?")
_SIZE = r"(?:\d+|-1|\?)"
_CROSSED = rf"{_SIZE}(?:x{_SIZE})*"
_OTHER_TOOLS = rf"([^,=]+):({_CROSSED})(?:,|$)", r"([^,=]+)\[([^\]]*)\](?:,|$)"
"""trtexec's `x:2x3,y:4` and OpenVINO's `x[2,3],y[4]`."""


def _named_lists(flag: str) -> list[tuple[str, str]]:
    """The name ends at the last `=`."""
    for form in _OTHER_TOOLS:
        if not re.sub(form, "", flag):
            return re.findall(form, flag)
    name, separator, listed = flag.rpartition("=")
    return [(name, listed.strip().strip("()[]").rstrip(", "))] if separator else []


def _size(flag: str, word: str, own_symbol: str) -> int | str:
    if word in _UNKNOWN:
        return own_symbol
    if re.match(r"[-+]?\.?\d", word) and not word.isdecimal():
        raise InputError(f"--shape {flag!r} holds {word!r}; a size is a whole number, a name or -1")
    return int(word) if word.isdecimal() else word


def parse_shapes(flags: Sequence[str]) -> dict[str, tuple[int | str, ...]]:
    """`x=batch,3,224,224` or `x=-1x3x224x224`, and `x=` for a scalar."""
    shapes: dict[str, tuple[int | str, ...]] = {}
    for flag in flags:
        unreadable = InputError(
            f"cannot read --shape {flag!r}; give each input once, as x=batch,3,224,224"
        )
        if not (lists := _named_lists(flag)):
            raise unreadable
        for name, listed in lists:
            separator = "x" if re.fullmatch(_CROSSED, listed) else ","
            words = [word.strip() for word in listed.split(separator)] if listed else []
            if name in shapes or "" in words:
                raise unreadable
            stem = re.sub(r"\W", "_", name)
            shapes[name] = tuple(_size(flag, x, f"{stem}_dim{i}") for i, x in enumerate(words))
    return shapes


def with_typical_sizes(
    shapes: dict[str, tuple[int | str, ...]], flags: Sequence[str]
) -> dict[str, tuple[int | str | Dim, ...]]:
    symbols = {size for shape in shapes.values() for size in shape}
    typical: dict[int | str, Dim] = {}
    for flag in flags:
        name, _, size = (part.strip() for part in flag.rpartition("="))
        if name not in symbols or not size.isdecimal():
            raise InputError(
                f"cannot read --typical {flag!r}; give a symbol of --shape and a size, as batch=8"
            )
        typical[name] = Dim(name, typical=int(size))
    return {name: tuple(typical.get(n, n) for n in shape) for name, shape in shapes.items()}


def _load_proto(path: Path, names: Collection[str]) -> np.ndarray | dict[str, np.ndarray]:
    """An ONNX tensor, under its own name if that is one of `names`."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise InputError(f"{path} keeps its data in another file; save it with its data")
        array = onnx.numpy_helper.to_array(tensor)
    except (DecodeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not an ONNX tensor") from None
    return {tensor.name: array} if tensor.name in names else array


def load(path: Path, names: Collection[str] = ()) -> np.ndarray | dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".pb":
            return _load_proto(path, names)
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:  # A member that is not an .npy file is read as bytes.
            return {name_of_member(name): np.asarray(member) for name, member in loaded.items()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a .npy or .npz file of numbers, or a .pb tensor") from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    if isinstance(loaded := load(path), np.ndarray):
        raise InputError(f"{path} does not name its array; give an .npz file")
    return loaded


def _typed(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """A type that NumPy's files lack is read from the one that `write_npz` writes it as."""
    plain = plain_dtype(spec.dtype)
    if array.dtype.type is np.void and plain != spec.dtype:
        raise InputError(f"a NumPy file cannot hold {spec.dtype}; save {spec.name!r} as {plain}")
    if array.dtype != plain or plain == spec.dtype:
        return array
    typed = array.astype(spec.dtype)
    # Rounding to bf16 changes little. A narrower type would wrap, overflow or lose most digits.
    if typed.itemsize == 1 and not np.array_equal(typed.astype(plain), array, equal_nan=True):
        raise InputError(f"input {spec.name!r} has values that {spec.dtype} cannot hold")
    return typed


def split_name(flag: str, specs: Sequence[TensorSpec]) -> tuple[str | None, Path]:
    name = next((spec.name for spec in specs if flag.startswith(f"{spec.name}=")), None)
    if name is None and "=" in flag and not os.path.exists(flag):
        name = flag.partition("=")[0]
    return name, Path(flag if name is None else flag[len(name) + 1 :])


def read_feed(flags: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, np.ndarray]:
    """Each flag is `name=file`, or a file. One that names no input is for the next."""
    feed: dict[str, np.ndarray] = {}
    for flag in flags:
        name, path = split_name(flag, specs)
        loaded = load(path, [spec.name for spec in specs if name is None])
        if isinstance(loaded, np.ndarray):
            name = name or next((spec.name for spec in specs if spec.name not in feed), None)
            if name is None:
                raise InputError(f"{flag} is one more than the model's {len(specs)} inputs")
            loaded = {name: loaded}
        elif name is not None:
            raise InputError(
                f"{flag}: an .npz file names its own arrays, so give it without {name}="
            )
        if repeated := feed.keys() & loaded.keys():
            raise InputError(f"the input {repeated.pop()!r} is given twice")
        feed |= loaded
    return feed | {spec.name: _typed(feed[spec.name], spec) for spec in specs if spec.name in feed}


def _sized(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int | str]]
) -> list[list[int | str]]:
    """A size that is given for one input holds wherever its symbol is."""
    pairs = (
        pair for spec in specs for pair in zip(spec.shape, shapes.get(spec.name, ()), strict=False)
    )
    symbols = {dim: n for dim, n in pairs if isinstance(dim, str) and isinstance(n, int)}
    given = (shapes.get(spec.name, spec.shape) for spec in specs)
    return [[symbols.get(n, n) if isinstance(n, str) else n for n in sizes] for sizes in given]


def unsized_symbols(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int | str]]
) -> list[str]:
    found = (n for sizes in _sized(specs, shapes) for n in sizes if isinstance(n, str))
    return list(dict.fromkeys(found))


def random_feed(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int | str]]
) -> dict[str, np.ndarray]:
    """Floats are normal, and integers are 0 or 1, which any index may be. Free symbols are 1."""
    for name in shapes.keys() - {spec.name for spec in specs}:
        raise InputError(f"--shape names {name!r}, but the inputs are {', '.join(map(str, specs))}")
    random, feed = np.random.default_rng(0), {}
    for spec, sizes in zip(specs, _sized(specs, shapes), strict=True):
        shape = [n if isinstance(n, int) else 1 for n in sizes]
        try:
            values = (
                random.integers(0, 2, shape)
                if plain_dtype(spec.dtype).kind in "biu"
                else random.standard_normal(shape)
            )
        except (MemoryError, ValueError):
            raise ResourceError(f"input {spec.name!r} is too large with shape {shape}") from None
        has_sign = spec.dtype.name != "float8_e8m0fnu"
        feed[spec.name] = np.asarray(values if has_sign else abs(values), spec.dtype)
    return feed
