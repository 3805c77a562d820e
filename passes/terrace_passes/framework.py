"""What a pass and a phase are, and how they run."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from torch_mlir import ir

from terrace_dialects import bindings, locations
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_passes.target import Target

_PHASE = "terrace.phase"


class PassFailure(Exception):
    """A pass broke, or left IR that does not verify. Either is a fault of the compiler's."""


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    apply: Callable[[ir.Module], None]
    device: str | None = None
    """`cpu` or `gpu`, if a phase runs it only for such targets."""

    def run(self, module: ir.Module, after_each: "Observer | None" = None) -> None:
        try:
            self.apply(module)
            module.operation.verify()
        except (IllFormed, NotSupported):
            raise
        except Exception as error:
            raise PassFailure(f"the pass {self.name} failed: {error}") from error
        if after_each:
            after_each(self, module)


def module_pass(apply: Callable[[ir.Module], None]) -> Pass:
    """Make a pass of a function. Its name and its docstring's first line describe the pass."""
    summary = inspect.cleandoc(apply.__doc__ or "").splitlines()[0]
    return Pass(apply.__name__.replace("_", "-"), summary, apply)


def upstream(pipeline: str) -> Pass:
    return Pass(pipeline, "", lambda module: bindings.run_upstream(pipeline, module))


def on_cpu(step: Pass) -> Pass:
    return replace(step, device="cpu")


def on_gpu(step: Pass) -> Pass:
    return replace(step, device="gpu")


Observer = Callable[[Pass, ir.Module], None]


@dataclass(frozen=True)
class Phase:
    name: str
    passes: Sequence[Pass]
    leaves: Collection[str]
    """The dialects and single ops that may remain."""

    def run(self, module: ir.Module, after_each: Observer | None = None) -> None:
        device = "gpu" if Target.of(module).gpus else "cpu"
        for step in self.passes:
            if step.device in (None, device):
                step.run(module, after_each)
        for op in bindings.walk(module.operation):
            name = bindings.op_name(op)
            if name not in self.leaves and name.partition(".")[0] not in self.leaves:
                place = locations.describe(op.location) or "an unknown place"
                raise PassFailure(f"the phase {self.name} left {name}, from {place}")
        bindings.set_attribute(module.operation, _PHASE, self.name)


def finished_phase(module: ir.Module) -> str:
    return bindings.get_attribute(module.operation, _PHASE, "import")
