"""Prepares sparse features for embedding tables.

Describe the work with a `Plan`, then pass a table of logged columns or a `Batch` of ids to
`process`, or a whole epoch to `map`. A `Client` sends the work to a server, and an `Engine` runs
it in this process.
"""

import pkgutil

from sparseprep._async_client import AsyncClient
from sparseprep._batch import Batch
from sparseprep._client import Client
from sparseprep._engine import Engine
from sparseprep._errors import Error, InvalidInput
from sparseprep._features import Buckets, Cross, Feature, Hex, Ids, Text, Vocabulary
from sparseprep._plan import Plan
from sparseprep._result import Health, KeyHealth, Result, Step
from sparseprep._tls import Tls
from sparseprep._version import __version__

__all__ = [
    "AsyncClient",
    "Batch",
    "Buckets",
    "Client",
    "Cross",
    "Engine",
    "Error",
    "Feature",
    "Health",
    "Hex",
    "Ids",
    "InvalidInput",
    "KeyHealth",
    "Plan",
    "Result",
    "Step",
    "Text",
    "Tls",
    "Vocabulary",
    "__version__",
]

# A stub that users generate from the .proto is `sparseprep.v1`, which this package would hide.
__path__ = pkgutil.extend_path(__path__, __name__)
