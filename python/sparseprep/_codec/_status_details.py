"""Reads an error's location from gRPC's `grpc-status-details-bin` trailer.

The trailer is a `google.rpc.Status` that contains a `google.rpc.ErrorInfo`. Generated classes
would conflict with a user's own copy of those messages in protobuf's default descriptor pool.
"""

import re
from typing import NamedTuple

from sparseprep._codec._wire import read_field

# Field numbers of google.rpc.Status, google.protobuf.Any, google.rpc.ErrorInfo and a map entry.
_STATUS_DETAILS = 3
_ANY_TYPE_URL, _ANY_VALUE = 1, 2
_INFO_DOMAIN, _INFO_METADATA = 2, 3
_ENTRY_KEY, _ENTRY_VALUE = 1, 2

_ERROR_INFO_TYPE_URL = b"type.googleapis.com/google.rpc.ErrorInfo"
_DOMAIN = b"sparseprep"


class ErrorLocation(NamedTuple):
    batch: int | None = None
    key: str | None = None
    row: int | None = None


def decode_status_details(details: bytes) -> ErrorLocation:
    """The location is empty if `details` is malformed or has no ErrorInfo from sparseprep."""
    for detail in _read_repeated_field(details, _STATUS_DETAILS):
        if _read_singular_field(detail, _ANY_TYPE_URL) != _ERROR_INFO_TYPE_URL:
            continue
        info = _read_singular_field(detail, _ANY_VALUE)
        if _read_singular_field(info, _INFO_DOMAIN) == _DOMAIN:
            return _decode_error_info(info)
    return ErrorLocation()


def _decode_error_info(info: bytes) -> ErrorLocation:
    metadata = {
        _read_singular_field(entry, _ENTRY_KEY): _read_singular_field(entry, _ENTRY_VALUE)
        for entry in _read_repeated_field(info, _INFO_METADATA)
    }
    try:
        key = metadata[b"key"].decode()
    except (KeyError, UnicodeDecodeError):
        key = None
    batch, row = (_parse_index(metadata.get(name, b"")) for name in (b"batch", b"row"))
    return ErrorLocation(batch, key, row)


def _parse_index(text: bytes) -> int | None:
    return int(text) if re.fullmatch(rb"[0-9]{1,19}", text) else None


def _read_repeated_field(message: bytes, number: int) -> list[bytes]:
    """Returns the values of the field `number`, or none if `message` is malformed."""
    values, offset = [], 0
    while offset < len(message):
        if (field := read_field(message, offset, len(message))) is None:
            return []
        field_number, start, offset = field
        if field_number == number:
            values.append(message[start:offset])
    return values


def _read_singular_field(message: bytes, number: int) -> bytes:
    values = _read_repeated_field(message, number)
    return values[-1] if values else b""
