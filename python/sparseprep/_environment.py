"""What the process's environment says about how many processes share this host."""

import os
import sys

from sparseprep._errors import InvalidInput


def read_local_rank_count() -> int:
    """Returns $LOCAL_WORLD_SIZE, which `torchrun` sets to the number of ranks on this host."""
    rank_count = os.environ.get("LOCAL_WORLD_SIZE") or "1"
    if not rank_count.isdecimal() or int(rank_count) < 1:
        raise InvalidInput(f"LOCAL_WORLD_SIZE is {rank_count!r}; expected a positive integer")
    return int(rank_count)


def is_data_loader_worker() -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data is not None and torch_data.get_worker_info() is not None
