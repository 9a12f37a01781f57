"""The client's exceptions."""

import copy
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

if TYPE_CHECKING:
    from sparseprep._native import Failure

_ErrorT = TypeVar("_ErrorT", bound="Error")
_STATUS_CODES: dict[Any, grpc.StatusCode] = {code.value[0]: code for code in grpc.StatusCode}


class Error(Exception):
    """A call failed. `code` is its gRPC status, or None if it failed before reaching gRPC."""

    # The server's `sparseprep-reject-reason` trailer.
    _reject_reason: str | None = None

    def __init__(self, message: str, code: grpc.StatusCode | None = None) -> None:
        super().__init__(message)
        self.code = code


class InvalidInput(Error, ValueError):  # noqa: N818
    """A batch, a table, a plan or an option is invalid. The message names it and what was expected.

    Attributes:
        batch: The index of the invalid batch or table among the call's, or None.
        key: The name of the invalid key or column, or None.
        row: The row index within that batch and key, or None. For an inverse index, it is the
            sample index.
    """

    def __init__(
        self,
        message: str,
        code: grpc.StatusCode | None = None,
        *,
        batch: int | None = None,
        key: str | None = None,
        row: int | None = None,
    ) -> None:
        super().__init__(message, code)
        self.batch = batch
        self.key = key
        self.row = row


def copy_with_message(error: _ErrorT, message: str) -> _ErrorT:
    """The copy has the type and attributes of `error`, but no traceback or cause."""
    error = copy.copy(error)
    error.args = (message,)
    return error


def convert_failure(failure: "Failure") -> Error:
    """Returns the exception for a failure of the native module."""
    number, message, batch, key, row = failure
    code = _STATUS_CODES[number]
    if code is grpc.StatusCode.INVALID_ARGUMENT:
        return InvalidInput(message, code, batch=batch, key=key, row=row)
    return Error(f"the engine failed the call with {code.name}: {message}", code)


def make_closed_error(address: str) -> Error:
    return Error(f"the client of {address} is closed", grpc.StatusCode.CANCELLED)


def make_timeout_error(address: str, timeout: float) -> Error:
    message = f"sparseprep at {address} did not answer within {timeout:g} s"
    return Error(message, grpc.StatusCode.DEADLINE_EXCEEDED)
