"""What an imported model is, as one digest."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch_mlir import ir

from terrace.loading.native import usable_cores
from terrace_dialects import program
from terrace_dialects.workspace import Workspace


def _digest(array: np.ndarray) -> bytes:
    digest = hashlib.sha256(repr((array.shape, array.dtype.name)).encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.digest()


def _digests(weights: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(weights, pool.map(_digest, weights.values()), strict=True))


def _is_borrowed(array: np.ndarray) -> bool:
    """Whether its memory is a mapped file's or a framework's, which others can write to."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return not isinstance(owner, bytes | None)


class ModelDigest:
    def __init__(self, module: ir.Module) -> None:
        """The imported IR states the model, its shapes and its target, but not its weights."""
        weights = dict(Workspace.current().weights.items())
        self._borrowed = {key: array for key, array in weights.items() if _is_borrowed(array)}
        self._digests = _digests(weights)
        self.text = hashlib.sha256(f"{program.to_text(module)}{self._digests}".encode()).hexdigest()

    def still_holds(self) -> bool:
        """Weights are not copied, so a training step or an export may have changed them since."""
        return _digests(self._borrowed).items() <= self._digests.items()
