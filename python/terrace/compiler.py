"""One compilation, from a source model to IR or to a loaded library."""

import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch_mlir import ir

from terrace import cache
from terrace.codegen import package, targets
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
from terrace_dialects import bindings, program
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.workspace import Workspace
from terrace_passes import pipeline
from terrace_passes.framework import Observer, Pass, PassFailure
from terrace_passes.target import Target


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


def _import(request: Request, target_name: str) -> Imported:
    if not isinstance(target_name, str):
        raise InputError(f"target must be a name such as 'cpu', not {target_name!r}")
    target = targets.describe(target_name)
    imported = import_source(request)
    if not Target.is_attached(imported.module):
        target.attach(imported.module)
    elif target_name != "cpu" and Target.of(imported.module) != target:
        raise InputError(
            f"this IR was lowered for {Target.of(imported.module).cpu}, not {target_name}"
        )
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
        module = _import(request, target).module
        pipeline.lower(module, until, _dumper(module, options))
        if weights is not None:
            program.save_weights(module, as_path(weights, "weights"))
        program.forget_stale_weight_file(module)
        return program.to_text(module)


def summarize(request: Request, target: str) -> dict[str, Any]:
    """Facts about a source model, which are known once it has been imported."""
    with _compiling():
        module = _import(request, target).module
        signature = program.Signature.of(module)
        assert signature
        names = map(bindings.op_name, bindings.walk(program.entry_function(module))[:-1])
        return {
            "inputs": list(map(package.spec_of, signature.inputs)),
            "outputs": list(map(package.spec_of, signature.outputs)),
            "cpu": Target.of(module).cpu,
            "weight_bytes": sum(array.nbytes for _, array in Workspace.current().weights.items()),
            "ops": dict(Counter(name.removeprefix("terrace.") for name in names).most_common()),
        }


def build(request: Request, target: str, threads: int, use_cache: bool, options: Options) -> Model:
    with _compiling(), tempfile.TemporaryDirectory(prefix="terrace-") as scratch:
        imported = _import(request, target)
        module, folder = imported.module, Path(scratch) / "model"
        key = cache.key_of(module) if use_cache and options.dump_dir is None else None
        manifest = None if key is None else cache.fetch(key, folder)
        if manifest is None:
            pipeline.lower(module, after_each=_dumper(module, options))
            manifest = package.write(module, folder, options.dump_dir)
            if key is not None:
                cache.store(key, folder)
        return Model(folder, manifest, threads, imported.rebuild_result)
