"""A forked copy of this process that calls one function on request. Linux only.

It inherits the function and all its data, so it starts in milliseconds, copies nothing, and needs no `__main__` guard.
"""

import ctypes
import fcntl
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from fedbeam.errors import InputError, RunError

Tell = Callable[[Any], None]
"""Passes news of work in progress to whoever asked for it."""

PR_SET_PDEATHSIG = 1
PIPE_BYTES = 2**20
PATIENCE = 0.1
"""Seconds between looks at whether to stop waiting."""


class Child:
    def __init__(self, function: Callable[[Any, Tell], Any], prepare: Callable[[], None]) -> None:
        (requests, self._requests), (self._replies, replies) = _pipe(), _pipe()
        parent = os.getpid()
        _flush()
        # Python warns of locks that other threads may hold. Ours are idle, and the child starts its own.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if not self._pid:
            _serve(function, prepare, parent, requests, replies)
        requests.close()
        replies.close()
        self.alive = True

    def call(self, argument: Any, tell: Tell, check: Callable[[], None]) -> Any:
        """function(argument, tell), in the child. `check` may raise to end the wait."""
        try:
            self._requests.send(argument)
        except BrokenPipeError as error:
            raise self._lost() from error
        while True:
            check()
            if not self._replies.poll(PATIENCE):
                continue
            try:
                kind, content = self._replies.recv()
            except (EOFError, OSError) as error:
                raise self._lost() from error
            if kind == "result":
                return content
            if kind == "error":
                raise content
            tell(content)

    def _lost(self) -> RunError:
        self.alive = False
        return RunError("a worker process died; it may have run out of memory, or crashed in a plug-in")

    def end(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._requests.close()
        self._replies.close()


def _serve(function: Callable, prepare: Callable, parent: int, requests: Connection, replies: Connection) -> NoReturn:
    one_writer = threading.Lock()

    def send(kind: str, content: Any) -> None:
        with one_writer:
            _flush()
            replies.send((kind, content))

    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # Not even `kill -9` of the parent leaves it behind.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)  # The parent decides when to stop.
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # A progress bar's or a notebook's needs a thread.
        prepare()
        while os.getppid() == parent:
            argument = requests.recv()
            try:
                send("result", function(argument, lambda news: send("news", news)))
            except (InputError, RunError, OSError) as error:
                send("error", error)
            except Exception:
                send("error", RunError(traceback.format_exc()))
    finally:
        os._exit(1)


def _pipe() -> tuple[Connection, Connection]:
    reader, writer = Pipe(duplex=False)
    with suppress(PermissionError):  # A whole model fits, so that neither side waits for the other piece by piece.
        fcntl.fcntl(writer.fileno(), fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return reader, writer


def _flush() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
