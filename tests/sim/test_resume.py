"""However a run is stopped, resuming gives what an unbroken run gives. KILLS=20 runs the long form."""

import os
import random
import resource
import signal
import subprocess
import time

import pytest

from fedbeam.errors import InputError
from sim import display
from sim.folder import RunFolder

KILLS = int(os.environ.get("KILLS", 2))


def assert_same(ours, theirs):
    assert (ours.path / "model.safetensors").read_bytes() == (theirs.path / "model.safetensors").read_bytes()
    assert ours.metrics.drop(columns="seconds").equals(theirs.metrics.drop(columns="seconds"))


def stop_after(rounds, start, monkeypatch):
    line = display.round_line

    def interrupting(row, *context):
        if row["round"] == rounds:
            raise KeyboardInterrupt
        return line(row, *context)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(display, "round_line", interrupting)
        start()


def survivors(group):
    """The live processes of a process group, once those that are being killed have had a moment."""
    for _ in range(100):
        table = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True, check=True).stdout
        alive = [line for line in table.splitlines() if line.split()[0] == str(group) and "Z" not in line]
        if not alive:
            break
        time.sleep(0.02)
    return alive


def wait_for_a_round(process):
    assert any(line.startswith("round") for line in process.stdout), process.stderr.read()


@pytest.mark.parametrize(
    "flags",
    [
        {"strategy": "fedyogi", "fraction": 0.5},
        {"strategy": "scaffold", "dropout": 0.3, "deadline": 5},
        {
            "strategy": "prune-aware",
            "densities": "1/0.3",
            "sparsity": 0.5,
            "server_optimizer": "momentum",
            "fraction": 0.75,
        },
        {"model": "mashhadi"},
    ],
    ids=lambda flags: next(iter(flags.values())),
)
def test_resuming_changes_no_bit(small_run, tmp_path, monkeypatch, flags):
    def resume():
        return small_run(out=tmp_path / "broken", resume=True, **flags)

    for rounds in (2, 3, 5):
        stop_after(rounds, resume, monkeypatch)
    assert_same(resume(), small_run(**flags))


@pytest.mark.parametrize("strategy", ["fedadam", "scaffold", "prune-aware"])
def test_resuming_after_kill_9(command, small_run, tmp_path, strategy):
    rounds, moments = 8 * KILLS, random.Random(strategy)
    unbroken = small_run(strategy=strategy, rounds=rounds, fraction=0.75)
    words = f"--strategy {strategy} --rounds {rounds} --clients 4 --fraction 0.75 --resume".split()
    for _ in range(KILLS):
        with command(*words, "--out", tmp_path / "broken") as process:
            wait_for_a_round(process)
            time.sleep(moments.uniform(0, 3 * unbroken.metrics.seconds.min()))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert survivors(process.pid) == []
    assert_same(
        small_run(strategy=strategy, rounds=rounds, fraction=0.75, out=tmp_path / "broken", resume=True), unbroken
    )


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signals_stop_cleanly_and_a_second_writer_is_refused(command, small_run, tmp_path, stop, status):
    def restore_ctrl_c():  # Shells start background jobs with it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with command("--rounds", 5000, "--clients", 4, "--out", tmp_path / "out", preexec_fn=restore_ctrl_c) as process:
        try:
            wait_for_a_round(process)
            with pytest.raises(InputError, match="another process"):
                small_run(rounds=5000, out=tmp_path / "out", resume=True)
        finally:
            process.send_signal(stop)
        _, errors = process.communicate()
    assert process.returncode == status
    assert f"--resume --out {tmp_path / 'out'}" in errors and "Traceback" not in errors


def test_a_run_outlives_the_reader_of_its_output(command, tmp_path):
    with command("--rounds", 2, "--clients", 4, "--resume", "--out", tmp_path / "out") as process:
        process.stdout.close()
        process.stderr.close()
    assert process.returncode == 0 and RunFolder(tmp_path / "out").finished


def test_a_full_disk_leaves_the_last_checkpoint_usable(command, small_run, tmp_path, monkeypatch):
    def leave_too_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    stop_after(2, lambda: small_run(out=tmp_path / "out"), monkeypatch)
    process = command("--resume", "--out", tmp_path / "out", preexec_fn=leave_too_little_room)
    _, errors = process.communicate()
    assert process.returncode == 1 and "--resume" in errors and "Traceback" not in errors
    assert len(RunFolder(tmp_path / "out").metrics) == 2
    assert_same(small_run(out=tmp_path / "out", resume=True), small_run())


def test_a_checkpoint_writes_only_the_clients_that_trained(small_run):
    files = list((small_run(clients=40, fraction=0.05).path / "checkpoint").glob("clients-*"))
    assert files and all(file.stat().st_size < 2.01 * 2 * 4 * 30_928 for file in files)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lr": 0.5}, "client.lr was .* and is now 0.5"),
        ({"strategy": "krum"}, "strategy.name was fedavg and is now krum"),
    ],
)
def test_a_changed_configuration_is_refused(small_run, tmp_path, monkeypatch, change, cause):
    stop_after(1, lambda: small_run(out=tmp_path / "out"), monkeypatch)
    with pytest.raises(InputError, match=cause):
        small_run(out=tmp_path / "out", resume=True, **change)


def test_changed_data_is_refused(small_run, street, tmp_path, monkeypatch):
    from fedbeam.data import store

    store.write(tmp_path / "rows.h5", street.train)
    stop_after(1, lambda: small_run(data=tmp_path / "rows.h5", out=tmp_path / "out"), monkeypatch)
    (tmp_path / "rows.h5").unlink()
    store.write(tmp_path / "rows.h5", street.train[1:])
    with pytest.raises(InputError, match="the train data changed"):
        small_run(data=tmp_path / "rows.h5", out=tmp_path / "out", resume=True)


@pytest.mark.parametrize("strategy", ["own_code:Forgetful", "flwr.serverapp.strategy:FedAdam"])
def test_a_strategy_that_cannot_save_its_state_is_refused(small_run, tmp_path, monkeypatch, strategy):
    stop_after(1, lambda: small_run(strategy=strategy, out=tmp_path / "out"), monkeypatch)
    with pytest.raises(InputError, match="no way to save its state"):
        small_run(strategy=strategy, out=tmp_path / "out", resume=True)


@pytest.mark.parametrize("name", ["manifest.json", "history.jsonl", "server-1.safetensors", "clients-1.safetensors"])
def test_a_damaged_checkpoint_is_named(small_run, tmp_path, monkeypatch, name):
    stop_after(1, lambda: small_run(out=tmp_path / "out"), monkeypatch)
    os.truncate(tmp_path / "out" / "checkpoint" / name, 100)
    with pytest.raises(InputError, match="damaged"):
        small_run(out=tmp_path / "out", resume=True)
