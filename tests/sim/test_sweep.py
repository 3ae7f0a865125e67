import csv
import importlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

from fedbeam import caching, plugins, twin
from fedbeam.data import sources, store
from fedbeam.errors import InputError
from sim import naming, rounds
from sim.run import run
from sim.settings import configure
from sim.sweep import main, sweep
from sim.sweeping.plan import make_plan

STRATEGY = """
from strategies import FedAvg

class Fragile(FedAvg):
    def __init__(self, last=9, **parts):
        super().__init__(**parts)
        self.last = last

    def aggregate_train(self, server_round, replies):
        assert server_round <= self.last, "out of luck"
        return super().aggregate_train(server_round, replies)
"""


@pytest.fixture(scope="module")
def rows():
    return twin.generate(twin.load_scenario("s008"), 60, 0)


@pytest.fixture
def small(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.write(tmp_path / "rows.h5", rows)
    return {"data": "rows.h5", "rounds": 2, "clients": 3, "quiet": True, "settings": {"run.report": False}}


def names(source=None, seeds=None, **given):
    return naming.names(naming.traits(make_plan(source, given, seeds).configs))


def test_an_option_that_a_strategy_does_not_use_adds_no_run():
    found = names(strategy="fedavg,prune-aware,central", sparsity="0.5,0.50,0.9", partition=["iid", "road"])
    assert found == [*["fedavg"] * 2, *["prune-aware, sparsity 0.5"] * 2, *["prune-aware, sparsity 0.9"] * 2, "central"]


def test_names_leave_out_what_follows_from_other_settings():
    assert names(strategy="fedavg,fedadam,scaffold") == ["fedavg", "fedadam", "scaffold"]
    assert names(**{"client.optimizer": "adam,sgd"}) == ["fedavg, optimizer adam", "fedavg, optimizer sgd"]
    assert names(faulty="none,nan:0.1") == ["fedavg, clean", "fedavg, faulty nan:0.1"]
    assert names(data="a/x.h5,a/y.h5") == ["fedavg, data x.h5", "fedavg, data y.h5"]
    assert len(set(names(data="a/x.h5,b/x.h5"))) == 2
    assert names(lr=np.array([0.1, 0.2])) == ["fedavg, lr 0.1", "fedavg, lr 0.2"]


def test_flags_override_arms_and_arms_override_the_file(tmp_path):
    (path := tmp_path / "sweep.toml").write_text(
        "client = { lr = 0.1, batch_size = 4 }\n[sweep]\nseeds = 2\n"
        "[[sweep.arms]]\nrun.label = 'a, b'\n[[sweep.arms]]\nlr = [0.2, 0.3]\nbatch_size = 5\n"
    )
    configs = make_plan(path, {"batch_size": 7}, None).configs
    assert [(c.run.seed, c.client.lr, c.client.batch_size, c.run.label) for c in configs] == [
        (seed, lr, 7, label) for seed in (0, 1) for lr, label in ((0.1, "a, b"), (0.2, None), (0.3, None))
    ]
    assert {config.run.seed for config in make_plan(path, {"seed": "5,6"}, None).configs} == {5, 6}


def test_a_comma_in_an_existing_path_is_no_list(tmp_path):
    (odd := tmp_path / "a,b.h5").touch()
    assert [config.data.source for config in make_plan(None, {"data": f"{odd},twin"}, None).configs] == [
        str(odd),
        "twin",
    ]


@pytest.mark.parametrize(
    ("given", "seeds", "message"),
    [
        ({"strategy": "fedavg,central", "sparsity": "0.5"}, None, "no run of this sweep uses strategy.sparsity"),
        ({"strategy": "fedavg,fedavgg"}, None, "unknown strategy"),
        ({"lr": "0.1,"}, None, "empty value"),
        ({"lr": []}, None, "empty value"),
        ({"seed": "1,2"}, 2, "either --seeds"),
        ({}, 0, "seeds"),
        ({"workers": "1,2"}, None, "run.workers changes no result"),
        ({"rounds": range(1, 200)}, 100, "the limit is 10,000"),
    ],
)
def test_bad_plans_are_refused(given, seeds, message):
    with pytest.raises(InputError, match=message):
        make_plan(None, given, seeds)


def test_every_run_is_checked_before_anything_is_written(small, rows):
    with pytest.raises(InputError, match="1,000 clients"):
        sweep(**small | {"clients": [3, 1000]})
    with pytest.raises(InputError, match="needs gains or soft labels"):
        sweep("beta", **small | {"data": replace(rows, gains=None)})
    assert not Path("runs").exists()


def test_a_sweep_gives_the_numbers_of_single_runs_and_loads_its_data_once(small, monkeypatch):
    loads, load = [], sources.load
    monkeypatch.setattr(sources, "load", lambda *given, **named: loads.append(given) or load(*given, **named))
    settings = {"run.report": False, "data.train_rows": [30, 40]}
    done = sweep(**small | {"settings": settings}, strategy="fedavg,fedadam", seeds=2, workers=3)
    assert len(loads) == 1 and len(done.runs) == 8
    for member in done.runs[::3]:
        alone = run(member.path, quiet=True, workers=1)
        assert (alone.path / "model.safetensors").read_bytes() == (member.path / "model.safetensors").read_bytes()
    written = pd.read_csv(done.path / "results.csv")
    assert (
        pytest.approx(written.top10.tolist())
        == done.results.top10.tolist()
        == [member.final["top10"] for member in done.runs]
    )
    assert written[["strategy", "data.train_rows", "seed"]].to_numpy().tolist()[-1] == ["fedadam", 40, 1]
    assert written.synthetic.all()


def test_an_interrupted_sweep_continues_in_the_same_folder(small, monkeypatch):
    small |= {"seeds": 3, "workers": 1}
    execute, played = rounds.execute, Path("played.txt")  # a file, as runs may be in other processes

    def counted(job, path, workers, watch, **options):
        def stop_in_the_second_run(row):
            with played.open("a") as file:
                file.write(f"{job.config.run.seed}:{row['round']} ")
            if (job.config.run.seed, row["round"]) == (1, 1):
                raise KeyboardInterrupt

        return execute(job, path, workers, stop_in_the_second_run, **options)

    monkeypatch.setattr(rounds, "execute", counted)
    with pytest.raises(KeyboardInterrupt):
        sweep(**small)
    (path,) = Path("runs").iterdir()
    assert pd.read_csv(path / "results.csv").status.tolist() == ["finished", "unfinished", "unfinished"]
    done = sweep(**small | {"workers": 2})
    assert done.path == path and set(done.results.status) == {"finished"}
    assert sorted(played.read_text().split()) == [f"{seed}:{number}" for seed in range(3) for number in (1, 2)]


def test_a_changed_sweep_is_refused_by_name(small, rows):
    sweep(**small, lr=[0.1, 0.2], out="out")
    assert len(sweep(**small, lr=[0.2, 0.1], out="out").runs) == 2
    with pytest.raises(InputError, match=r"client.lr was 0.2, 0.1 and is now 0.1, 0.3"):
        sweep(**small, lr=[0.1, 0.3], out="out")
    Path("rows.h5").unlink()
    store.write(Path("rows.h5"), rows[1:])
    with pytest.raises(InputError, match="the train data changed"):
        sweep(**small, lr=[0.1, 0.2], out="out")


def test_a_folder_with_other_files_is_left_alone(small):
    with pytest.raises(InputError, match="never overwrites"):
        sweep(**small, out=".")
    assert [path.name for path in Path().iterdir()] == ["rows.h5"]


def test_failures_stop_nothing_and_are_shown(small, tmp_path, monkeypatch, capsys):
    (source := tmp_path / "fragile.py").write_text(STRATEGY)
    monkeypatch.syspath_prepend(tmp_path)
    command = "--data rows.h5 --rounds 2 --clients 3 --out out --strategy fragile:Fragile --faulty none,nan:1"
    words = [*command.split(), "--set", "strategy.options.last=1,9"]
    for _ in range(2):  # This strategy cannot save its state, so the second time its runs begin again.
        assert main(words) == 1
        shown = capsys.readouterr()
        assert "3 of 4 runs" in shown.err and "out of luck" in shown.err and "1 of 1 diverged" in shown.out
    with Path("out/results.csv").open() as file:
        found = {(row["strategy.options.last"], row["fleet.faulty"]): row for row in csv.DictReader(file)}
    assert [found[key]["status"] for key in sorted(found)] == ["failed", "failed", "finished", "diverged"]
    assert found["9", "nan:1"]["top1"] == ""
    assert "3 of 4 runs did not finish" in Path("out/report.html").read_text()

    before = plugins.fingerprint("fragile:Fragile")
    source.write_text(STRATEGY + "# changed\n")
    with pytest.warns(UserWarning, match="the old code runs"):
        assert plugins.fingerprint("fragile:Fragile") == before
    importlib.reload(sys.modules["fragile"])
    assert main(words) == 2
    assert "the source of fragile:Fragile changed" in capsys.readouterr().err


def test_a_strategy_in_a_notebook_is_known_by_its_code(small, monkeypatch):
    def sweep_after(cell):
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        exec(cell, vars(notebook))
        return sweep(**small, strategy="__main__:Fragile")

    cell = "GRACE = 0" + STRATEGY.replace("<= self.last", "<= self.last + GRACE")
    assert sweep_after(cell).path == sweep_after(f"unrelated = 1\n{cell}").path
    for before, after in [("<=", "<"), ("last=9", "last=8"), ("GRACE = 0", "GRACE = 1")]:
        with pytest.raises(InputError, match="the source of __main__:Fragile changed"):
            sweep_after(cell.replace(before, after))


def test_sweeps_share_their_pretraining_until_the_code_changes(small, tmp_path, monkeypatch):
    def initial_weights(out):
        return sweep("warm.toml", **small, workers=1, out=out).runs[0].config.model.init

    Path("warm.toml").write_text("init = 'pretrained'\n[sweep.pretraining]\ndata = 'rows.h5'\nclients = 2\n")
    with ThreadPoolExecutor() as together:
        (shared,) = set(together.map(initial_weights, ["first", "second"]))
    for package in ("fedbeam", "strategies", "sim"):
        shutil.copytree(Path(caching.__file__).parents[1] / package, package, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(caching, "__file__", str(tmp_path / "fedbeam" / "caching.py"))
    assert initial_weights("third") == shared
    Path("strategies/another_rule.py").write_text("# new")
    assert initial_weights("fourth") != shared


def test_a_dry_run_lists_and_estimates_but_writes_nothing(small, capsys):
    planned = sweep(**small | {"quiet": False}, strategy="fedavg,local", seeds=2, dry_run=True)
    shown = capsys.readouterr().out
    assert shown.count("unfinished") == len(planned.results) == 4
    assert "Estimated time" in shown and not Path("runs").exists()


@pytest.mark.parametrize("command", ["sweep", "report"])
def test_help_needs_no_heavy_import(command):
    code = (
        f"import sys, sim.{command}; print(*{{'torch', 'pandas', 'matplotlib', 'scipy', 'numba'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).strip() == b""


def test_a_name_never_hides_a_fault():
    configs = [configure({"fleet.dropout": 0.3}), configure({"fleet.faulty": "nan:0.2"})]
    assert naming.names(naming.traits(configs)) == ["fedavg, dropout 0.3", "fedavg, dropout 0, faulty nan:0.2"]
