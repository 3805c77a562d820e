"""A target is data: every schedule is derived from these few numbers."""

from dataclasses import asdict, dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.errors import IllFormed

_ATTRIBUTE = "terrace.target"


@dataclass(frozen=True)
class Target:
    """The defaults, for IR that names no target, describe x86-64-v3."""

    triple: str = "x86_64-unknown-linux-gnu"
    cpu: str = "x86-64-v3"
    features: str = ""
    vector_bytes: int = 32
    vector_registers: int = 16
    l2_bytes: int = 512 * 1024
    gpus: str = ""
    """NVIDIA architectures, as in `sm_80,sm_90`. With any, the other fields describe the host."""

    def lanes(self, element_bytes: int) -> int:
        return self.vector_bytes // element_bytes

    def panel_width(self, element_bytes: int) -> int:
        """Columns of a register tile: with six rows, it fills three quarters of the registers."""
        return self.lanes(element_bytes) * self.vector_registers // 8

    def attach(self, module: ir.Module) -> None:
        bindings.set_attribute(module.operation, _ATTRIBUTE, asdict(self))

    @staticmethod
    def of(module: ir.Module) -> "Target":
        try:
            return Target(**bindings.get_attribute(module.operation, _ATTRIBUTE, {}))
        except TypeError as error:
            raise IllFormed(f"cannot read the attribute {_ATTRIBUTE}: {error}") from None

    @staticmethod
    def is_attached(module: ir.Module) -> bool:
        return _ATTRIBUTE in module.operation.attributes
