"""What keeps every core busy, also in notebooks and in scripts with no `__main__` guard.

Threads hand out the work, and do it where it is mostly kernels, which release the GIL. Work with more Python in it
would make them queue for the GIL, so on Linux they pass it to forked processes.
"""

import gc
import multiprocessing
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np
import torch

from fedbeam.cores import available_cores
from fedbeam.processes import PATIENCE, Child, Tell

LARGE_BLOCK = 31 * 2**20

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """`count` cores, one of them the calling thread's. Calls of `map` may nest: a sweep's runs, a run's clients."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or available_cores()
        self._spare_cores: Any = threading.Semaphore(self.count - 1)
        self._interrupted = False
        self._undo = ExitStack()
        self._start_threads()

    def __enter__(self) -> Self:
        # PyTorch's own threads would compete with ours, and make the order of sums depend on their number.
        self._undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        # Once glibc has freed a block this large, it keeps smaller ones instead of faulting them in again every step.
        np.empty(LARGE_BLOCK, np.uint8)
        # A thousand messages would otherwise have the collector walk all of PyTorch's and Flower's objects each round.
        gc.freeze()
        self._undo.callback(gc.unfreeze)
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and callable(handler := signal.getsignal(number)):
                self._undo.callback(signal.signal, number, handler)
                signal.signal(number, partial(self._notice, handler))
        self._undo.callback(self._threads.shutdown)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._undo.close()
        if not isinstance(error, KeyboardInterrupt):
            self._stop_if_interrupted()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """[function(item) for item in items], in the calling thread and on whichever cores are or become spare."""
        waiting = deque(enumerate(items))
        results: list[Any] = [None] * len(waiting)
        self._work(function, waiting, results)
        return results

    @contextmanager
    def forked(self, function: Callable[[Item, Tell], Result], tasks: int) -> Iterator[Callable[[Item, Tell], Result]]:
        """`function`, for use in `map` on up to `tasks` items at once. Other threads' calls run in child processes.

        Those see this process as it is now, and only their results and what they `tell` come back.
        """
        children = min(self.count, tasks) - 1
        if children < 1 or sys.platform != "linux" or torch.cuda.is_initialized():
            yield function
            return
        self._spare_cores = multiprocessing.get_context("fork").Semaphore(self.count - 1)  # now shared with children
        owner = threading.current_thread()
        idle: SimpleQueue[Child] = SimpleQueue()

        def call(item: Item, tell: Tell) -> Result:
            if threading.current_thread() is owner:
                return function(item, tell)
            child = idle.get()
            try:
                return child.call(item, tell, self._stop_if_interrupted) if child.alive else function(item, tell)
            finally:
                idle.put(child)

        with ExitStack() as stack:
            for _ in range(children):
                idle.put(child := Child(function, self._start_threads))
                stack.callback(child.end)
            yield call

    def _start_threads(self) -> None:
        # A thread that waits lends its core, so nested calls need more threads than there are cores.
        self._threads = ThreadPoolExecutor(4 * self.count, "fedbeam", torch.set_num_threads, (1,))

    def _work(self, function: Callable, waiting: deque, results: list) -> None:
        helpers: list[Future] = []
        try:
            while not self._interrupted and (task := _next(waiting)):
                if waiting and self._spare_cores.acquire(False):
                    helpers.append(self._threads.submit(self._help, function, waiting, results))
                results[task[0]] = function(task[1])
        finally:
            waiting.clear()
            if helpers:
                self._spare_cores.release()
                wait(helpers)
                while not (self._interrupted or self._spare_cores.acquire(timeout=PATIENCE)):
                    pass
            self._stop_if_interrupted()
        for helper in helpers:
            helper.result()

    def _help(self, function: Callable, waiting: deque, results: list) -> None:
        try:
            self._work(function, waiting, results)
        finally:
            self._spare_cores.release()

    def _notice(self, handler: Callable, *signal_and_frame: object) -> None:
        """Remember Ctrl-C. Only the main thread gets it, and inside a kernel Numba turns it into another error."""
        try:
            handler(*signal_and_frame)
        except KeyboardInterrupt:
            self._interrupted = True
            raise

    def _stop_if_interrupted(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt from None


def _next(waiting: deque) -> Any:
    try:
        return waiting.popleft()
    except IndexError:
        return None
