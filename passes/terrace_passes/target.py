"""A target is data: a processor for the host function, and what can multiply on it or beside it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal, Self

from torch_mlir import ir

from terrace_dialects import attributes
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import I8, DType
from terrace_dialects.errors import IllFormed

TARGET = Attribute("target", dict[str, int | str], MODULE)

Major = Literal["k", "mn"]
"""Which of a factor's elements are neighbours in memory: those along the sum, or across it."""


@dataclass(frozen=True)
class Instruction:
    """One way to multiply. A back end has an emitter of the same name."""

    name: str
    factors: DType
    total: DType
    shape: tuple[int, int, int]
    """Its least rows, columns and terms."""
    majors: tuple[Major, ...]
    """The layouts in which it can take a factor, the best first."""
    throughput: float
    """Multiply-adds in a cycle of one core or multiprocessor."""


@dataclass(frozen=True)
class Target:
    """The defaults, for IR that names no target, describe x86-64-v3."""

    triple: str = "x86_64-unknown-linux-gnu"
    cpu: str = "x86-64-v3"
    features: str = ""

    @property
    def name(self) -> str:
        return self.cpu

    @property
    def instructions(self) -> Sequence[Instruction]:
        """The fastest first."""
        raise NotImplementedError

    @property
    def activation_levels(self) -> tuple[DType, ...]:
        """The 8-bit types of a left factor, or none if integers are no faster here than floats."""
        return ()

    @property
    def weight_levels(self) -> DType:
        """The 8-bit type of weights in blocks, whose left factor is then signed."""
        return I8

    def attach(self, module: ir.Module) -> None:
        TARGET.set(module, asdict(self))

    @classmethod
    def of(cls, module: ir.Module) -> Self:
        given = TARGET.get(module) or {}
        own = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        try:
            return attributes.convert(own, cls)
        except TypeError as error:
            raise IllFormed(f"cannot read the attribute {TARGET.name}: {error}") from None
