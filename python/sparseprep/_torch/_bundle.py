"""Moves several tensors between devices in one buffer, and so in one copy."""

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

# The byte alignment of each tensor in a buffer, which suffices for any vector load.
_ALIGNMENT = 64
# Most tensors that cannot be narrowed have a large element among this many first ones.
_PREFIX_SIZE = 4096
_NARROW_DTYPES = (torch.uint8, torch.int32)


class _Field(NamedTuple):
    """The position of one tensor in a buffer. `start` and `end` are byte offsets."""

    start: int
    end: int
    dtype: torch.dtype
    shape: tuple[int, ...]


class TensorBundle:
    """Tensors that are either separate and on the CPU, or packed in one buffer on any device.

    Packing stores each integer tensor as uint8 or int32 if its elements fit. So a reader must
    convert a tensor to the dtype that it needs: torch would treat a uint8 index as a mask.

    Attributes:
        buffer: The bytes that `tensors` view, or None if they are separate.
    """

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.tensors = tensors
        self.buffer: torch.Tensor | None = None

    def allocate_like(self, device: torch.device | str, pin_memory: bool = False) -> "TensorBundle":
        """Returns an uninitialized packed bundle, into which this one can be copied."""
        size = self._fields[-1].end
        buffer = torch.empty(size, dtype=torch.uint8, device=device, pin_memory=pin_memory)
        return _view_buffer(buffer, self._fields)

    def copy_into(self, destination: "TensorBundle", non_blocking: bool = False) -> "TensorBundle":
        """Returns a copy on the device of `destination`, in its buffer if the layouts are equal."""
        buffer = destination.buffer
        if buffer is None or destination._fields != self._fields:
            return self.copy_into(self.allocate_like(destination.tensors[0].device), non_blocking)
        if self.buffer is not None:
            buffer.copy_(self.buffer, non_blocking=non_blocking)
        elif buffer.is_cpu:
            for target, source in zip(destination.tensors, self.tensors, strict=True):
                target.copy_(source)
        else:
            self._pack(pin_memory=buffer.is_cuda).copy_into(destination, non_blocking)
        return destination

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "TensorBundle":
        if self.buffer is not None:
            return _view_buffer(self.buffer.to(device, non_blocking=non_blocking), self._fields)
        if torch.device(device).type == "cpu":
            return self
        return self.copy_into(self.allocate_like(device), non_blocking)

    def pin_memory(self) -> "TensorBundle":
        if self.buffer is None:
            return self._pack(pin_memory=True)
        return _view_buffer(self.buffer.pin_memory(), self._fields)

    def record_stream(self, stream: torch.Stream) -> None:
        # Separate tensors are on the CPU, whose allocator has no streams.
        if self.buffer is not None:
            self.buffer.record_stream(stream)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a view would serialize its whole storage, once for each view.
        if self.buffer is None:
            return TensorBundle, (self.tensors,)
        return _view_buffer, (self.buffer, self._fields)

    def _pack(self, pin_memory: bool) -> "TensorBundle":
        return self.copy_into(self.allocate_like("cpu", pin_memory))

    @cached_property
    def _fields(self) -> list[_Field]:
        fields, end = [], 0
        for tensor in self.tensors:
            dtype, shape = _choose_dtype(tensor), tuple(tensor.shape)
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            end = start + prod(shape) * dtype.itemsize
            fields.append(_Field(start, end, dtype, shape))
        return fields


def _view_buffer(buffer: torch.Tensor, fields: list[_Field]) -> TensorBundle:
    bundle = TensorBundle(
        [buffer[start:end].view(dtype).view(shape) for start, end, dtype, shape in fields]
    )
    bundle.buffer, bundle._fields = buffer, fields
    return bundle


def _choose_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Returns the narrowest dtype that can store the elements of `tensor`."""
    if tensor.dtype not in (torch.int32, torch.int64):
        return tensor.dtype
    elements = tensor.numpy().reshape(-1)
    for part in (elements[:_PREFIX_SIZE], elements):
        # The result has the highest bit of any element, and is negative if any element is.
        bits = int(np.bitwise_or.reduce(part))
        fitting_dtypes = (each for each in _NARROW_DTYPES if 0 <= bits <= torch.iinfo(each).max)
        if (dtype := next(fitting_dtypes, tensor.dtype)) == tensor.dtype:
            break
    return dtype
