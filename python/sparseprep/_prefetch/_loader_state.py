"""Records a loader's `state_dict()` after each item, since `map` reads ahead of its caller."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from sparseprep._errors import InvalidInput
from sparseprep._prefetch._snapshot import Snapshot


class LoaderState:
    """A copy of a loader's state, or the reason that recording it failed.

    A failure is raised only by `get_copy`, so a caller that saves no checkpoint is unaffected.
    """

    def __init__(self, snapshot: Snapshot | None, failure_reason: str = "") -> None:
        self._snapshot = snapshot
        self._failure_reason = failure_reason

    def complete_deferred_copies(self) -> None:
        """Copies the state's large arrays. It must return before the loader advances."""
        if self._snapshot:
            self._snapshot.complete_deferred_copies()

    def get_copy(self) -> Any:
        if self._snapshot is None:
            raise InvalidInput(self._failure_reason)
        snapshot = Snapshot("state", self._snapshot.value)
        snapshot.complete_deferred_copies()
        return snapshot.value


def make_recorder(iterable: Iterable[Any], iterator: Iterator[Any]) -> Callable[[], LoaderState]:
    """Returns a function that records the loader's current state.

    It prefers `iterable.state_dict` to the iterator's, to match `iterable.load_state_dict`.
    """
    for loader in iterable, iterator:
        if callable(getattr(loader, "state_dict", None)):
            return partial(_record_state, loader)
    missing = LoaderState(
        None,
        f"iterable has type {type(iterable).__name__}, and neither it nor its iterator has "
        "state_dict(); pass map a loader that has one, such as torchdata's StatefulDataLoader",
    )
    return lambda: missing


def _record_state(loader: Any) -> LoaderState:
    try:
        # A copy, because a loader may return objects that it later mutates.
        return LoaderState(Snapshot("state", loader.state_dict()))
    except Exception as error:
        # Store only the message: the traceback would keep the iteration's frames alive.
        method = f"{type(loader).__name__}.state_dict()"
        return LoaderState(None, f"cannot record {method}: {type(error).__name__}: {error}")
