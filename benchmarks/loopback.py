"""Run a command in a network namespace that has only loopback, and end all that it started. Linux only.

    python -m benchmarks.loopback COMMAND [ARGUMENT ...]

Ray asks cloud metadata addresses when it starts, and Flower posts telemetry, so tests and benchmarks start both here.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from functools import cache

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray swaps 127.0.0.1 for a routable address.
}
PROXIES = ("http_proxy", "https_proxy", "all_proxy")
INSIDE = "--inside"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def confined(command: Sequence[str | os.PathLike]) -> list[str]:
    """`command`, wrapped for `subprocess`. All its descendants die when it ends, is killed, or loses its parent."""
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    return [
        *("setpriv", "--pdeathsig", "KILL"),
        *("unshare", *as_root, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *(sys.executable, "-I", __file__, INSIDE, *map(os.fspath, command)),
    ]


@cache
def unavailable() -> str | None:
    """Why this system can't make the namespace, or None if it can."""
    try:
        trial = subprocess.run(confined(["true"]), capture_output=True, text=True)
    except FileNotFoundError:
        return "cannot make a loopback-only namespace without util-linux's setpriv and unshare"
    return f"cannot make a loopback-only namespace: {trial.stderr.strip()}" if trial.returncode else None


def _first_process(command: Sequence[str]) -> int:
    """The namespace's init. When it returns, the kernel kills whatever is left."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    environment = {name: value for name, value in os.environ.items() if name.lower() not in PROXIES} | SWITCHES
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    while (ended := os.wait())[0] != child.pid:
        pass  # An orphan, which would otherwise stay a zombie.
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def main(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if words else 2
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the command too, which decides when to end.
    if words[0] == INSIDE:
        return _first_process(words[1:])
    if reason := unavailable():
        sys.exit(reason)
    return subprocess.run(confined(words)).returncode


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
