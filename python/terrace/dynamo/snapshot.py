"""Noticing that a weight has changed since it was compiled in."""

import torch


def _has_one_owner(tensor: torch.Tensor) -> bool:
    """Storage stops being resizable once NumPy can write to it, which PyTorch would not see.

    Every CUDA tensor claims to be shared. One that another process has cannot be cloned lazily.
    """
    return tensor.untyped_storage().resizable() and (tensor.is_cuda or not tensor.is_shared())


def _shared_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that shares the tensor's memory until either is written, where that is safe."""
    if _has_one_owner(tensor):
        try:
            return torch._lazy_clone(tensor)
        except RuntimeError:  # The memory has an owner other than PyTorch's allocator.
            pass
    return tensor.clone()


def _place_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """`data_ptr` would count as a write."""
    return torch._C._data_address(tensor), tensor.storage_offset(), tensor.stride()


def _bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """As floats, NaN would differ from itself, and -0 would equal 0."""
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().view(integers[tensor.element_size()])


class Snapshot:
    """A tensor's value at one time.

    A version counter misses writes through `.data`, and comparing values takes about as long as
    running the model. But any write to a copy-on-write tensor moves it to another address.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._take(tensor)

    def _take(self, tensor: torch.Tensor) -> None:
        copy = _shared_copy(tensor.detach())
        self._state = copy, _place_of(copy)

    def value(self) -> torch.Tensor:
        """A copy on the CPU."""
        return self._state[0].to("cpu", copy=True, memory_format=torch.contiguous_format)

    def matches(self, tensor: torch.Tensor) -> bool:
        """The tensor has the snapshot's shape and dtype, which Dynamo guards."""
        copy, place = self._state
        if _place_of(tensor) == place:
            return True
        if not torch.equal(_bits_of(tensor), _bits_of(copy)):
            return False
        if _has_one_owner(tensor):
            self._take(tensor)
        return True
