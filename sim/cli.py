"""What all commands share: where messages go, and which exit status each ending gets."""

import logging
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from types import FrameType
from typing import Any, TextIO

from fedbeam.errors import InputError, RunError


def execute(parser: ArgumentParser, action: Callable[[Namespace], object], argv: Sequence[str] | None) -> int:
    """Run a command. It exits 2 on bad input, 1 on failure, 130 on Ctrl-C and 143 on SIGTERM."""
    with redirect_stdout(_Output(sys.stdout)), redirect_stderr(_Output(sys.stderr)):
        return _status(action, parser.parse_args(argv))


def _status(action: Callable[[Namespace], object], arguments: Namespace) -> int:
    log, to_stderr = logging.getLogger("fedbeam"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(to_stderr)
    stopped_by = signal.SIGINT

    def terminate(number: int, frame: FrameType | None) -> None:
        nonlocal stopped_by
        stopped_by = signal.SIGTERM
        raise KeyboardInterrupt  # so that it stops as cleanly as Ctrl-C

    on_terminate = signal.signal(signal.SIGTERM, terminate)
    try:
        action(arguments)
    except InputError as error:
        return _fail(2, f"error: {error}", error)
    except (RunError, OSError) as error:
        return _fail(1, f"failed: {error}", error)
    except KeyboardInterrupt as stop:
        return _fail(128 + stopped_by, "stopped", stop)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        log.removeHandler(to_stderr)
    return 0


def _fail(status: int, message: str, cause: BaseException) -> int:
    print(message, *getattr(cause, "__notes__", ()), sep="\n", file=sys.stderr)
    return status


class _Output:
    """A stream that outlives its reader, so that `fedbeam run | head` still finishes the run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            print(text, end="", file=self._stream, flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
