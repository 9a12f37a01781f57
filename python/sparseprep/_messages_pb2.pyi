from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
DTYPE_FLOAT32: DType
DTYPE_INT32: DType
DTYPE_INT64: DType
DTYPE_UNSPECIFIED: DType
ENCODING_INT16: Encoding
ENCODING_INT32: Encoding
ENCODING_INT8: Encoding
ENCODING_PLAIN: Encoding
ENCODING_SPARSE: Encoding
ENCODING_UINT16: Encoding
ENCODING_UINT32: Encoding
ENCODING_UINT8: Encoding

class Batch(_message.Message):
    __slots__ = ["batch_size", "inverse_indices", "keys", "lengths", "ranks", "strides", "unsigned_keys", "values", "weights"]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    INVERSE_INDICES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    UNSIGNED_KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    inverse_indices: Tensor
    keys: _containers.RepeatedScalarFieldContainer[str]
    lengths: Tensor
    ranks: int
    strides: Tensor
    unsigned_keys: _containers.RepeatedScalarFieldContainer[int]
    values: Tensor
    weights: Tensor
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., lengths: _Optional[_Union[Tensor, _Mapping]] = ..., values: _Optional[_Union[Tensor, _Mapping]] = ..., weights: _Optional[_Union[Tensor, _Mapping]] = ..., batch_size: _Optional[int] = ..., strides: _Optional[_Union[Tensor, _Mapping]] = ..., ranks: _Optional[int] = ..., inverse_indices: _Optional[_Union[Tensor, _Mapping]] = ..., unsigned_keys: _Optional[_Iterable[int]] = ...) -> None: ...

class Bounds(_message.Message):
    __slots__ = ["keys", "on_error"]
    class OnError(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ON_ERROR_DROP: Bounds.OnError
    ON_ERROR_FIELD_NUMBER: _ClassVar[int]
    ON_ERROR_REJECT: Bounds.OnError
    ON_ERROR_ZERO: Bounds.OnError
    keys: KeyList
    on_error: Bounds.OnError
    def __init__(self, on_error: _Optional[_Union[Bounds.OnError, str]] = ..., keys: _Optional[_Union[KeyList, _Mapping]] = ...) -> None: ...

class Buffer(_message.Message):
    __slots__ = ["raw", "shared"]
    RAW_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    raw: bytes
    shared: SharedRange
    def __init__(self, raw: _Optional[bytes] = ..., shared: _Optional[_Union[SharedRange, _Mapping]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ["chunks", "doubles", "int64s", "lengths", "strings", "uint64s"]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    DOUBLES_FIELD_NUMBER: _ClassVar[int]
    INT64S_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    UINT64S_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[ColumnChunk]
    doubles: _containers.RepeatedScalarFieldContainer[float]
    int64s: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    strings: _containers.RepeatedScalarFieldContainer[str]
    uint64s: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, chunks: _Optional[_Iterable[_Union[ColumnChunk, _Mapping]]] = ..., strings: _Optional[_Iterable[str]] = ..., int64s: _Optional[_Iterable[int]] = ..., uint64s: _Optional[_Iterable[int]] = ..., doubles: _Optional[_Iterable[float]] = ..., lengths: _Optional[_Iterable[int]] = ...) -> None: ...

class ColumnChunk(_message.Message):
    __slots__ = ["buffers", "children", "dictionary", "format", "length", "name", "offset"]
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    buffers: _containers.RepeatedCompositeFieldContainer[Buffer]
    children: _containers.RepeatedCompositeFieldContainer[ColumnChunk]
    dictionary: ColumnChunk
    format: str
    length: int
    name: str
    offset: int
    def __init__(self, format: _Optional[str] = ..., length: _Optional[int] = ..., offset: _Optional[int] = ..., buffers: _Optional[_Iterable[_Union[Buffer, _Mapping]]] = ..., children: _Optional[_Iterable[_Union[ColumnChunk, _Mapping]]] = ..., dictionary: _Optional[_Union[ColumnChunk, _Mapping]] = ..., name: _Optional[str] = ...) -> None: ...

class Dedup(_message.Message):
    __slots__ = ["groups", "keys"]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[KeyList]
    keys: KeyList
    def __init__(self, groups: _Optional[_Iterable[_Union[KeyList, _Mapping]]] = ..., keys: _Optional[_Union[KeyList, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ["devices", "limits", "version"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    limits: Limits
    version: str
    def __init__(self, version: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ["model", "name", "threads", "vector_target"]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_TARGET_FIELD_NUMBER: _ClassVar[int]
    model: str
    name: str
    threads: int
    vector_target: str
    def __init__(self, name: _Optional[str] = ..., threads: _Optional[int] = ..., vector_target: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class Drop(_message.Message):
    __slots__ = ["ids", "keys"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    keys: KeyList
    def __init__(self, ids: _Optional[_Iterable[int]] = ..., keys: _Optional[_Union[KeyList, _Mapping]] = ...) -> None: ...

class Expand(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Extract(_message.Message):
    __slots__ = ["features", "weights"]
    class WeightsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    features: _containers.RepeatedCompositeFieldContainer[Feature]
    weights: _containers.ScalarMap[str, str]
    def __init__(self, features: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., weights: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ["buckets", "column", "cross", "hex", "ids", "key", "text", "vocabulary"]
    class Buckets(_message.Message):
        __slots__ = ["boundaries"]
        BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
        boundaries: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, boundaries: _Optional[_Iterable[float]] = ...) -> None: ...
    class Cross(_message.Message):
        __slots__ = ["inputs", "salt"]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        SALT_FIELD_NUMBER: _ClassVar[int]
        inputs: _containers.RepeatedCompositeFieldContainer[Feature]
        salt: int
        def __init__(self, inputs: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., salt: _Optional[int] = ...) -> None: ...
    class Hex(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    class Ids(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    class Text(_message.Message):
        __slots__ = ["separator"]
        SEPARATOR_FIELD_NUMBER: _ClassVar[int]
        separator: str
        def __init__(self, separator: _Optional[str] = ...) -> None: ...
    class Vocabulary(_message.Message):
        __slots__ = ["integers", "strings"]
        INTEGERS_FIELD_NUMBER: _ClassVar[int]
        STRINGS_FIELD_NUMBER: _ClassVar[int]
        integers: _containers.RepeatedScalarFieldContainer[int]
        strings: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, strings: _Optional[_Iterable[str]] = ..., integers: _Optional[_Iterable[int]] = ...) -> None: ...
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    CROSS_FIELD_NUMBER: _ClassVar[int]
    HEX_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    buckets: Feature.Buckets
    column: str
    cross: Feature.Cross
    hex: Feature.Hex
    ids: Feature.Ids
    key: str
    text: Feature.Text
    vocabulary: Feature.Vocabulary
    def __init__(self, key: _Optional[str] = ..., column: _Optional[str] = ..., ids: _Optional[_Union[Feature.Ids, _Mapping]] = ..., text: _Optional[_Union[Feature.Text, _Mapping]] = ..., hex: _Optional[_Union[Feature.Hex, _Mapping]] = ..., buckets: _Optional[_Union[Feature.Buckets, _Mapping]] = ..., vocabulary: _Optional[_Union[Feature.Vocabulary, _Mapping]] = ..., cross: _Optional[_Union[Feature.Cross, _Mapping]] = ...) -> None: ...

class Hash(_message.Message):
    __slots__ = ["keys", "method", "reserve", "salt", "salts"]
    class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class SaltsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    KEYS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    METHOD_MIX: Hash.Method
    METHOD_MODULO: Hash.Method
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    SALTS_FIELD_NUMBER: _ClassVar[int]
    SALT_FIELD_NUMBER: _ClassVar[int]
    keys: KeyList
    method: Hash.Method
    reserve: int
    salt: int
    salts: _containers.ScalarMap[str, int]
    def __init__(self, keys: _Optional[_Union[KeyList, _Mapping]] = ..., method: _Optional[_Union[Hash.Method, str]] = ..., salt: _Optional[int] = ..., salts: _Optional[_Mapping[str, int]] = ..., reserve: _Optional[int] = ...) -> None: ...

class Health(_message.Message):
    __slots__ = ["dedup_ratio", "ids_dropped", "ids_truncated", "ids_zeroed", "keys", "shard_imbalance", "unique_ratio"]
    DEDUP_RATIO_FIELD_NUMBER: _ClassVar[int]
    IDS_DROPPED_FIELD_NUMBER: _ClassVar[int]
    IDS_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    IDS_ZEROED_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SHARD_IMBALANCE_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_RATIO_FIELD_NUMBER: _ClassVar[int]
    dedup_ratio: float
    ids_dropped: int
    ids_truncated: int
    ids_zeroed: int
    keys: _containers.RepeatedCompositeFieldContainer[KeyHealth]
    shard_imbalance: float
    unique_ratio: float
    def __init__(self, ids_dropped: _Optional[int] = ..., ids_zeroed: _Optional[int] = ..., ids_truncated: _Optional[int] = ..., dedup_ratio: _Optional[float] = ..., shard_imbalance: _Optional[float] = ..., unique_ratio: _Optional[float] = ..., keys: _Optional[_Iterable[_Union[KeyHealth, _Mapping]]] = ...) -> None: ...

class Int64List(_message.Message):
    __slots__ = ["values"]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class KeyHealth(_message.Message):
    __slots__ = ["ids", "ids_dropped", "ids_truncated", "nulls", "unknown_tokens"]
    IDS_DROPPED_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    IDS_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_TOKENS_FIELD_NUMBER: _ClassVar[int]
    ids: int
    ids_dropped: int
    ids_truncated: int
    nulls: int
    unknown_tokens: int
    def __init__(self, ids: _Optional[int] = ..., nulls: _Optional[int] = ..., unknown_tokens: _Optional[int] = ..., ids_dropped: _Optional[int] = ..., ids_truncated: _Optional[int] = ...) -> None: ...

class KeyList(_message.Message):
    __slots__ = ["keys"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, keys: _Optional[_Iterable[str]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ["max_batches", "max_keys", "max_memory_bytes", "max_name_bytes", "max_output_bytes", "max_queued_requests", "max_request_bytes", "max_shards", "max_shared_bytes", "max_stages", "max_table_parts"]
    MAX_BATCHES_FIELD_NUMBER: _ClassVar[int]
    MAX_KEYS_FIELD_NUMBER: _ClassVar[int]
    MAX_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_NAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_SHARDS_FIELD_NUMBER: _ClassVar[int]
    MAX_SHARED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STAGES_FIELD_NUMBER: _ClassVar[int]
    MAX_TABLE_PARTS_FIELD_NUMBER: _ClassVar[int]
    max_batches: int
    max_keys: int
    max_memory_bytes: int
    max_name_bytes: int
    max_output_bytes: int
    max_queued_requests: int
    max_request_bytes: int
    max_shards: int
    max_shared_bytes: int
    max_stages: int
    max_table_parts: int
    def __init__(self, max_request_bytes: _Optional[int] = ..., max_output_bytes: _Optional[int] = ..., max_keys: _Optional[int] = ..., max_batches: _Optional[int] = ..., max_stages: _Optional[int] = ..., max_shards: _Optional[int] = ..., max_queued_requests: _Optional[int] = ..., max_name_bytes: _Optional[int] = ..., max_memory_bytes: _Optional[int] = ..., max_shared_bytes: _Optional[int] = ..., max_table_parts: _Optional[int] = ...) -> None: ...

class Merge(_message.Message):
    __slots__ = ["pad_to"]
    PAD_TO_FIELD_NUMBER: _ClassVar[int]
    pad_to: int
    def __init__(self, pad_to: _Optional[int] = ...) -> None: ...

class Partition(_message.Message):
    __slots__ = ["boundaries", "by", "data_parallel", "keep_ids", "keep_ids_keys", "out_of_range", "permutation", "placement", "positions", "shards", "total_blocks"]
    class By(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class OutOfRange(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class BoundariesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Int64List
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Int64List, _Mapping]] = ...) -> None: ...
    class PlacementEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Int64List
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Int64List, _Mapping]] = ...) -> None: ...
    class TotalBlocksEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    BY_BLOCK: Partition.By
    BY_FIELD_NUMBER: _ClassVar[int]
    BY_MODULO: Partition.By
    DATA_PARALLEL_FIELD_NUMBER: _ClassVar[int]
    KEEP_IDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_IDS_KEYS_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_RANGE_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_RANGE_REJECT: Partition.OutOfRange
    OUT_OF_RANGE_SPREAD: Partition.OutOfRange
    PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    boundaries: _containers.MessageMap[str, Int64List]
    by: Partition.By
    data_parallel: _containers.RepeatedScalarFieldContainer[str]
    keep_ids: bool
    keep_ids_keys: _containers.RepeatedScalarFieldContainer[str]
    out_of_range: Partition.OutOfRange
    permutation: bool
    placement: _containers.MessageMap[str, Int64List]
    positions: bool
    shards: int
    total_blocks: _containers.ScalarMap[str, int]
    def __init__(self, shards: _Optional[int] = ..., by: _Optional[_Union[Partition.By, str]] = ..., out_of_range: _Optional[_Union[Partition.OutOfRange, str]] = ..., boundaries: _Optional[_Mapping[str, Int64List]] = ..., total_blocks: _Optional[_Mapping[str, int]] = ..., keep_ids: bool = ..., positions: bool = ..., permutation: bool = ..., placement: _Optional[_Mapping[str, Int64List]] = ..., keep_ids_keys: _Optional[_Iterable[str]] = ..., data_parallel: _Optional[_Iterable[str]] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ["aligned", "stages", "tables"]
    class TablesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    ALIGNED_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    aligned: _containers.RepeatedCompositeFieldContainer[KeyList]
    stages: _containers.RepeatedCompositeFieldContainer[Stage]
    tables: _containers.ScalarMap[str, int]
    def __init__(self, tables: _Optional[_Mapping[str, int]] = ..., stages: _Optional[_Iterable[_Union[Stage, _Mapping]]] = ..., aligned: _Optional[_Iterable[_Union[KeyList, _Mapping]]] = ...) -> None: ...

class ProcessRequest(_message.Message):
    __slots__ = ["accept_encodings", "batches", "input_segment", "key_health", "narrow_output_segment", "offsets", "output_segment", "plan", "tables", "typed_reply"]
    ACCEPT_ENCODINGS_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    INPUT_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    KEY_HEALTH_FIELD_NUMBER: _ClassVar[int]
    NARROW_OUTPUT_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TYPED_REPLY_FIELD_NUMBER: _ClassVar[int]
    accept_encodings: _containers.RepeatedScalarFieldContainer[Encoding]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    input_segment: bytes
    key_health: bool
    narrow_output_segment: bool
    offsets: bool
    output_segment: bytes
    plan: Plan
    tables: _containers.RepeatedCompositeFieldContainer[Table]
    typed_reply: bool
    def __init__(self, plan: _Optional[_Union[Plan, _Mapping]] = ..., batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ..., accept_encodings: _Optional[_Iterable[_Union[Encoding, str]]] = ..., typed_reply: bool = ..., offsets: bool = ..., input_segment: _Optional[bytes] = ..., output_segment: _Optional[bytes] = ..., tables: _Optional[_Iterable[_Union[Table, _Mapping]]] = ..., key_health: bool = ..., narrow_output_segment: bool = ...) -> None: ...

class ProcessResponse(_message.Message):
    __slots__ = ["batch", "health", "ids_per_key", "offsets", "original_lengths", "permutation", "plan_revision", "positions", "reverse_indices", "shards", "timings"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    IDS_PER_KEY_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    PERMUTATION_FIELD_NUMBER: _ClassVar[int]
    PLAN_REVISION_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    REVERSE_INDICES_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    batch: Batch
    health: Health
    ids_per_key: Tensor
    offsets: Tensor
    original_lengths: Tensor
    permutation: Tensor
    plan_revision: int
    positions: Tensor
    reverse_indices: Tensor
    shards: _containers.RepeatedCompositeFieldContainer[Shard]
    timings: _containers.RepeatedCompositeFieldContainer[Timing]
    def __init__(self, batch: _Optional[_Union[Batch, _Mapping]] = ..., shards: _Optional[_Iterable[_Union[Shard, _Mapping]]] = ..., positions: _Optional[_Union[Tensor, _Mapping]] = ..., permutation: _Optional[_Union[Tensor, _Mapping]] = ..., timings: _Optional[_Iterable[_Union[Timing, _Mapping]]] = ..., offsets: _Optional[_Union[Tensor, _Mapping]] = ..., ids_per_key: _Optional[_Union[Tensor, _Mapping]] = ..., health: _Optional[_Union[Health, _Mapping]] = ..., plan_revision: _Optional[int] = ..., reverse_indices: _Optional[_Union[Tensor, _Mapping]] = ..., original_lengths: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Select(_message.Message):
    __slots__ = ["keys", "sources"]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    sources: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., sources: _Optional[_Iterable[str]] = ...) -> None: ...

class Shard(_message.Message):
    __slots__ = ["ids", "keys", "rows"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ids: int
    keys: Tensor
    rows: int
    def __init__(self, rows: _Optional[int] = ..., ids: _Optional[int] = ..., keys: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class SharedRange(_message.Message):
    __slots__ = ["offset", "size"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    offset: int
    size: int
    def __init__(self, offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Stage(_message.Message):
    __slots__ = ["bounds", "dedup", "drop", "expand", "extract", "hash", "merge", "partition", "select", "truncate", "unique"]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    DEDUP_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    EXPAND_FIELD_NUMBER: _ClassVar[int]
    EXTRACT_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    MERGE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SELECT_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_FIELD_NUMBER: _ClassVar[int]
    bounds: Bounds
    dedup: Dedup
    drop: Drop
    expand: Expand
    extract: Extract
    hash: Hash
    merge: Merge
    partition: Partition
    select: Select
    truncate: Truncate
    unique: Unique
    def __init__(self, merge: _Optional[_Union[Merge, _Mapping]] = ..., expand: _Optional[_Union[Expand, _Mapping]] = ..., partition: _Optional[_Union[Partition, _Mapping]] = ..., dedup: _Optional[_Union[Dedup, _Mapping]] = ..., select: _Optional[_Union[Select, _Mapping]] = ..., truncate: _Optional[_Union[Truncate, _Mapping]] = ..., hash: _Optional[_Union[Hash, _Mapping]] = ..., bounds: _Optional[_Union[Bounds, _Mapping]] = ..., extract: _Optional[_Union[Extract, _Mapping]] = ..., drop: _Optional[_Union[Drop, _Mapping]] = ..., unique: _Optional[_Union[Unique, _Mapping]] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ["columns", "library", "names", "row_count"]
    class Library(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_PANDAS: Table.Library
    LIBRARY_POLARS: Table.Library
    LIBRARY_PYARROW: Table.Library
    LIBRARY_UNSPECIFIED: Table.Library
    NAMES_FIELD_NUMBER: _ClassVar[int]
    ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    library: Table.Library
    names: _containers.RepeatedScalarFieldContainer[str]
    row_count: int
    def __init__(self, names: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., row_count: _Optional[int] = ..., library: _Optional[_Union[Table.Library, str]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["dtype", "encoding", "floats", "gaps", "int32s", "int64s", "raw", "shared"]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    INT32S_FIELD_NUMBER: _ClassVar[int]
    INT64S_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    dtype: DType
    encoding: Encoding
    floats: _containers.RepeatedScalarFieldContainer[float]
    gaps: bytes
    int32s: _containers.RepeatedScalarFieldContainer[int]
    int64s: _containers.RepeatedScalarFieldContainer[int]
    raw: bytes
    shared: SharedRange
    def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., raw: _Optional[bytes] = ..., int32s: _Optional[_Iterable[int]] = ..., int64s: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., gaps: _Optional[bytes] = ..., shared: _Optional[_Union[SharedRange, _Mapping]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ["seconds", "stage"]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    seconds: float
    stage: str
    def __init__(self, stage: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class Truncate(_message.Message):
    __slots__ = ["keep", "limit", "limits"]
    class Keep(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class LimitsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    KEEP_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIRST: Truncate.Keep
    KEEP_LAST: Truncate.Keep
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    keep: Truncate.Keep
    limit: int
    limits: _containers.ScalarMap[str, int]
    def __init__(self, limit: _Optional[int] = ..., limits: _Optional[_Mapping[str, int]] = ..., keep: _Optional[_Union[Truncate.Keep, str]] = ...) -> None: ...

class Unique(_message.Message):
    __slots__ = ["groups", "keys"]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[KeyList]
    keys: KeyList
    def __init__(self, groups: _Optional[_Iterable[_Union[KeyList, _Mapping]]] = ..., keys: _Optional[_Union[KeyList, _Mapping]] = ...) -> None: ...

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
