"""The input that a sharded model accepts instead of a `KeyedJaggedTensor`."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from torchrec import JaggedTensor
from torchrec.streamable import Pipelineable

from sparseprep._torch._bundle import TensorBundle
from sparseprep._torch._inputs import CollectionInput, FeatureSource

_CACHED_METADATA_COUNT = 16


@dataclass(frozen=True)
class FeatureMetadata:
    """The part of `Features` that is the same for every result of a plan.

    Attributes:
        fingerprint: A hash of the sharding and options that the features were built for.
        sources: The location of each feature.
        rewriting_stage: The stage of the plan that changed the ids, if any.
    """

    fingerprint: bytes
    sources: Mapping[str, FeatureSource]
    rewriting_stage: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        # A loader process sends this with every batch, and `sources` has an object for each key.
        return _load_metadata, (self._serialized,)

    @cached_property
    def _serialized(self) -> bytes:
        return pickle.dumps((self.fingerprint, self.sources, self.rewriting_stage))


@lru_cache(_CACHED_METADATA_COUNT)
def _load_metadata(serialized: bytes) -> FeatureMetadata:
    return FeatureMetadata(*pickle.loads(serialized))


# Not a dataclass: torch's mixed precision would cast its float fields, rounding the divisors.
class Features(Pipelineable):  # type: ignore[misc]
    """A batch ready for the all-to-alls. Pass it to the model instead of a `KeyedJaggedTensor`."""

    def __init__(
        self,
        metadata: FeatureMetadata,
        inputs: list[CollectionInput],
        bundle: TensorBundle | None = None,
    ) -> None:
        """The tensors of `bundle` replace those of `inputs`, which must otherwise be on the CPU."""
        if bundle is None:
            bundle = TensorBundle([])
            for each in inputs:
                each.map_tensors(bundle.tensors.append)
        else:
            tensors = iter(bundle.tensors)
            inputs = [each.map_tensors(lambda _: next(tensors)) for each in inputs]
        self._metadata = metadata
        # One for each collection, then one for the passthrough keys if there are any.
        self._inputs = inputs
        self._bundle = bundle
        self._cached_features: dict[str, JaggedTensor] = {}

    def keys(self) -> list[str]:
        """The features that the model's tables read, then the passthrough keys."""
        return list(self._metadata.sources)

    def stride(self) -> int:
        """The sample count."""
        return self._inputs[0].batch_size

    def device(self) -> torch.device:
        return self._bundle.tensors[0].device

    def __getitem__(self, key: str) -> JaggedTensor:
        """The key's rows after the stages in `first`: one for each sample, with int64 ids.

        If only pooled tables read the key and one of them is split by row, the ids within a row
        may be ordered by shard.
        """
        if key not in self._cached_features:
            if key not in self:
                raise KeyError(
                    f"the features have no key {key!r}; "
                    "a key that no table reads must be in Adapter(passthrough=)"
                )
            self._cached_features[key] = self._metadata.sources[key].read_feature(self._inputs)
        return self._cached_features[key]

    def __contains__(self, key: object) -> bool:
        return key in self._metadata.sources

    # Otherwise `iter` would call `__getitem__` with 0, 1 and so on.
    __iter__ = None

    def to_dict(self) -> dict[str, JaggedTensor]:
        """`features[key]` for every key."""
        return {key: self[key] for key in self._metadata.sources}

    def to(
        self,
        device: torch.device | str,
        non_blocking: bool = False,
        data_copy_stream: torch.Stream | None = None,
    ) -> "Features":
        """Transfers the features to another device as one buffer, in one copy.

        With `data_copy_stream`, allocates on the current stream and copies on that stream.
        """
        if data_copy_stream is None:
            return self._replace_tensors(self._bundle.to(device, non_blocking))
        destination = Features.empty_like(self, device)
        device_module = torch.get_device_module(device)
        data_copy_stream.wait_stream(device_module.current_stream(device))
        with device_module.stream(data_copy_stream):
            return destination.copy_(self, non_blocking)

    @staticmethod
    def empty_like(features: "Features", device: torch.device | str) -> "Features":
        """Allocates an uninitialized buffer on `device`, for `copy_(features)`."""
        return features._replace_tensors(features._bundle.allocate_like(device))

    def copy_(self, source: "Features", non_blocking: bool = False) -> "Features":
        """Overwrites these features. It allocates unless they are from `empty_like(source)`."""
        copied = source._replace_tensors(source._bundle.copy_into(self._bundle, non_blocking))
        self.__dict__.update(copied.__dict__)
        return self

    def pin_memory(self) -> "Features":
        """Returns the features in one pinned buffer."""
        return self._replace_tensors(self._bundle.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        self._bundle.record_stream(stream)

    def __repr__(self) -> str:
        id_count = sum(len(sent.values) for each in self._inputs for sent in each.sends)
        return f"<Features: {len(self._metadata.sources):,} keys, {id_count:,} ids>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the bundle serializes the tensors.
        inputs = [each.map_tensors(lambda _: ...) for each in self._inputs]
        return Features, (self._metadata, inputs, self._bundle)

    def _replace_tensors(self, bundle: TensorBundle) -> "Features":
        return Features(self._metadata, self._inputs, bundle)
