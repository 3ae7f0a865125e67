"""What all commands share: where messages go, and which exit status each ending gets."""

import logging
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from types import FrameType

from fedbeam.errors import InputError, RunError


def execute(parser: ArgumentParser, action: Callable[[Namespace], object], argv: Sequence[str] | None) -> int:
    """Run a command. It exits 2 on bad input, 1 on failure, 130 on Ctrl-C and 143 on SIGTERM."""
    arguments = parser.parse_args(argv)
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
