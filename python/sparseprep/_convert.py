"""Converts arguments to native, contiguous arrays and plain values, or raises `InvalidInput`."""

import numbers
import operator
import reprlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparseprep._errors import InvalidInput

# int32 or int64.
Integers: TypeAlias = NDArray[np.signedinteger[Any]]
Floats: TypeAlias = NDArray[np.float32]

INT64 = range(-(2**63), 2**63)
UINT64 = range(2**64)
# The signed and the unsigned reading of a 64-bit pattern.
_IDS = range(INT64.start, UINT64.stop)
LISTS = (list, tuple, range)
_NATIVE_DTYPES = frozenset([np.dtype(np.int64), np.dtype(np.int32)])

# gRPC treats a far longer timeout as expired.
_MAX_TIMEOUT_SECONDS = 365 * 24 * 3600.0


def parse_timeout(seconds: float, field: str = "timeout") -> float:
    is_number = isinstance(seconds, float | int | numbers.Real) and not isinstance(seconds, bool)
    if not is_number or seconds != seconds:
        raise InvalidInput(f"{field} is {seconds!r}; expected seconds, or math.inf")
    return float(min(seconds, _MAX_TIMEOUT_SECONDS))


def parse_boolean(field: str, value: object) -> bool:
    """Unlike `bool`, rejects values such as "false" or a list, which would be read as True."""
    if type(value) is bool:
        return value
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise InvalidInput(f"{field} is {value!r}; expected True or False")


def parse_integer(field: str, value: SupportsIndex, valid_range: range = INT64) -> int:
    # A range tests membership with big-integer arithmetic, which small calls notice.
    if type(value) is int and valid_range.start <= value < valid_range.stop:
        return value
    try:
        number = None if isinstance(value, bool | np.bool_) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise InvalidInput(f"{field} is {value!r}; expected an integer")
    if number not in valid_range:
        dtype = {INT64: "int64", UINT64: "uint64", _IDS: "int64 or uint64"}[valid_range]
        raise InvalidInput(f"{field} is {number}, which does not fit in {dtype}")
    return number


def list_elements(field: str, elements: Iterable[Any]) -> list[Any]:
    """Returns the elements of an iterable, or of an array of any library, as Python objects."""
    if hasattr(elements, "__array__"):
        array = _to_array(field, elements)  # type: ignore[arg-type]
        if array.ndim != 1:
            raise InvalidInput(f"{field} has shape {array.shape}; expected one dimension")
        return list(array.tolist())
    if isinstance(elements, str | bytes | Mapping) or not isinstance(elements, Iterable):
        raise InvalidInput(f"{field} is {reprlib.repr(elements)}; expected a list or an array")
    return list(elements)


def parse_ids(field: str, ids: Iterable[SupportsIndex]) -> list[int]:
    """Returns the int64 with the bit pattern of each signed or unsigned id."""
    parsed = (parse_integer(f"{field}[{index}]", each, _IDS) for index, each in enumerate(ids))
    return [each if each < INT64.stop else each - UINT64.stop for each in parsed]


def parse_names(field: str, keys: Iterable[str]) -> list[str]:
    if type(keys) is not list and (isinstance(keys, str | bytes) or not isinstance(keys, Iterable)):
        raise InvalidInput(f"{field} is {keys!r}; expected a list of names")
    result = list(keys)
    try:
        "".join(result).encode()
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidInput(f"{field} must be names that UTF-8 can encode: {error}") from None
    return result


def parse_text(field: str, text: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{field} is {reprlib.repr(text)}; expected a str")
    return parse_names(field, [text])[0]


def parse_ordered_names(field: str, keys: Iterable[str]) -> list[str]:
    if type(keys) is not list and isinstance(keys, set | frozenset):
        raise InvalidInput(f"{field} is a set, whose order differs between processes; use a list")
    return parse_names(field, keys)


def is_flat_integers(data: object) -> TypeGuard[Integers]:
    """Whether `data` is a contiguous 1-D int32 or int64 array, which needs no conversion."""
    return (
        type(data) is np.ndarray
        and data.ndim == 1
        and data.dtype in _NATIVE_DTYPES
        and data.flags.c_contiguous
    )


def to_integer_array(field: str, data: ArrayLike) -> Integers:
    """Returns int32 if the array's dtype fits in that, else (and for lists) int64."""
    array = _to_array(field, data)
    is_list = isinstance(data, LISTS)
    if array.dtype in _NATIVE_DTYPES and not is_list:
        return np.ascontiguousarray(array)

    if array.dtype.kind in "biu":
        if not np.can_cast(array.dtype, np.int64) and array.size:
            parse_integer(f"{field}[{array.argmax()}]", array.max())
        fits_int32 = np.can_cast(array.dtype, np.int32) and not is_list
        return np.ascontiguousarray(array, np.int32 if fits_int32 else np.int64)

    if is_list or array.dtype == object or array.size == 0:
        # NumPy infers float64 for an empty list and for some mixes of large integers.
        items = np.array(data if is_list else array, dtype=object)
        exact = [parse_integer(f"{field}[{i}]", item) for i, item in enumerate(items.flat)]
        return np.array(exact, np.int64).reshape(items.shape)

    raise InvalidInput(f"{field} has dtype {array.dtype}; expected integers")


def to_id_array(field: str, data: ArrayLike) -> tuple[Integers, bool]:
    """Like `to_integer_array`, but reads uint64 as int64 bit patterns, and returns if it did.

    Python integers are uint64 if one of them needs that.
    """
    array = _to_array(field, data)
    is_list = isinstance(data, LISTS)
    if array.dtype == object or (is_list and array.dtype.kind == "f"):
        # NumPy infers float64 for a list with integers on both sides of 2**63.
        items = np.array(data if is_list else array, dtype=object)
        if any(isinstance(item, int | np.integer) and item >= 2**63 for item in items.flat):
            exact = [parse_integer(f"{field}[{i}]", x, UINT64) for i, x in enumerate(items.flat)]
            array = np.array(exact, np.uint64).reshape(items.shape)
    if array.dtype.kind == "u" and array.itemsize == 8:
        return np.ascontiguousarray(array, np.uint64).view(np.int64), True
    return to_integer_array(field, data if is_list else array), False


def to_float_array(field: str, data: ArrayLike) -> Floats:
    """Rounds to float32. Raises `InvalidInput` on overflow."""
    tensor: Any = data
    if is_tensor(tensor) and tensor.is_floating_point() and tensor.element_size() < 4:
        data = tensor.float()  # NumPy has no bfloat16.
    array = _to_array(field, data)
    if array.dtype == np.float32:
        return np.ascontiguousarray(array)
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"{field} has dtype {array.dtype}; expected real numbers")
    try:
        with np.errstate(over="raise", under="ignore"):
            return np.ascontiguousarray(array, np.float32)
    except FloatingPointError:
        raise InvalidInput(f"{field} contains a number that does not fit in float32") from None


def _to_array(field: str, data: ArrayLike) -> NDArray[Any]:
    if type(data) is np.ndarray and data.ndim:
        return data
    if isinstance(data, np.ma.MaskedArray) and np.ma.getmaskarray(data).any():
        raise InvalidInput(f"{field} has masked elements; fill or remove them")
    # `null_count` is a method in Polars and an int in pyarrow. NumPy would convert nulls to NaN.
    if (nulls := getattr(data, "null_count", 0)) and (not callable(nulls) or nulls()):
        raise InvalidInput(f"{field} has nulls; fill or remove them")
    try:
        array = _from_tensor(data) if is_tensor(data) else np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:  # For example, a ragged list.
        raise InvalidInput(f"{field} is not usable as an array: {error}") from error
    if array.ndim == 0:
        raise InvalidInput(f"{field} has type {type(data).__name__}; expected a list or an array")
    return array


def is_tensor(data: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def _from_tensor(tensor: Any) -> NDArray[Any]:
    if tensor.is_floating_point() and not tensor.numel():
        return np.empty(tensor.shape)  # NumPy has no bfloat16.
    if tensor.requires_grad:
        raise ValueError("no gradient can pass through a batch; use .detach() if none is needed")
    array: NDArray[Any] = tensor.to_dense().numpy(force=True)
    return array
