"""Validates a reply's tensors, and returns each as a view or one copy of the received bytes."""

from typing import Any, TypeAlias

import grpc
import numpy as np
from numpy.typing import NDArray

from sparseprep import _messages_pb2 as pb
from sparseprep._codec import _wire
from sparseprep._errors import Error
from sparseprep._narrow_array import WIDE_DTYPES, Allocate

# The ranges of the bytes fields that bypassed protobuf, by the names of the tensor and its field.
LargeFields: TypeAlias = dict[tuple[str, str], slice]

# Arrays with fewer elements do not come from `allocate`.
_MIN_ALLOCATED_ELEMENTS = 8192
_GAPS_PER_CHUNK = 32768

# The dtype of the stored elements, for each valid pair of dtype and encoding.
_STORED_DTYPES = {
    (dtype, encoding): _wire.get_stored_dtype(dtype, encoding)
    for dtype in _wire.DTYPES
    for encoding in (pb.ENCODING_PLAIN, *_wire.ENCODINGS)
    if dtype != pb.DTYPE_FLOAT32 or encoding == pb.ENCODING_PLAIN
}
# The dtype of an array that may stay narrow, for each pair that fits in its narrow dtype.
_NARROW_DTYPES = {
    (dtype, encoding): narrow_dtype
    for (dtype, encoding), stored_dtype in _STORED_DTYPES.items()
    for narrow_dtype, wide_dtype in WIDE_DTYPES.items()
    if wide_dtype == _wire.DTYPES[dtype] and np.can_cast(stored_dtype, narrow_dtype)
}


def make_malformed_error(cause: str) -> Error:
    return Error(f"the server's reply is malformed: {cause}", grpc.StatusCode.INTERNAL)


class TensorDecoder:
    """Decodes the tensors of one reply.

    An array that needs no conversion is a view of `shared`, or of `received` if that is writable.
    """

    def __init__(
        self,
        received: NDArray[np.uint8],
        large_fields: LargeFields,
        shared: NDArray[np.uint8],
        allocate: Allocate,
    ) -> None:
        self._received = received
        self._large_fields = large_fields
        self._shared = shared
        self._allocate = allocate

    def decode(
        self,
        tensor: pb.Tensor,
        name: str,
        dtype: pb.DType,
        size: int,
        *,
        exact: bool = True,
        keep_narrow: bool = False,
    ) -> NDArray[Any]:
        """Requires `dtype`, and `size` elements, or at most that many if not `exact`.

        With `keep_narrow`, the array has the narrow form of `dtype` if its encoding fits in that.
        """
        encoding = tensor.encoding
        if tensor.dtype != dtype:
            expected = pb.DType.Name(dtype)
            raise make_malformed_error(f"{name} has dtype {tensor.dtype}; expected {expected}")
        if (stored_dtype := _STORED_DTYPES.get((dtype, encoding))) is None:
            raise make_malformed_error(f"{name} has encoding {encoding}, invalid for its dtype")
        if tensor.int32s or tensor.int64s or tensor.floats:
            raise make_malformed_error(f"{name} has typed elements, which were not requested")

        data: Any = tensor.raw
        if raw_range := None if data else self._large_fields.get((name, "raw")):
            data = self._received.data[raw_range]
        gaps: Any = tensor.gaps
        if gaps_range := None if gaps else self._large_fields.get((name, "gaps")):
            gaps = self._received.data[gaps_range]
        if is_shared := tensor.HasField("shared"):
            if data or gaps:
                raise make_malformed_error(f"{name} is shared, but has raw or gaps")
            data = self._view_shared(tensor.shared, name, stored_dtype.itemsize)
        count, remainder = divmod(len(data), stored_dtype.itemsize)
        if remainder:
            raise make_malformed_error(
                f"{name} has {len(data)} bytes; expected a multiple of {stored_dtype.itemsize}"
            )
        # A sparse tensor omits zeros. Each gap is the index distance to the next stored element.
        if gaps:
            if dtype != pb.DTYPE_INT32:
                raise make_malformed_error(f"{name} has gaps, but is not int32")
            if len(gaps) != count:
                raise make_malformed_error(f"{name} has {len(gaps)} gaps for {count} elements")
            # The last element is always stored.
            count = int(np.frombuffer(gaps, np.uint8).sum(dtype=np.uint64)) + 1
        if count > size or (exact and count < size):
            expected = str(size) if exact else f"at most {size}"
            raise make_malformed_error(f"{name} has {count} elements; expected {expected}")

        result_dtype = _wire.DTYPES[dtype]
        if keep_narrow:
            result_dtype = _NARROW_DTYPES.get((dtype, encoding), result_dtype)
        if is_shared and stored_dtype == result_dtype:
            view: NDArray[Any] = data.view(result_dtype)
            return view
        if raw_range and not gaps and stored_dtype == result_dtype and not data.readonly:
            return _align_in_place(self._received, raw_range, result_dtype)
        elements = np.frombuffer(data, stored_dtype)
        may_overflow = encoding == pb.ENCODING_UINT32 and dtype == pb.DTYPE_INT32
        if may_overflow and elements.max(initial=0) >= 2**31:
            raise make_malformed_error(f"{name} has an element that does not fit in int32")
        if gaps:
            dense = self._allocate(count, result_dtype)
            _expand_sparse(np.frombuffer(gaps, np.uint8), elements, dense)
            return dense
        # This is the only copy. It makes the array aligned and writable.
        if count < _MIN_ALLOCATED_ELEMENTS:
            return elements.astype(result_dtype)
        array = self._allocate(count, result_dtype)
        array[:] = elements
        return array

    def _view_shared(self, extent: pb.SharedRange, name: str, alignment: int) -> NDArray[np.uint8]:
        start, end = extent.offset, extent.offset + extent.size
        if end > self._shared.size or start % alignment:
            raise make_malformed_error(
                f"{name} is at bytes {start} to {end} of shared memory; expected a range within "
                f"{self._shared.size} bytes, aligned to {alignment}"
            )
        return self._shared[start:end]


def _align_in_place(
    received: NDArray[np.uint8], raw_range: slice, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Returns an aligned view of a large `raw` field, at half the memory traffic of a copy.

    It moves the elements back by up to 7 bytes, over headers that were already parsed. Those of
    the field and of its tensor have at least 4 bytes each.
    """
    elements = received[raw_range]
    if shift := elements.ctypes.data % dtype.itemsize:
        aligned = received[raw_range.start - shift : raw_range.stop - shift]
        aligned[:] = elements
        elements = aligned
    return elements.view(dtype)


def _expand_sparse(gaps: NDArray[np.uint8], elements: NDArray[Any], dense: NDArray[Any]) -> None:
    """Writes `elements` to `dense` at the cumulative sums of `gaps`, and zeros elsewhere.

    It processes chunks, so that the 64-bit indices and the zeroed range stay in cache.
    """
    dense[0] = 0
    for start in range(0, gaps.size, _GAPS_PER_CHUNK):
        chunk = slice(start, start + _GAPS_PER_CHUNK)
        indices = np.cumsum(gaps[chunk], dtype=np.intp)
        dense[1 : indices[-1] + 1].view(np.uint8).fill(0)  # Filling bytes is a memset.
        dense[indices] = elements[chunk].astype(dense.dtype, copy=False)
        dense = dense[indices[-1] :]
