"""The ways in which `Plan.extract` turns a column into ids."""

import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat, SupportsIndex

from google.protobuf import text_format

from sparseprep import _convert
from sparseprep import _messages_pb2 as pb
from sparseprep._errors import InvalidInput

_MAX_PRINTED_CHARACTERS = 200


class Feature:
    """The base class of `Ids`, `Text`, `Hex`, `Buckets`, `Vocabulary` and `Cross`.

    A null, a NaN or an empty string gives no id. `column` defaults to the name of the key.
    """

    def __init__(self, message: pb.Feature, column: str | None = None) -> None:
        if column is not None:
            message.column = _convert.parse_text("column", column)
        self._message = message

    def __eq__(self, other: object) -> bool:
        return self._message == other._message if isinstance(other, Feature) else NotImplemented

    def __hash__(self) -> int:
        return hash((type(self), self._message.column))

    def __repr__(self) -> str:
        return f"<Feature: {summarize_message(self._message)}>"


class Ids(Feature):
    """Integers, booleans, and whole decimals and floats. The id is the value."""

    def __init__(self, *, column: str | None = None) -> None:
        super().__init__(pb.Feature(ids=pb.Feature.Ids()), column)


class Text(Feature):
    """Strings or bytes, split at `separator`. The id is their XXH3-64, as in `xxhash.xxh3_64`."""

    def __init__(self, separator: str | None = None, *, column: str | None = None) -> None:
        if separator is not None and not _convert.parse_text("separator", separator):
            raise InvalidInput("separator is ''; expected at least one character, or None")
        super().__init__(pb.Feature(text=pb.Feature.Text(separator=separator)), column)


class Hex(Feature):
    """Strings of up to 16 hexadecimal digits, after an optional "0x". The id is their value."""

    def __init__(self, *, column: str | None = None) -> None:
        super().__init__(pb.Feature(hex=pb.Feature.Hex()), column)


class Buckets(Feature):
    """Numbers. The id is the count of `boundaries`, which must not decrease, at or below it."""

    def __init__(self, boundaries: Iterable[SupportsFloat], *, column: str | None = None) -> None:
        elements = enumerate(_list_ordered_elements("boundaries", boundaries))
        buckets = pb.Feature.Buckets(boundaries=[_parse_boundary(*each) for each in elements])
        super().__init__(pb.Feature(buckets=buckets), column)


class Vocabulary(Feature):
    """Strings or integers. The id is the value's index in `tokens`, or else `len(tokens)`."""

    def __init__(
        self, tokens: Iterable[str] | Iterable[SupportsIndex], *, column: str | None = None
    ) -> None:
        elements = _list_ordered_elements("tokens", tokens)
        if elements and not isinstance(elements[0], str | bytes):
            vocabulary = pb.Feature.Vocabulary(integers=_convert.parse_ids("tokens", elements))
        else:
            vocabulary = pb.Feature.Vocabulary(strings=_convert.parse_names("tokens", elements))
        super().__init__(pb.Feature(vocabulary=vocabulary), column)


class Cross(Feature):
    """Each combination of the ids of `keys`, the last varying fastest. The id is their XXH64.

    Args:
        keys: Two or more of: another key of `extract`, a feature, or a column to read as `Ids`.
        salt: The seed of XXH64, from 0 to 2**64 - 1.
    """

    def __init__(self, keys: Iterable[str | Feature], salt: SupportsIndex = 0) -> None:
        inputs = [
            pb.Feature(key=_convert.parse_text(f"keys[{index}]", each))
            if isinstance(each, str)
            else _get_message(f"keys[{index}]", each)
            for index, each in enumerate(_list_ordered_elements("keys", keys))
        ]
        if len(inputs) < 2:
            raise InvalidInput(f"keys has {len(inputs)} elements; a cross needs at least 2")
        seed = _convert.parse_integer("salt", salt, _convert.UINT64)
        super().__init__(pb.Feature(cross=pb.Feature.Cross(inputs=inputs, salt=seed)))


def parse_features(features: Mapping[str, Feature | str] | Iterable[str]) -> list[pb.Feature]:
    """Returns a message for each key of the `features` argument of `Plan.extract`."""
    keys = _convert.parse_ordered_names("features", features)
    if not keys:
        raise InvalidInput("features is empty; expected at least one, or None for every column")
    messages = []
    for key in keys:
        feature = features[key] if isinstance(features, Mapping) else Ids()
        if isinstance(feature, str):
            feature = Ids(column=feature)
        message = pb.Feature(key=key)
        message.MergeFrom(_get_message(f"features[{key!r}]", feature))
        _set_default_columns(message, key)
        messages.append(message)
    return messages


def summarize_message(message: Any) -> str:
    """Formats `message` on one line, which is truncated because a vocabulary may be long."""
    text = text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )
    return text if len(text) <= _MAX_PRINTED_CHARACTERS else f"{text[:_MAX_PRINTED_CHARACTERS]} ..."


def _set_default_columns(message: pb.Feature, key: str) -> None:
    """Makes each feature within a cross read the column `key`, unless it names another."""
    for each in message.cross.inputs:
        if each.HasField("cross"):
            _set_default_columns(each, key)
        elif each.WhichOneof("kind") and not each.HasField("column"):
            each.column = key


def _get_message(field: str, feature: object) -> pb.Feature:
    if not isinstance(feature, Feature):
        raise InvalidInput(
            f"{field} is {reprlib.repr(feature)}; expected a name, or a feature such as Text()"
        )
    return feature._message


def _list_ordered_elements(field: str, elements: Iterable[Any]) -> list[Any]:
    if isinstance(elements, set | frozenset):
        raise InvalidInput(f"{field} is a set, whose order is undefined; use a sorted list")
    return _convert.list_elements(field, elements)


def _parse_boundary(index: int, boundary: Any) -> float:
    if isinstance(boundary, numbers.Number) and not isinstance(boundary, bool | complex):
        try:
            return float(boundary)  # type: ignore[arg-type]
        except (OverflowError, ValueError):
            pass
    raise InvalidInput(f"boundaries[{index}] is {reprlib.repr(boundary)}; expected a float64")
