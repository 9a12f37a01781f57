"""Converts a `Plan` message to and from its JSON form, which users store with checkpoints.

Protobuf's parser accepts some malformed documents and changes their meaning: it reads `[]` as an
empty message, truncates 1.5 to an enum value, rounds large floats, and lets `padTo` overwrite
`pad_to`. So the document is validated against the descriptors first.
"""

import json
import re
import reprlib
from collections import Counter
from typing import Any, NoReturn

from google.protobuf import json_format

from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput

_BYTE_ORDER_MARK = "\ufeff"
_DECIMAL_INTEGER = re.compile(r"-?[0-9]+")
# A float of this magnitude may have been rounded from another integer.
_MIN_INEXACT_FLOAT = 2.0**53


def format_plan(message: pb.Plan) -> str:
    document = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return json.dumps(document, ensure_ascii=False, indent=2, sort_keys=True)


def parse_plan(text: str | bytes) -> pb.Plan:
    document = _load_document(text)
    try:
        _check_message(document, pb.Plan.DESCRIPTOR, "plan")
        message = json_format.ParseDict(document, pb.Plan())
    except (json_format.ParseError, OverflowError, RecursionError) as error:
        raise InvalidInput(f"plan is invalid: {error}") from None
    for index, stage in enumerate(message.stages):
        if stage.WhichOneof("op") is None:
            names = ", ".join(field.name for field in pb.Stage.DESCRIPTOR.fields)
            raise InvalidInput(f"plan.stages[{index}] is empty; expected one of {names}")
    return message


def _load_document(text: str | bytes) -> Any:
    if not isinstance(text, str | bytes | bytearray):
        raise InvalidInput(f"text has type {type(text).__name__}; expected JSON as str or bytes")
    try:
        decoded = text if isinstance(text, str) else text.decode()
        return json.loads(decoded.removeprefix(_BYTE_ORDER_MARK), object_pairs_hook=_build_object)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"plan is not valid JSON: {error}") from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {name!r}")
    return members


# Descriptors are annotated as `Any`, because each protobuf implementation has its own classes.
def _check_message(value: Any, descriptor: Any, path: str) -> None:
    if not isinstance(value, dict):
        _reject_value(path, value, "an object")
    fields = {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
    for name, member in value.items():
        if (field := fields.get(name)) is None:
            names = ", ".join(each.name for each in descriptor.fields)
            expected = f"one of {names}" if names else "no fields"
            raise InvalidInput(f"{path} has the unknown field {name!r}; expected {expected}")
        if name != field.name and field.name in value:
            raise InvalidInput(f"{path} has the duplicate keys {field.name!r} and {name!r}")
        if member is not None:  # In protobuf's JSON, null is the same as an omitted field.
            _check_field(member, field, f"{path}.{name}")


def _check_field(value: Any, field: Any, path: str) -> None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        if not isinstance(value, dict):
            _reject_value(path, value, "an object")
        value_field = field.message_type.fields_by_name["value"]
        for key, element in value.items():
            _check_element(element, value_field, f"{path}[{key!r}]")
    elif field.default_value == []:  # No attribute for "repeated" exists in every protobuf release.
        if not isinstance(value, list):
            _reject_value(path, value, "an array")
        for index, element in enumerate(value):
            _check_element(element, field, f"{path}[{index}]")
    else:
        _check_element(value, field, path)


def _check_element(value: Any, field: Any, path: str) -> None:
    if field.message_type:
        _check_message(value, field.message_type, path)
    elif field.enum_type:
        names = [each.name for each in field.enum_type.values]
        numbers = [each.number for each in field.enum_type.values]
        if value not in (numbers if type(value) is int else names):
            _reject_value(path, value, " or ".join(map(repr, names)))
    elif field.type == field.TYPE_STRING:
        if not isinstance(value, str):
            _reject_value(path, value, "a string")
    elif field.type == field.TYPE_DOUBLE:
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            _reject_value(path, value, "a number")
    elif field.type in (field.TYPE_INT64, field.TYPE_UINT64) and not _is_exact_integer(value):
        _reject_value(path, value, "an integer, or a string of its decimal digits")


def _is_exact_integer(value: object) -> bool:
    if isinstance(value, str):
        return _DECIMAL_INTEGER.fullmatch(value) is not None
    if isinstance(value, float):
        return value.is_integer() and abs(value) < _MIN_INEXACT_FLOAT
    return type(value) is int


def _reject_value(path: str, value: object, expected: str) -> NoReturn:
    raise InvalidInput(f"{path} is {reprlib.repr(value)}; expected {expected}")
