"""A compiled model, ready to call."""

import math
import os
import reprlib
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from terrace.errors import (
    InputError,
    InvalidModelError,
    ResourceError,
    TerraceError,
    UnsupportedError,
)
from terrace.loading import (
    arrays,
    complex_ports,
    containers,
    cuda_tensors,
    folder,
    key_values,
    structure,
    updates,
)
from terrace.loading.manifest import MANIFEST, TensorSpec, read_manifest
from terrace.loading.native import Library, Timing, usable_cores
from terrace.loading.profile import Profile
from terrace.loading.scratch import scratch_folder
from terrace.loading.state import SEED, State, checked_seed

_MAX_THREADS = 4096
_SMALL_OUTPUT = 2**14


def checked_threads(threads: int | None) -> int | None:
    if threads is None:
        return None
    is_integer = isinstance(threads, int | np.integer) and not isinstance(threads, bool)
    if not is_integer or not 1 <= threads <= _MAX_THREADS:
        raise InputError(f"threads must be an integer from 1 to {_MAX_THREADS}, not {threads!r}")
    return int(threads)


def as_path(path: Any, role: str) -> Path:
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not name or "\0" in name:
        raise InputError(f"{role} must be a path, not {reprlib.repr(path)}")
    return Path(name)


def _small_shape(spec: TensorSpec) -> tuple[int, ...] | None:
    """NumPy makes a small array sooner than it adopts one. A large one is better aligned by us."""
    sizes = tuple(size for size in spec.shape if isinstance(size, int))
    return sizes if sizes == spec.shape and 0 < math.prod(sizes) <= _SMALL_OUTPUT else None


class Model:
    """Made by `terrace.compile` and `terrace.load`. Several threads may call one model at once.

    A model for a processor or a GPU that this machine lacks can be saved here, but not called.
    """

    def __init__(
        self,
        path: Path,
        threads: int | None,
        rebuild_result: Callable[[list[Any]], Any] | None = None,
        device: int = 0,
    ) -> None:
        self._wanted_threads, self._threads = threads, threads or usable_cores()
        self._library: Library | None = None
        self._obstacle: tuple[type[TerraceError], str]
        try:
            self._library = Library.load(path, self._threads, device)
        except (ResourceError, UnsupportedError) as error:
            self._obstacle = type(error), str(error)
        self._manifest = manifest = read_manifest(path)
        self._files: folder.Files | None = folder.Files(path, [*manifest.files, MANIFEST])
        self._target = self._library.target if self._library else None
        gpu = manifest.targets[0].gpu
        self._device, self._is_on_a_gpu = device, bool(gpu and not gpu.emulator)
        self._rebuild_result = rebuild_result
        self._seed: int | None = None
        self._output_types = [spec.dtype for spec in manifest.outputs]
        self._small_shapes = list(map(_small_shape, manifest.outputs))
        self._input_names = {spec.name for spec in manifest.inputs}
        self._is_flat = structure.takes_only_tensors(manifest.structure)

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._manifest.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._manifest.outputs)

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def target(self) -> str | None:
        """Which of the model's targets runs here, if any does."""
        return self._target

    @property
    def state(self) -> MutableMapping[str, np.ndarray]:
        """What the model keeps between calls, by name, to read and to assign."""
        return State(self._manifest.states, self._open_library)

    @state.setter
    def state(self, tensors: Mapping[str, Any]) -> None:
        self.state.update(tensors)

    def reset(self) -> None:
        """Return the state to its start."""
        self._open_library().reset()
        if self._seed is not None:
            self.state[SEED] = np.array(self._seed, np.uint64)

    def clone(self) -> Self:
        """Another model with a copy of the state. It shares the library and the weights."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _library=self._open_library().clone())
        return other

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the model like its source. The results are arrays of the arguments' kind."""
        nesting = self._manifest.structure
        given: dict[str, Any] = {}
        values: Sequence[Any] = args
        if kwargs or not self._is_flat or len(args) != len(self._input_names):
            given = structure.name_arguments(nesting, args, kwargs)
            given = containers.packed(nesting, given, self._manifest.inputs)
            values = key_values.flatten_arguments(nesting, given, self._manifest.inputs)
        if "updates" in nesting:
            updates.check_can_change(self._manifest, values)
        results: list[Any]
        inputs = complex_ports.to_library(nesting, values, self._manifest.inputs)
        if self._is_on_a_gpu and (call := cuda_tensors.call_for(inputs, self._device)):
            results = call.run(self._open_library(), self._manifest, inputs)
        elif any(map(arrays.is_torch_tensor, inputs)):
            results = self._run_on_tensors(inputs)
        else:
            results = self._run(inputs, {})
        results = complex_ports.from_library(nesting, results)
        if "updates" in nesting:
            results = updates.write_back(self._manifest, values, results)
        caches = key_values.update(nesting, given, results) if "caches" in nesting else []
        if self._rebuild_result:
            return self._rebuild_result(results + caches)
        return structure.build_result(nesting["result"], results)

    def run(
        self, feed: Mapping[str, Any], *, out: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """Inputs by name in, and outputs by name out. `out` gives arrays to write outputs into."""
        inputs, outputs = self._manifest.inputs, self._manifest.outputs
        if type(feed) is not dict or feed.keys() != self._input_names:
            _check_names("input", feed, inputs, complete=True)
        if out is not None:
            _check_names("output", out, outputs, complete=False)
        nesting, values = self._manifest.structure, [feed[spec.name] for spec in inputs]
        given = complex_ports.to_library(nesting, values, inputs, allow_pairs=True)
        results = self._run(given, out or {})
        return {spec.name: result for spec, result in zip(outputs, results, strict=True)}

    def _run(self, values: Sequence[Any], out: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        library, specs = self._open_library(), self._manifest.outputs
        try:
            inputs = list(map(arrays.as_input, values, self._manifest.inputs))
        except MemoryError as error:
            raise ResourceError(f"there is no memory for a copy of an input: {error}") from None
        outputs: list[np.ndarray | None] = []
        for spec, shape in zip(specs, self._small_shapes, strict=True):
            if spec.name in out:
                taken = [*inputs, *(array for array in outputs if array is not None)]
                outputs.append(arrays.check_output(out[spec.name], spec, taken))
            else:
                outputs.append(None if shape is None else np.empty(shape, spec.dtype))
        return library.run(inputs, outputs, self._output_types)

    def _run_on_tensors(self, values: Sequence[Any]) -> list[Any]:
        borrowed = list(map(arrays.borrow, values, self._manifest.inputs))
        return list(map(arrays.to_torch, self._run(borrowed, {})))

    def profile(self, feed: Mapping[str, Any], *, runs: int = 20) -> Profile:
        """Time each kernel over `runs` calls, after one that warms the model up."""
        if isinstance(runs, bool) or not isinstance(runs, int | np.integer) or runs < 1:
            raise InputError(f"runs must be a positive integer, not {runs!r}")
        self._for_a_trial().run(feed)
        trials = (self._for_a_trial() for _ in range(runs))
        return Profile([x._open_library().time_kernels(partial(x.run, feed)) for x in trials])

    def _for_a_trial(self) -> Self:
        """On which a call leaves this model's state alone."""
        return self.clone() if self._manifest.state else self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a folder. An earlier model there is replaced; anything else is not."""
        self._open_files().save(as_path(path, "the place to save a model"))

    def close(self) -> None:
        """Release the library, its threads and its memory, once calls in progress have ended."""
        self._files = self._library = None

    def _open_files(self) -> folder.Files:
        if (files := self._files) is None:
            raise TerraceError("the model has been closed")
        return files

    def _open_library(self) -> Library:
        library = self._library
        self._open_files()
        if library is None:
            kind, message = self._obstacle
            raise kind(message)
        return library

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._open_files().contents(), self._wanted_threads, self._device
        if not self._manifest.state or self._library is None:
            return _unpickle, arguments
        return _unpickle, arguments, (dict(self.clone().state), self._seed)

    def __setstate__(self, pickled: tuple[dict[str, np.ndarray], int | None]) -> None:
        self.state, self._seed = pickled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<terrace.Model ({inputs}) -> ({outputs})>"


def run_in_torch(model: Model, values: Sequence[Any]) -> list[Any]:
    """From flat inputs to flat tensors, which a GPU leaves on it even if no input was."""
    library, manifest = model._open_library(), model._manifest
    inputs = complex_ports.to_library(manifest.structure, values, manifest.inputs)
    if model._is_on_a_gpu:
        results = cuda_tensors.TorchCall(model._device).run(library, manifest, inputs)
    else:
        results = _run_into_tensors(model, inputs)
    return complex_ports.from_library(manifest.structure, results)


def _run_into_tensors(model: Model, values: Sequence[Any]) -> list[Any]:
    """The results' memory is PyTorch's own, since it can resize no other."""
    library, manifest, torch = model._open_library(), model._manifest, sys.modules["torch"]
    borrowed = map(arrays.borrow, values, manifest.inputs)
    inputs = list(map(arrays.as_input, borrowed, manifest.inputs))
    made = [
        None
        if str in map(type, spec.shape)
        else torch.empty(spec.shape, dtype=arrays.torch_dtype(torch, spec.dtype), device="cpu")
        for spec in manifest.outputs
    ]
    places = list(map(arrays.borrow, made, manifest.outputs))
    results = library.run(inputs, places, model._output_types)
    pairs = zip(made, results, strict=True)
    return [arrays.to_torch(array).clone() if own is None else own for own, array in pairs]


def time_kernels(model: Model, feed: Mapping[str, Any]) -> list[Timing]:
    model = model._for_a_trial()
    return model._open_library().time_kernels(lambda: model.run(feed))[0]


def _check_names(role: str, given: Any, specs: Sequence[TensorSpec], complete: bool) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{role}s must be a dict from name to array, not a {type(given).__name__}")
    names = dict.fromkeys(spec.name for spec in specs)
    problems = [f"there is no {role} {name!r}" for name in given if name not in names]
    problems += [f"{role} {name!r} is missing" for name in names if complete and name not in given]
    if problems:
        expected = ", ".join(map(str, specs)) or "none"
        raise InputError(f"{'; '.join(problems)}. The model's {role}s are {expected}")


def _with_seed(model: Model, seed: int | None) -> Model:
    if seed is not None:
        if SEED not in list(model.state):
            raise InputError("the model keeps no seed, so it cannot be given another")
        model._seed = seed
        model.reset()
    return model


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: int = 0,
    seed: int | None = None,
) -> Model:
    """Open a saved model. It is native code: load only what you would trust as a library."""
    if (
        isinstance(device, bool)
        or not isinstance(device, int | np.integer)
        or not 0 <= device < 2**31
    ):
        raise InputError(f"device must be the number of a GPU, or 0 for the CPU, not {device!r}")
    place, threads = as_path(path, "the model to load"), checked_threads(threads)
    while True:
        with folder.watching(place) as was_replaced:
            try:
                model = Model(place, threads, device=int(device))
            except InvalidModelError:
                if not was_replaced():
                    raise
            else:
                if not was_replaced():
                    model._open_library()
                    return _with_seed(model, checked_seed(seed))


def _unpickle(files: dict[str, bytes], threads: int | None, device: int) -> Model:
    """Stored pickles name this function, so it keeps its module, its name and its arguments."""
    try:
        with scratch_folder() as scratch:
            for name, content in files.items():
                Path(scratch, Path(name).name).write_bytes(content)
            return Model(scratch, threads, device=device)
    except OSError as error:
        raise ResourceError(f"cannot unpack the model into a temporary folder: {error}") from None
