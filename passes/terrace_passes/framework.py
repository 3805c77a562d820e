"""What a pass and a phase are, and how they run."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from torch_mlir import ir

from terrace_dialects import bindings, locations
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_passes import focus
from terrace_passes.target import Target

PHASE = Attribute("phase", str, MODULE)


class PassFailure(Exception):
    """A pass broke, or left IR that does not verify. Either is a fault of the compiler's."""

    def __init__(self, message: str, flag: str, passes_run: int = 0) -> None:
        """`flag` is what `terrace-opt` calls it. If it is a phase, some of its passes have run."""
        super().__init__(message)
        self.flag, self.passes_run = flag, passes_run


def _place_of(error: Exception, module: ir.Module) -> str:
    """Where the pass was, or else where the IR is wrong, or else the kernel that is."""
    if (place := focus.take()) or not isinstance(error, ir.MLIRError):
        return place
    for diagnostic in error.error_diagnostics:
        if place := locations.describe(diagnostic.location):
            return place
    for op in module.body.operations:
        try:
            op.operation.verify()
        except ir.MLIRError:
            return locations.describe(op.location)
    return ""


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    apply: Callable[[ir.Module], None]

    def run(
        self, module: ir.Module, after_each: "Observer | None" = None, verify: bool = True
    ) -> None:
        try:
            self.apply(module)
            if verify:
                module.operation.verify()
        except (IllFormed, NotSupported, MemoryError):
            focus.take()
            raise
        except Exception as error:
            where = f" at {place}" if (place := _place_of(error, module)) else ""
            reason = str(error) or type(error).__name__
            raise PassFailure(f"the pass {self.name} failed{where}: {reason}", self.name) from error
        if after_each:
            after_each(self, module)


def module_pass(apply: Callable[[ir.Module], None]) -> Pass:
    """Make a pass of a function. Its name and its docstring's first line describe the pass."""
    summary = inspect.cleandoc(apply.__doc__ or "").splitlines()[0]
    return Pass(apply.__name__.replace("_", "-"), summary, apply)


def target_pass(apply: Callable[[ir.Module, Target], None]) -> Callable[[type[Target]], Pass]:
    """Like `module_pass`, for one that every back end runs, each with its own kind of target."""
    named = module_pass(apply)  # type: ignore[arg-type]
    return lambda kind: replace(named, apply=lambda module: apply(module, kind.of(module)))


def upstream(pipeline: str) -> Pass:
    return Pass(pipeline, "", lambda module: bindings.run_upstream(pipeline, module))


Observer = Callable[[Pass, ir.Module], None]


@dataclass(frozen=True)
class Phase:
    name: str
    passes: Sequence[Pass]
    leaves: Collection[str]
    """The dialects and single ops that may remain."""

    def run(
        self, module: ir.Module, after_each: Observer | None = None, verify_each: bool = True
    ) -> None:
        """The result is always verified. Doing that after each pass takes as long as the passes."""
        for number, each in enumerate(self.passes, start=1):
            each.run(module, after_each, verify_each or number == len(self.passes))
        for name, op in bindings.first_of_each_kind(module.operation).items():
            if name not in self.leaves and name.partition(".")[0] not in self.leaves:
                place = locations.describe(op.location) or "an unknown place"
                message = f"the phase {self.name} left {name}, from {place}"
                raise PassFailure(message, f"terrace-{self.name}", len(self.passes))
        PHASE.set(module, self.name)


def finished_phase(module: ir.Module) -> str:
    return PHASE.get(module) or "import"
