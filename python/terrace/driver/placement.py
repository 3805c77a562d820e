"""The target and the GPU that a source is compiled for, when it is on a GPU already."""

import sys
import warnings

from terrace.codegen import cuda_toolkit
from terrace.errors import ResourceError, UnsupportedError
from terrace.frontends.request import Request
from terrace_passes import pipeline
from terrace_passes.gpu.target import MULTIPROCESSORS

_OLDEST = (8, 0)


def gpu_of(request: Request) -> int | None:
    """The number of the GPU that a PyTorch source, or else one of its examples, is on."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(
        request.source, torch.nn.Module | torch.export.ExportedProgram | torch.jit.ScriptFunction
    ):
        return None
    from terrace.frontends.pytorch import devices

    place = devices.gpu_of(request.source, (request.example_inputs, request.example_kwargs))
    return None if place is None else place.index


def target_of(gpu: int) -> str:
    """Its own architecture. The driver compiles for one that is not known, from PTX."""
    major, minor = sys.modules["torch"].cuda.get_device_capability(gpu)
    if (major, minor) < _OLDEST:
        raise UnsupportedError(
            f"cuda:{gpu} has compute capability {major}.{minor}, and Terrace needs 8.0 or later"
        )
    name = f"sm_{major}{minor}"
    return f"cuda:{name}" if name in MULTIPROCESSORS else "cuda"


def default_target(gpu: int | None, is_tuned: bool = False) -> str:
    """A source on a GPU that Terrace cannot compile for is still compiled, for the CPU."""
    if gpu is None or not sys.modules["torch"].cuda.is_available():
        return "cpu"
    try:
        cuda_toolkit.find()
        if is_tuned and pipeline.GPU.tuning is None:
            raise UnsupportedError("only models for the CPU can be tuned")
        return target_of(gpu)
    except (ResourceError, UnsupportedError) as error:
        message = f"the model is on cuda:{gpu}, but is compiled for the CPU: {error}"
        warnings.warn(message, stacklevel=4)
        return "cpu"
