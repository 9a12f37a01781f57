"""Creates each way to run sparseprep on first use, by its candidate name."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

import sparseprep as sp
from bench import results
from bench.client import CppClient, PythonBackend
from bench.engine import Engine, Library
from bench.environment import CORE_COUNT
from bench.job import Backend
from bench.server import run_server


class Backends(ExitStack):
    """Engines have one thread unless their name says otherwise. Servers have all cores."""

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.cpp_engine = Engine(library, 1, narrow=True)
        self._factories: dict[str, Callable[[], Backend]] = {
            results.CPP: lambda: self.cpp_engine,
            results.CPP_FULL_WIDTH: lambda: Engine(library, 1),
            results.CPP_TWO_THREADS: lambda: Engine(library, 2, narrow=True),
            results.CPP_TCP: lambda: CppClient(self._tcp_address),
            results.ENGINE: lambda: PythonBackend(self.engine),
            results.ENGINE_FULL_WIDTH: lambda: PythonBackend(self.engine, full_width=True),
            results.ENGINE_PREBUILT: lambda: PythonBackend(self.engine, prebuild_batches=True),
            results.LOCAL: lambda: PythonBackend(self.local_client),
            results.LOCAL_FULL_WIDTH: lambda: PythonBackend(self.local_client, full_width=True),
            results.LOCAL_PREBUILT: lambda: PythonBackend(self.local_client, prebuild_batches=True),
            results.TCP: lambda: PythonBackend(self.tcp_client),
            results.TCP_FULL_WIDTH: lambda: PythonBackend(self.tcp_client, full_width=True),
        }
        self._backends: dict[str, Backend] = {}

    def get_backend(self, name: str) -> Backend:
        if name not in self._backends:
            self._backends[name] = self._factories[name]()
        return self._backends[name]

    @cached_property
    def engine(self) -> sp.Engine:
        return self.enter_context(sp.Engine(threads=1))

    @cached_property
    def two_thread_engine(self) -> sp.Engine:
        return self.enter_context(sp.Engine(threads=2))

    @cached_property
    def local_client(self) -> sp.Client:
        return self.enter_context(sp.Client.local(threads=CORE_COUNT))

    @cached_property
    def tcp_client(self) -> sp.Client:
        return self.enter_context(sp.Client(self._tcp_address))

    @cached_property
    def _tcp_address(self) -> str:
        return self.enter_context(run_server(CORE_COUNT))
