"""The forms that the plans and items of `process` and `map` may take."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Protocol, TypeAlias

from sparseprep import _convert
from sparseprep._batch import Batch, align_empty_batches
from sparseprep._errors import InvalidInput
from sparseprep._plan import Plan
from sparseprep._result import Result, Step
from sparseprep._tables._import import import_tables, is_table

# Plans by the caller's name for each. A single plan passed without a dict has the name None.
Plans = dict[Any, Plan]
# One call's `_native.Table` objects if its plan has `extract`, and otherwise its `Batch` objects.
Inputs: TypeAlias = list[Any]


class Table(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data: TypeAlias = Batch | Table | Iterable[Batch] | Iterable[Table]


class Item(NamedTuple):
    """One step's inputs for each of the plans, and the caller's `extra` value."""

    inputs: dict[Any, Inputs]
    extra: Any


def parse_process_arguments(
    plan: Plan, data: Data, offsets: bool, key_health: bool
) -> tuple[list[Any], bool, bool]:
    """Checks the type of `plan`, and returns the other arguments, parsed. It reads no table."""
    if not isinstance(plan, Plan):
        raise InvalidInput(f"plan has type {type(plan).__name__}; expected a Plan")
    offsets = _convert.parse_boolean("offsets", offsets)
    key_health = _convert.parse_boolean("key_health", key_health)
    return _list_data(plan, data), offsets, key_health


def read_inputs(plan: Plan, data: list[Any]) -> Inputs:
    """Takes the list from `parse_process_arguments`."""
    return import_tables(plan, data) if plan._takes_tables else data


def parse_plans(value: Plan | Mapping[str, Plan]) -> Plans:
    if isinstance(value, Plan):
        return {None: value}
    if not isinstance(value, Mapping) or not value:
        raise InvalidInput(
            f"plan has type {type(value).__name__}; expected a Plan, or a dict of one or more"
        )
    for name, plan in value.items():
        if not isinstance(name, str) or not isinstance(plan, Plan):
            kind = type(plan).__name__
            raise InvalidInput(f"plan {name!r} has type {kind}; expected a Plan under each name")
    return dict(value)


def split_item(value: Any, plans: Plans) -> Item:
    extra = value.extra if isinstance(value, Result | Step) else None  # From another `map`.
    if isinstance(value, tuple | list) and not _has_only_inputs(value, plans.get(None)):
        if len(value) != 2:
            kinds = ", ".join(type(each).__name__ for each in value[:8])
            raise InvalidInput(
                f"it contains ({kinds}); expected only batches or tables, or (batch, extra) with "
                "all the rest in extra"
            )
        value, extra = value
    if None in plans:
        return Item({None: _parse_inputs(plans[None], value)}, extra)
    if not isinstance(value, Mapping) or value.keys() != plans.keys():
        actual = list(value) if isinstance(value, Mapping) else f"type {type(value).__name__}"
        raise InvalidInput(
            f"it has {actual}; expected a dict with a batch for each of {list(plans)}"
        )
    return Item({name: _parse_inputs(plan, value[name]) for name, plan in plans.items()}, extra)


def _has_only_inputs(elements: Sequence[Any], plan: Plan | None) -> bool:
    """A DataLoader turns a tuple into a list, so usually only the contents identify a pair."""
    if plan is None or not plan._takes_tables:
        return all(isinstance(each, Batch) for each in elements)
    # The extra may be a frame of labels, and a plan without `merge` takes only one table.
    if isinstance(elements, tuple) and len(elements) == 2 and not plan._has_merge:
        return False
    return all(map(is_table, elements))


def _parse_inputs(plan: Plan, value: Any) -> Inputs:
    return read_inputs(plan, _list_data(plan, value))


def _list_data(plan: Plan, value: Any) -> list[Any]:
    if isinstance(value, Batch) and not plan._takes_tables:
        return [value]
    # Do not iterate over a table or a KeyedJaggedTensor, so that an error names its type.
    is_collection = (
        isinstance(value, (list, Iterable))
        and not isinstance(value, Mapping)
        and not is_table(value)
        and not hasattr(value, "shape")
    )
    elements = list(value) if is_collection else [value]
    if plan._takes_tables:
        _check_tables(elements)
        return elements
    _check_batches(elements)
    return align_empty_batches(elements)


def _check_batches(batches: list[Any]) -> None:
    if all(map(isinstance, batches, repeat(Batch))):
        return
    for index, batch in enumerate(batches):
        if not isinstance(batch, Batch):
            advice = "; to pass a table, start the plan with extract" if is_table(batch) else ""
            raise InvalidInput(
                f"batch {index} has type {type(batch).__name__}; expected a Batch, such as from "
                f"Batch.from_arrow or Batch.from_kjt{advice}",
                batch=index,
            )


def _check_tables(tables: list[Any]) -> None:
    for index, table in enumerate(tables):
        if not is_table(table):
            raise InvalidInput(
                f"table {index} has type {type(table).__name__}; a plan with extract takes a "
                "pyarrow Table or RecordBatch, a pandas or Polars DataFrame, or another table "
                "with __arrow_c_stream__",
                batch=index,
            )
