"""Copies the rows of an Arrow slice without the rest of its parent.

Arrow data is not immutable: its buffers may wrap NumPy memory that a loader refills.
"""

from typing import Any

import numpy as np
import pyarrow as pa

# A view type's data buffers are compacted by a cast to the type with offsets.
_OFFSET_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def copy_data(data: Any) -> Any:
    """Takes an array, a chunked array, a record batch or a table."""
    if isinstance(data, pa.Array):
        return _copy_array(data)
    if isinstance(data, pa.ChunkedArray):
        return pa.chunked_array(list(map(_copy_array, data.chunks)), data.type)
    if not data.num_columns:  # `from_arrays` would lose the row count.
        return data
    return type(data).from_arrays(list(map(copy_data, data.columns)), schema=data.schema)


def _copy_array(array: Any) -> Any:
    data_type = array.type
    if isinstance(data_type, pa.BaseExtensionType):
        return data_type.wrap_array(_copy_array(array.storage))
    if pa.types.is_dictionary(data_type):
        indices, dictionary = _copy_array(array.indices), _copy_array(array.dictionary)
        return pa.DictionaryArray.from_arrays(
            indices, dictionary, ordered=data_type.ordered, safe=False
        )
    if data_type in _OFFSET_TYPES:
        return array.cast(_OFFSET_TYPES[data_type]).cast(data_type)
    if pa.types.is_union(data_type):  # A slice of a dense union retains its entire child arrays.
        array = array.take(np.arange(len(array)))
    compact = pa.concat_arrays([array])
    if not _has_shared_buffers(data_type):
        return compact
    children = list(map(_copy_array, _get_children(compact)))
    buffers = compact.buffers()[: data_type.num_buffers]
    return pa.Array.from_buffers(data_type, len(compact), buffers, children=children)


def _has_shared_buffers(data_type: Any) -> bool:
    """Whether the type has dictionaries, unions or views, which `concat_arrays` mishandles."""
    if isinstance(data_type, pa.BaseExtensionType):
        return _has_shared_buffers(data_type.storage_type)
    return (
        pa.types.is_dictionary(data_type)
        or pa.types.is_union(data_type)
        or data_type in _OFFSET_TYPES
        or any(_has_shared_buffers(data_type.field(i).type) for i in range(data_type.num_fields))
    )


def _get_children(array: Any) -> list[Any]:
    if isinstance(array, pa.StructArray | pa.UnionArray):
        return [array.field(index) for index in range(array.type.num_fields)]
    if isinstance(array, pa.RunEndEncodedArray):
        return [array.run_ends, array.values]
    return [array.values]
