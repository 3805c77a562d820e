"""One compilation, from a source model to IR or to a loaded library."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch_mlir import ir

from terrace.caching import models
from terrace.caching.folder import key_of, location
from terrace.caching.objects import ObjectCache
from terrace.caching.sources import SourceEntry
from terrace.codegen import cuda_toolkit, linking, package, targets
from terrace.codegen.summary import launches_of, summary_of
from terrace.driver.digests import ModelDigest
from terrace.driver.failures import lower_or_leave_reproducer
from terrace.driver.sample_inputs import typical_feed
from terrace.errors import (
    CompileError,
    InputError,
    InvalidModelError,
    ResourceError,
    UnsupportedError,
)
from terrace.frontends.assembly import Refused
from terrace.frontends.request import Imported, Request
from terrace.frontends.sources import import_source
from terrace.loading.manifest import TensorSpec
from terrace.loading.model import Model, as_path
from terrace.loading.scratch import scratch_folder
from terrace.options import Options
from terrace.tuning.store import Store
from terrace_dialects import attributes, program
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.workspace import Workspace
from terrace_passes import pipeline
from terrace_passes.bufferize.place_weights import weight_layout
from terrace_passes.cpu.use_winograd import WINOGRAD
from terrace_passes.framework import Observer, Pass, PassFailure, finished_phase
from terrace_passes.gpu.insert_transfers import host_work
from terrace_passes.gpu.target import TF32, GpuTarget
from terrace_passes.simplify.apply_precision import PRECISION
from terrace_passes.simplify.quantize_weights import WEIGHTS
from terrace_passes.target import TARGET


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    """Or several, with commas between them."""
    options: Options = field(default_factory=Options)
    threads: int | None = 1
    emulate: bool = False
    device: int = 0
    """The GPU to load the model on."""
    objects: ObjectCache = field(default_factory=ObjectCache, compare=False, repr=False)

    @property
    def dump_dir(self) -> Path | None:
        given = self.options.dump_dir
        return None if given is None else as_path(given, "dump_dir")


@contextmanager
def compiling(workspace: Workspace | None = None) -> Iterator[None]:
    """A workspace, in which the errors of the layers below become public ones."""
    try:
        with workspace or Workspace():
            yield
    except IllFormed as error:
        raise InvalidModelError(str(error)) from None
    except (NotSupported, Refused) as error:
        raise UnsupportedError(str(error)) from None
    except (PassFailure, ir.MLIRError) as error:
        raise CompileError(str(error)) from error
    except OSError as error:
        raise ResourceError(str(error)) from error
    except MemoryError:
        raise ResourceError("there is not enough memory to compile the model") from None


def attach(settings: Settings, module: ir.Module) -> None:
    (name,) = targets.best_first(settings.target)
    attributes.verify(module)
    if not TARGET.is_on(module):
        targets.describe(name).attach(module)
    elif name != "cpu" and (own := pipeline.target_of(module).name) != targets.describe(name).name:
        raise InputError(f"this IR was lowered for {own}, not {name}")
    if settings.emulate and not isinstance(pipeline.target_of(module), GpuTarget):
        raise InputError("emulate=True runs a GPU's kernels on the CPU, so it needs target='cuda'")
    if settings.options.precision:
        PRECISION.set(module, settings.options.precision)
    if settings.options.weights:
        WEIGHTS.set(module, settings.options.weights)
    if settings.options.tf32:
        TF32.set(module, True)
    if not settings.options.winograd:
        WINOGRAD.set(module, False)


def import_model(request: Request, settings: Settings) -> Imported:
    if len(targets.best_first(settings.target)) > 1:
        raise InputError("only compiling takes several targets; give one")
    imported = import_source(request)
    attach(settings, imported.module)
    return imported


def _dumper(module: ir.Module, settings: Settings) -> Observer | None:
    if (folder := settings.dump_dir) is None:
        return None
    numbers = itertools.count(1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "00-import.mlir").write_text(program.to_text(module), "utf-8")

    def dump(done: Pass, module: ir.Module) -> None:
        program.forget_stale_weight_file(module)
        name = f"{next(numbers):02}-{done.name.partition(',')[0]}.mlir"
        (folder / name).write_text(program.to_text(module), "utf-8")

    return dump


def _is_before(phase: str, other: str) -> bool:
    return phase in pipeline.PHASE_NAMES[: pipeline.PHASE_NAMES.index(other)]


def _tuning_results(module: ir.Module, settings: Settings) -> Store:
    return Store(location(), pipeline.backend_of(module).tuning, module, settings.emulate)


def _lower(module: ir.Module, until: str, settings: Settings, observer: Observer | None) -> None:
    def run(module: ir.Module, observer: Observer | None, verify_each: bool) -> None:
        """Stored tuning results go in before the phases that make kernels, and that tile them."""
        if _is_before(finished_phase(module), "fuse") and until != finished_phase(module):
            _tuning_results(module, settings).answer_for(module)
        tiles = _is_before(finished_phase(module), "tile") and not _is_before(until, "tile")
        if tiles:
            pipeline.lower(module, "fuse", observer, verify_each)
            _tuning_results(module, settings).apply_to(module)
        pipeline.lower(module, until, observer, verify_each)

    lower_or_leave_reproducer(module, run, observer, settings.dump_dir)


def write_model(
    module: ir.Module, folder: Path, settings: Settings, observer: Observer | None = None
) -> None:
    launches, is_for_a_gpu = None, isinstance(pipeline.target_of(module), GpuTarget)
    if is_for_a_gpu and _is_before(finished_phase(module), "llvm"):
        # The last phase turns launches into calls, and merges those of a kernel's forms.
        _lower(module, "vectorize", settings, observer)
        launches = launches_of(module)
    last = pipeline.backend_of(module).last_whole_phase
    if observer or _is_before(last, finished_phase(module)):
        last = "llvm"
    _lower(module, last, settings, observer)
    try:
        package.write(
            module, folder, settings.objects, settings.dump_dir, settings.emulate, launches
        )
    except PassFailure:
        _lower(module, "llvm", settings, observer)  # That fails too, and leaves a reproducer.
        raise


def _tune(
    module: ir.Module,
    request: Request,
    settings: Settings,
    observer: Observer | None,
    seconds: float,
) -> None:
    from terrace.tuning.trials import Trials
    from terrace.tuning.tuner import tune

    if not _is_before(finished_phase(module), "tile"):
        raise InputError("IR that is already tiled cannot be tuned")
    feed, store = typical_feed(module, request), _tuning_results(module, settings)
    trials = Trials(settings.objects, feed, settings.threads, settings.device, settings.emulate)
    tune(module, store, trials, seconds, lambda: _lower(module, "fuse", settings, observer))


def lower(
    request: Request, settings: Settings, until: str, weights: str | os.PathLike[str] | None
) -> str:
    if until not in pipeline.PHASE_NAMES:
        raise InputError(f"until={until!r} is not a phase: {', '.join(pipeline.PHASE_NAMES)}")
    with compiling():
        module = import_model(request, settings).module
        _lower(module, until, settings, _dumper(module, settings))
        if weights is not None:
            program.save_weights(module, as_path(weights, "weights"))
        program.forget_stale_weight_file(module)
        return program.to_text(module)


def inputs_of(request: Request) -> list[TensorSpec]:
    with compiling():
        signature = program.Signature.of(import_source(request).module)
        assert signature
        return list(map(package.spec_of, signature.inputs))


def summarize(request: Request, settings: Settings) -> dict[str, Any]:
    """Facts about a source model, without generating its code, and even if it is refused."""
    with compiling():
        try:
            module = import_model(request, settings).module
        except Refused as error:
            refused = [{"op": what, "places": places} for what, places in error.places.items()]
            inputs = list(map(package.spec_of, error.inputs))
            return {"inputs": inputs, "ops": error.ops, "unsupported": refused}
        if _is_before(finished_phase(module), "bufferize"):
            _lower(module, "bufferize", settings, None)
        signature, target = program.Signature.of(module), pipeline.target_of(module)
        assert signature
        facts = {
            "inputs": list(map(package.spec_of, signature.inputs)),
            "outputs": list(map(package.spec_of, signature.outputs)),
            "cpu": target.cpu,
            "weight_bytes": max((x.offset + x.size for x in weight_layout(module)), default=0),
            "unsupported": [],
        }
        if isinstance(target, GpuTarget):
            steps = list(map(asdict, host_work(module)))
            facts |= {"gpus": target.architectures, "host_steps": steps}
        return facts | summary_of(module)


def _surroundings(module: ir.Module, settings: Settings) -> str:
    """What decides the result, apart from the module and the compiler itself."""
    target = pipeline.target_of(module)
    linker = linking.identity(targets.machine_of(target))
    toolkit = isinstance(target, GpuTarget) and cuda_toolkit.find().version
    return repr((linker, toolkit, settings.emulate, _tuning_results(module, settings).digest()))


def _write_target(
    module: ir.Module,
    folder: Path,
    request: Request,
    settings: Settings,
    use_cache: bool,
    tune: float,
) -> str | None:
    """Gives the model's key in the cache, if it is there."""
    attach(settings, module)
    digest = ModelDigest(module) if use_cache else None
    observer = _dumper(module, settings)
    if tune:
        _tune(module, request, settings, observer, tune)
    if digest is None:
        write_model(module, folder, settings, observer)
        return None
    key = key_of(digest.text, _surroundings(module, settings))
    if not models.fetch(key, folder):
        write_model(module, folder, settings, observer)
        if not digest.still_holds():
            return None
        models.store(key, folder)
    return key


def _write_targets(
    module: ir.Module, folder: Path, request: Request, settings: Settings, use_cache: bool
) -> None:
    workspace, text = Workspace.current(), program.to_text(module)
    weights, parts = workspace.weights, list[Path]()
    for name in targets.best_first(settings.target):
        parts.append(part := folder.with_name(name.replace(":", "-")))
        options = replace(
            settings.options, dump_dir=settings.dump_dir and settings.dump_dir / part.name
        )
        own, workspace.weights = replace(settings, target=name, options=options), weights.copy()
        _write_target(ir.Module.parse(text), part, request, own, use_cache, tune=0)
    package.merge(parts, folder)


def build(
    request: Request,
    settings: Settings,
    use_cache: bool,
    tune: float,
    entry: SourceEntry | None = None,
) -> Model:
    """`entry` is made to lead to the model."""
    has_several = len(targets.best_first(settings.target)) > 1
    if has_several and tune:
        raise InputError("tune one target at a time; a compile for several then uses the results")
    use_cache = use_cache and settings.dump_dir is None
    settings = replace(settings, objects=ObjectCache(use_cache))
    with compiling(), scratch_folder() as scratch:
        folder = scratch / "model"
        if entry:
            request.after_reading, request.before_reading = entry.note_source, entry.note_file
        imported = import_source(request)
        module, rebuild_result = imported.module, imported.rebuild_result
        del imported  # Its trace holds a whole copy of the source.
        if has_several:
            _write_targets(module, folder, request, settings, use_cache)
        elif (key := _write_target(module, folder, request, settings, use_cache, tune)) and entry:
            entry.lead_to(key)
        return Model(folder, settings.threads, rebuild_result, settings.device)
