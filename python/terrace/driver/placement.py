"""The GPU that a source is on already, and the target that suits it."""

import sys

from terrace.errors import UnsupportedError
from terrace.frontends.request import Request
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
