"""One compilation, from a source model to IR or to a loaded library."""

import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch_mlir import ir

from terrace import cache
from terrace.codegen import cuda_toolkit, package, targets
from terrace.errors import (
    CompileError,
    InputError,
    InvalidModelError,
    ResourceError,
    UnsupportedError,
)
from terrace.frontends.request import Imported, Request
from terrace.frontends.sources import import_source
from terrace.loading.model import Model, as_path
from terrace.options import Options
from terrace.tuning.kernels import use_stored_schedules
from terrace.tuning.store import Store
from terrace_dialects import bindings, program
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.workspace import Workspace
from terrace_passes import pipeline
from terrace_passes.bufferize.insert_transfers import host_steps
from terrace_passes.framework import Observer, Pass, PassFailure, finished_phase
from terrace_passes.simplify import use_winograd
from terrace_passes.target import Target
from terrace_passes.tile.choose_block_tiles import TF32


@contextmanager
def _compiling() -> Iterator[None]:
    """A workspace, in which the errors of the layers below become public ones."""
    try:
        with Workspace():
            yield
    except IllFormed as error:
        raise InvalidModelError(str(error)) from None
    except NotSupported as error:
        raise UnsupportedError(str(error)) from None
    except (PassFailure, ir.MLIRError) as error:
        raise CompileError(str(error)) from error
    except OSError as error:
        raise ResourceError(str(error)) from error


def _import(request: Request, target_name: str, options: Options) -> Imported:
    if not isinstance(target_name, str):
        raise InputError(f"target must be a name such as 'cpu', not {target_name!r}")
    target = targets.describe(target_name)
    imported = import_source(request)
    if not Target.is_attached(imported.module):
        target.attach(imported.module)
    elif target_name != "cpu" and Target.of(imported.module) != target:
        own = Target.of(imported.module)
        raise InputError(f"this IR was lowered for {own.gpus or own.cpu}, not {target_name}")
    if options.tf32:
        bindings.set_attribute(imported.module.operation, TF32, True)
    if not options.winograd:
        bindings.set_attribute(imported.module.operation, use_winograd.SWITCH, False)
    return imported


def _dumper(module: ir.Module, options: Options) -> Observer | None:
    if options.dump_dir is None:
        return None
    folder, numbers = as_path(options.dump_dir, "dump_dir"), itertools.count(1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "00-import.mlir").write_text(program.to_text(module), "utf-8")

    def dump(step: Pass, module: ir.Module) -> None:
        program.forget_stale_weight_file(module)
        name = f"{next(numbers):02}-{step.name.partition(',')[0]}.mlir"
        (folder / name).write_text(program.to_text(module), "utf-8")

    return dump


def _is_before(phase: str, other: str) -> bool:
    return phase in pipeline.PHASE_NAMES[: pipeline.PHASE_NAMES.index(other)]


def _lower(module: ir.Module, until: str, observer: Observer | None) -> None:
    """Stored tuning results go in between the phases that make kernels and that tile them."""
    if (
        _is_before(finished_phase(module), "tile")
        and not _is_before(until, "tile")
        and not Target.of(module).gpus
    ):
        pipeline.lower(module, "fuse", observer)
        use_stored_schedules(module)
    pipeline.lower(module, until, observer)


def _tune(module: ir.Module, request: Request, threads: int, seconds: float) -> None:
    from terrace.tuning.feed import typical_feed
    from terrace.tuning.search import Search

    if finished_phase(module) != "fuse":
        raise InputError("IR that is already tiled cannot be tuned")
    Search(module, typical_feed(module, request), threads).run(seconds)


def lower(
    request: Request,
    target: str,
    until: str,
    weights: str | os.PathLike[str] | None,
    options: Options,
) -> str:
    if until not in pipeline.PHASE_NAMES:
        raise InputError(f"until={until!r} is not a phase: {', '.join(pipeline.PHASE_NAMES)}")
    with _compiling():
        module = _import(request, target, options).module
        _lower(module, until, _dumper(module, options))
        if weights is not None:
            program.save_weights(module, as_path(weights, "weights"))
        program.forget_stale_weight_file(module)
        return program.to_text(module)


def summarize(request: Request, target: str) -> dict[str, Any]:
    """Facts about a source model, without generating its code."""
    with _compiling():
        module = _import(request, target, Options()).module
        signature = program.Signature.of(module)
        assert signature
        names = map(bindings.op_name, bindings.walk(program.entry_function(module))[:-1])
        facts = {
            "inputs": list(map(package.spec_of, signature.inputs)),
            "outputs": list(map(package.spec_of, signature.outputs)),
            "cpu": Target.of(module).cpu,
            "weight_bytes": sum(array.nbytes for _, array in Workspace.current().weights.items()),
            "ops": dict(Counter(name.removeprefix("terrace.") for name in names).most_common()),
        }
        if gpus := Target.of(module).gpus:
            if _is_before(finished_phase(module), "bufferize"):
                pipeline.lower(module, "bufferize")
            facts |= {"gpus": gpus.split(","), "host_steps": list(map(asdict, host_steps(module)))}
        return facts


def build(
    request: Request,
    target: str,
    threads: int,
    use_cache: bool,
    tune: float,
    emulate: bool,
    options: Options,
) -> Model:
    with _compiling(), tempfile.TemporaryDirectory(prefix="terrace-") as scratch:
        imported = _import(request, target, options)
        module, folder = imported.module, Path(scratch) / "model"
        gpus = Target.of(module).gpus
        if emulate and not gpus:
            raise InputError(
                "emulate=True runs a GPU's kernels on the CPU, so it needs target='cuda'"
            )
        if tune and gpus:
            raise UnsupportedError("only models for the CPU can be tuned")
        tools = f"{cuda_toolkit.find().version}-{emulate}" if gpus else None
        dump_dir = None if options.dump_dir is None else as_path(options.dump_dir, "dump_dir")
        key = cache.key_of(module) if use_cache and dump_dir is None else None
        observer = _dumper(module, options)
        if tune:
            if _is_before(finished_phase(module), "fuse"):
                pipeline.lower(module, "fuse", observer)
            _tune(module, request, threads, tune)
        key = key and f"{key}-{tools or Store(Target.of(module)).digest()}"
        manifest = cache.fetch(key, folder) if key else None
        if manifest is None:
            _lower(module, "llvm", observer)
            manifest = package.write(module, folder, dump_dir, emulate)
            if key:
                cache.store(key, folder)
        return Model(folder, manifest, threads, imported.rebuild_result)
