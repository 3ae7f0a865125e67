import shutil
import subprocess
import zipfile
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.cli.build import build_fab_from_disk

from fedbeam.data import lidar, store
from fedbeam.errors import InputError, RunError
from sim import data, flower_app, flower_grid
from sim.flower_node import client_app
from sim.folder import RunFolder
from sim.grid import SimulatedGrid
from sim.report import report
from sim.run import run

ROOT = Path(__file__).parents[2]
SETTINGS = {"model": "tiny:Net", "rounds": 2, "seed": 3, "run.report": False}


def model_in(folder):
    return Path(folder, "model.safetensors").read_bytes()


def words(settings):
    return " ".join(f"{key}={value}" for key, value in settings.items())


def local_run(**settings):
    given = SETTINGS | {"data": "train.h5", "test": "test.h5", "clients": 2, "partition": "road"} | settings
    return run(out="local", settings=given), given


@pytest.fixture
def flwr_run(desk, monkeypatch):
    """`flwr run` on a copy of the project that includes the user's plug-in. Only the bundle brings fedbeam along."""
    app, home = desk.parent / "app", desk.parent / "flwr"
    for package in ("fedbeam", "strategies", "sim", "configs"):
        shutil.copytree(ROOT / package, app / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy("tiny.py", app)
    text = (ROOT / "pyproject.toml").read_text()
    (app / "pyproject.toml").write_text(text.replace("fab-include = [", 'fab-include = ["tiny.py", '))
    home.mkdir()
    (home / "config.toml").write_text(
        '[superlink.local]\naddress = ":local:"\n[superlink.fleet]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
    )
    monkeypatch.setenv("FLWR_HOME", str(home))
    monkeypatch.delenv("PYTHONPATH")

    def start(superlink, settings, *options):
        config = f"set='{words(settings)}' out='{desk}/flower' timeout=120"
        subprocess.run(["flwr", "run", app, superlink, "--stream", "--run-config", config, *options], check=True)

    return start


def test_flowers_simulation_gives_the_local_model(loopback, flwr_run):
    local, settings = local_run(clients=3, fraction=0.7, strategy="fedadam", **{"fleet.gps_error": 2})
    flwr_run("local", settings, "--federation-config", "num-supernodes=3 init-args-num-cpus=2")
    assert model_in("flower") == model_in("local")
    assert RunFolder(Path("flower")).summary["test"] == local.summary["test"]


def test_a_superlink_with_two_supernodes_gives_the_local_model(loopback, flwr_run, desk):
    local_run()
    data.shard("train.h5", "shards", clients=2, partition="road", seed=3)
    Path("train.h5").unlink()
    subprocess.Popen(["flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", "8000"], cwd="/")
    subprocess.run("until ss -Hltn | grep -q :8000; do sleep 0.1; done", shell=True, timeout=60)
    for number in range(2):
        node = f"partition-id={number} num-partitions=2 shard='{desk}/shards/shard-{number:03d}.h5'"
        options = ["--superlink", "127.0.0.1:8000", "--port", str(9094 + number), "--node-config", node]
        subprocess.Popen(["flower-supernode", "--insecure", *options], cwd="/")
    flwr_run("fleet", SETTINGS | {"test": desk / "test.h5"})
    assert model_in("flower") == model_in("local")


class Nodes(SimulatedGrid):
    """Stands in for a SuperLink: its nodes have ids of their own, and answer in this process."""

    def __init__(self, *node_configs):
        super().__init__([])
        self.nodes = {
            900 - index: SimpleNamespace(node_config=config, state=RecordDict())
            for index, config in enumerate(node_configs)
        }
        self.silent_on = None

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        for index, message in enumerate(messages):
            vars(message.metadata)["_message_id"] = key = f"{index + 1}"
            if message.metadata.message_type != self.silent_on:
                self._unread[key] = client_app(message, self.nodes[message.metadata.dst_node_id])
        return [message.metadata.message_id for message in messages]


def node(number, shard=None, count=2):
    shard = number if shard is None else shard
    return {
        "partition-id": number,
        "num-partitions": count,
        "shard": str(Path(f"shards/shard-00{shard}.h5").absolute()),
    }


def serve(grid, timeout=30, **settings):
    given = {key: value for key, value in (SETTINGS | {"test": "test.h5"} | settings).items() if value is not None}
    flower_app.main(
        grid, SimpleNamespace(run_config={"config": "", "set": words(given), "out": "flower", "timeout": timeout})
    )


@pytest.fixture
def shards(desk, monkeypatch):
    monkeypatch.setattr(flower_grid, "POLL_SECONDS", 0.001)
    data.shard("train.h5", "shards", clients=2, partition="road", seed=3)


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "scaffold", "rounds": 4, "faulty": "labels:0.5", "dropout": 0.3},
        {"strategy": "prune-aware", "rounds": 4, "faulty": "sign-flip:0.5", "init": "first", "freeze": "first"},
    ],
)
def test_a_server_without_rows_reports_what_it_knows_and_no_more(shards, settings):
    run(out="first", settings=SETTINGS, data="train.h5", seed=1)
    local, _ = local_run(**settings)
    serve(Nodes(node(1), node(0)), **settings)
    deployed = RunFolder(Path("flower"))
    assert model_in("flower") == model_in("local")
    assert deployed.metrics.drop(columns="seconds").equals(local.metrics.drop(columns="seconds"))
    assert deployed.summary["partition"] == local.summary["partition"]
    assert deployed.summary["test"] == local.summary["test"] | {"references": {}}
    assert deployed.summary["data"]["train"]["rows"] == 60 and "train/position" not in deployed.details
    assert deployed.summary["site"] == local.summary["site"]
    assert report("flower", quiet=True).is_file()


def test_nodes_read_their_own_recordings_in_the_runs_gain_scale(shards):
    def in_decibels(path):
        rows, path = store.read(path).train, path.replace(".h5", ".npz")
        voxels = lidar.voxels(rows.site, rows.lidar, rows.position)
        np.savez(path, POS=rows.position, LIDAR=voxels, Y=20 * np.log10(rows.gains), LOS=rows.los)
        return path

    local, _ = local_run()
    nodes = [each | {"shard": in_decibels(each["shard"])} for each in (node(0), node(1))]
    serve(Nodes(*nodes), **{"data.gain_scale": "db", "data.beam_order": "tx-major"})
    assert RunFolder(Path("flower")).final["train_loss"] == pytest.approx(local.final["train_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("nodes", "settings", "message"),
    [
        ([], {"timeout": 0.1}, "no SuperNode connected"),
        ([(1,)], {"timeout": 0.5}, r"only 1 of 2 vehicles \(partition-id \[1\]\)"),
        ([(0,), (0, 1)], {}, "0 of 2, 0 of 2"),
        ([(0,), (1, 0)], {}, "partition-id 1 has the same rows as the shard of partition-id 0"),
        ([(0,), (1,)], {"clients": 20}, "federation.clients = 20, but the SuperNodes have 2"),
        ([(0,), (1,)], {"partition": "iid"}, "the SuperNodes have road"),
        ([(0,), (1,)], {"test": None}, "the server needs data.test"),
        ([(0,), (1,)], {"test": "shards/shard-001.h5"}, "same rows as the server's test file"),
        ([(0,), (1,)], {"validation": 0.2}, "data.validation needs all training rows"),
    ],
)
def test_a_wrong_deployment_is_refused_before_anything_is_written(shards, nodes, settings, message):
    with pytest.raises((InputError, RunError), match=message):
        serve(Nodes(*(node(*each) for each in nodes)), **settings)
    assert not Path("flower").exists()


def test_a_silent_node_fails_the_run_for_good(shards):
    settings = SETTINGS | {"data": "train.h5", "test": "test.h5"}
    grid = Nodes(*({"partition-id": number, "num-partitions": 2} for number in range(2)))
    grid.silent_on = "train"
    with pytest.raises(RunError, match=r"client 0 did not answer within 0\.3 s"):
        serve(grid, timeout=0.3, **settings)
    assert "did not answer" in RunFolder(Path("flower")).failure and not RunFolder(Path("flower")).finished


def test_a_run_whose_states_were_on_the_nodes_cannot_resume_locally(shards):
    serve(Nodes(*({"partition-id": number, "num-partitions": 2} for number in range(2))), data="train.h5")
    Path("flower/summary.json").unlink()
    with pytest.raises(InputError, match="where the vehicles' states are"):
        run(out="flower", resume=True)


def test_the_bundle_holds_only_code_and_presets():
    names = zipfile.ZipFile(BytesIO(build_fab_from_disk(ROOT))).namelist()
    tops = {name.partition("/")[0] for name in names}
    assert tops == {"fedbeam", "strategies", "sim", "configs", "pyproject.toml", ".info"}
    assert {Path(name).suffix for name in names} == {".py", ".toml", ""} and "fedbeam/twin/s008.toml" in names
