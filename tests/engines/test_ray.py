import os
import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedbeam.errors import InputError, RunError
from fedbeam.workers import Workers
from sim import rounds
from sim.dataset import load_dataset
from sim.job import prepare
from sim.run import run
from sim.settings import configure, flatten
from sim.sweep import sweep

SMALL = {"data": "train.h5", "test": "test.h5", "clients": 6, "rounds": 3, "run.report": False}
HEAD = "127.0.0.2:6379"


def model_in(folder):
    return Path(folder, "model.safetensors").read_bytes()


def output_of(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout


def ray_processes():
    return re.findall(r"^[^Z].*(?:ray::|/ray/).*", output_of("ps -e -ww -o stat= -o args="), re.MULTILINE)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_our_own_ray_stays_on_loopback_leaves_nothing_and_changes_no_bit(loopback, desk, stop, status):
    # An address for Ray to prefer, and no switch that stops it.
    output_of("ip address add 192.0.2.1/24 dev lo && ip route add default dev lo src 192.0.2.1")
    del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    settings = SMALL | {"rounds": 30, "strategy": "prune-aware", "fraction": 0.7}
    words = [f"{key}={value}" for key, value in (settings | {"engine": "ray", "workers": 1}).items()]
    driver = subprocess.Popen([sys.executable, "-m", "sim.run", "--out", "ray", "--set", *words])
    eventually(Path("ray/metrics.csv").exists)
    driver.send_signal(signal.SIGSTOP)
    sockets = [line.split()[4] for line in output_of("ss -Hltun").splitlines()]
    assert len(sockets) > 2 and all(re.match(r"(\[::ffff:)?127\.0\.0\.1", socket) for socket in sockets)
    assert ray_processes() and "dashboard.py" not in str(ray_processes())  # That process asks metadata addresses.
    driver.send_signal(stop)
    driver.send_signal(signal.SIGCONT)
    assert driver.wait() == status
    eventually(lambda: not ray_processes(), 30)

    assert not Path("ray/summary.json").exists()
    run(out="ray", resume=True, engine="local")
    assert model_in("ray") == model_in(run(out="local", settings=settings).path)


def test_a_cluster_with_no_shared_disk_survives_losing_a_node(loopback, desk, monkeypatch):
    import ray

    from sim import ray_cluster

    def start_node(options, **environment):
        """A node that can't see the user's folder, and that has no fedbeam of its own."""
        script = f"mount -t tmpfs none {desk} && ray start --num-cpus 1 --node-ip-address 127.0.0.2 {options}"
        environment = os.environ | environment | {"PYTHONPATH": ""}
        subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd="/", env=environment, check=True)

    trap = desk.parent / "trap"
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")  # Linux's default, without which there is one node.
    for name, value in {"initial_delay_ms": "0", "period_ms": "500", "failure_threshold": "3"}.items():
        monkeypatch.setenv(f"RAY_health_check_{name}", value)  # So that the head misses a node soon.
    on_ray = {"engine": "ray", "run.ray_address": HEAD}
    with pytest.raises(RunError, match=f"cannot join the Ray cluster at {HEAD}"):
        run(out="too-early", settings=SMALL | on_ray, model="tiny:Net")
    start_node("--head --include-dashboard false", NODE_TRAP=str(trap))
    start_node(f"--address {HEAD}", NODE_TRAP=str(trap), NODE_IS_DOOMED="1")
    run(out="first", settings=SMALL, model="tiny:Net")
    settings = SMALL | {"rounds": 4, "init": "first", "freeze": "first", "strategy": "scaffold"}

    config = configure(flatten(settings | on_ray))
    with ray_cluster.connected([config]), Workers(1) as workers:
        job = prepare(config, load_dataset(config.data))
        rounds.execute(job, Path("ray"), workers, lambda row: row["round"] == 1 and trap.touch())
        assert not trap.exists()
        eventually(lambda: sorted(node["Alive"] for node in ray.nodes()) == [False, True])
        assert model_in("ray") == model_in(run(out="local", settings=settings).path)

        settings |= {"strategy": "fedavg", "faulty": ["nan:1", "labels:0.5"]}
        there, here = sweep(out="there", settings=settings | on_ray), sweep(out="here", settings=settings)
        assert "diverged" in there.runs[0].failure and not there.runs[0].finished
        assert model_in(there.runs[1].path) == model_in(here.runs[1].path)
        assert there.runs[1].summary["inputs"] == here.runs[1].summary["inputs"]
        times = (there.runs[1].path / "metrics.csv").read_text()
        (there.runs[1].path / "summary.json").unlink()
        again = sweep(out="there", settings=settings | on_ray).runs[1]  # From the checkpoint that it is sent.
        assert again.finished and (again.path / "metrics.csv").read_text() == times

        monkeypatch.setattr(ray_cluster, "PATIENCE", 1)
        monkeypatch.setattr(ray, "cluster_resources", dict)
        with pytest.raises(RunError, match="has had no cores"):
            list(ray_cluster.as_completed([ray.remote(num_cpus=9)(lambda: None).remote()]))


def test_a_sweep_leaves_alone_what_the_user_saves_in_a_run_folder_meanwhile(desk, monkeypatch):
    from sim import ray_sweep

    def in_this_process(tasks):
        results = list(tasks)
        for name in ("old.txt", "new.txt"):
            (folder / name).write_text("mine")
        return enumerate(results)

    monkeypatch.setattr(ray_sweep.ray, "put", lambda value: value)
    monkeypatch.setattr(ray_sweep, "ray_cluster", SimpleNamespace(connected=nullcontext, as_completed=in_this_process))
    monkeypatch.setattr(ray_sweep, "_run", SimpleNamespace(remote=ray_sweep._run._function))
    folder = sweep(out="out", settings=SMALL, model="tiny:Net").runs[0].path
    (folder / "summary.json").rename(folder / "old.txt")
    (folder / "failure.txt").write_text("superseded")
    assert sweep(out="out", settings=SMALL, model="tiny:Net", engine="ray").runs[0].finished
    assert {path.name: path.read_text() for path in folder.glob("*.txt")} == {"old.txt": "mine", "new.txt": "mine"}


def test_without_ray_the_message_says_what_to_install(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"pip install .*\[ray\]"):
        run(out="out", settings=SMALL, engine="ray")
    assert not Path("out").exists() and run(out="out", settings=SMALL, model="tiny:Net").finished
