"""A connection to Ray: starting or joining a cluster, and waiting for its tasks, but never for ever."""

import logging
import os
import re
import signal
import site
import socket
import subprocess
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray.exceptions import RayError, RayTaskError

from fedbeam import plugins
from fedbeam.cores import available_cores
from fedbeam.errors import InputError, RunError
from sim.config import Config

RETRIES = 5
"""How often a task is started again after its worker or node has died."""
PATIENCE = 60
"""Seconds for which a cluster may have no cores, as when its only worker node is being replaced."""
PACKAGES = ("fedbeam", "strategies", "sim")
AGENT = r"^ray::\w+Agent|/agent\.py|/agent/main\.py"
SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps every socket on loopback.
}


@contextmanager
def connected(configs: Sequence[Config]) -> Iterator[None]:
    """Ray, ready to run `configs`. A connection that the caller has made is used as it is, and stays open."""
    if ray.is_initialized():
        yield
        return
    run, on_terminate = configs[0].run, signal.getsignal(signal.SIGTERM)
    warnings.filterwarnings("ignore", "Tip: In future versions of Ray")  # It concerns GPUs, which we don't ask for.
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        if run.ray_address:
            _join(run.ray_address, _code_for(configs))
        else:
            _start(run.workers or available_cores())
            stack.enter_context(_agents_die_with_us())
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own handler there.
        yield


def cores() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def as_completed(tasks: Iterable[ray.ObjectRef]) -> Iterator[tuple[int, Any]]:
    """Each task's index and result. Raises RunError once Ray can no longer finish them."""
    pending = {task: index for index, task in enumerate(tasks)}
    had_cores = time.monotonic()
    try:
        while pending:
            done, _ = ray.wait(list(pending), timeout=1, fetch_local=False)
            if done or cores():
                had_cores = time.monotonic()
            elif time.monotonic() - had_cores > PATIENCE:
                raise RunError(f"the Ray cluster has had no cores for {PATIENCE} s")
            for task in done:
                yield pending.pop(task), ray.get(task)
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, InputError | ImportError):
            raise RunError(f"a Ray worker lacks something that this run needs: {error.cause}") from error
        raise RunError(f"Ray could not finish a task: {error}") from error
    finally:
        for task in pending:
            ray.cancel(task, force=True)


def _start(count: int) -> None:
    with (
        mock.patch.dict(os.environ, SWITCHES),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # Read from there when Ray is imported.
        # Even with the dashboard and usage statistics off, this process asks cloud metadata addresses.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", num_cpus=count, include_dashboard=False, logging_level=logging.ERROR)


@contextmanager
def _agents_die_with_us() -> Iterator[None]:
    """After kill -9, Ray's two agents would outlive the rest. A shell kills them if its input ends without a line."""
    import psutil  # Ray carries its own copy.

    node: Any = ray._private.worker._global_node
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    agents = [str(child.pid) for child in raylet.children() if re.search(AGENT, " ".join(child.cmdline()))]
    command = ["sh", "-c", 'read line || kill -9 "$@"', "sh", *agents]
    watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        watchdog.communicate(b"\n")


def _join(address: str, code: list[str]) -> None:
    host, _, port = address.rpartition("/")[2].rpartition(":")
    try:
        if port.isdigit():  # Ray would keep trying a wrong address for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, runtime_env={"py_modules": code}, logging_level=logging.ERROR)
    except (OSError, OverflowError, ValueError, RuntimeError, ImportError) as error:
        raise RunError(f"cannot join the Ray cluster at {address}: {error}") from error


def _code_for(configs: Sequence[Config]) -> list[str]:
    """What the nodes are sent: this very fedbeam, and the package or module of each plug-in that isn't installed."""
    names = {name for config in configs for name in (config.model.name, config.strategy.name)}
    own = {name.replace(":", ".").partition(".")[0] for name in names if plugins.is_plugin(name)} - {"__main__"}
    paths = {top: Path(_location(__import__(top))) for top in sorted({*PACKAGES, *own})}
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    return [str(path) for top, path in paths.items() if top in PACKAGES or not any(map(path.is_relative_to, installed))]


def _location(module: Any) -> str:
    return next(iter(module.__path__)) if hasattr(module, "__path__") else module.__file__
