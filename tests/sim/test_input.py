"""Bad input gets one sentence and exit status 2, and leaves nothing behind."""

from pathlib import Path

import pytest

from fedbeam.errors import InputError
from fedbeam.files import cache_folder
from sim import __main__, data, preflight, run
from sim.config import FIELDS
from sim.settings import configure, flatten, read_document


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--data nowhere.npz", "nowhere.npz"),
        ("--clients 241", "241 clients cannot share 240"),
        ("--clients 0", "federation.clients"),
        ("--lr nan", "client.lr"),
        ("--rounds 1,2", "run.rounds"),
        ("--set client.optimiser=sgd", "did you mean client.optimizer"),
        ("--set client.optimizer", "section.key=value"),
        ("--strategy fedavgg", "unknown strategy"),
        ("--strategy no.such:Class", "cannot import no.such:Class"),
        ("--strategy pathlib:Path", "not a subclass"),
        ("--partition dirichlet:0", "positive ALPHA"),
        ("--sparsity 0.6", "strategy fedavg doesn't use --sparsity"),
        ("--strategy central --partition road", "strategy central doesn't use --partition"),
        ("--strategy scaffold --set client.optimizer=adam", "strategy scaffold needs client.optimizer = sgd"),
        ("--strategy fedadam --server-optimizer yogi", "strategy fedadam needs --server-optimizer"),
        ("--model mashhadi --attention dot", "model mashhadi doesn't use --attention"),
        ("--strategy prune-aware --pruning structured --sparsity 0.95", "can remove at most"),
        ("--strategy prune-aware --densities 1/2", "1/0.5/0.25"),
        ("--faulty gremlins:0.1", "KIND:FRACTION"),
        ("--model own_code:too_few_beams", "(2, 16) where (2, 256)"),
        ("--model own_code:Unprunable --strategy prune-aware --pruning structured", "its hidden_layers"),
        ("--strategy prune-aware --sparsity 0.9 --freeze head.6", "can remove at most"),
        ("--set client.optimizer=sgd client.momentum=0.5", "plain SGD doesn't use client.momentum"),
        ("--freeze trunk", "the model's layers are convs, attention"),
        ("--init missing.safetensors", "no model file"),
        ("--set run.stop_at=0.9", "needs --validation"),
        ("no-such-preset", "textbook"),
        ("rows.npz", "give it as --data"),
        ("--seeds 3", "sim.sweep"),
        ("--strategy fedavg,fedadam", "sim.sweep"),
        ("--set client.learning_rate=0.1", "did you mean client.lr?"),
    ],
)
def test_bad_input(words, cause, street_file, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    assert __main__.main(["run", *f"--data {street_file} --out {tmp_path / 'out'} {words}".split()]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_an_unknown_flag(capsys):
    with pytest.raises(SystemExit, match="2"):
        run.main(["--client", "3"])
    assert "--client" in capsys.readouterr().err


@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_that_holds_anything_is_left_alone(small_run, tmp_path, resume):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / ".notes").write_text("precious")
    with pytest.raises(InputError, match=r"not empty|no run to resume"):
        small_run(out=tmp_path / "mine", resume=resume)
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [".notes"]


def test_a_link_to_a_missing_disk_in_place_of_runs(street_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("runs").symlink_to("unmounted")
    assert run.main(["--data", str(street_file)]) == 1
    assert "runs" in capsys.readouterr().err


def test_a_tilde_that_no_shell_has_expanded(street_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FEDBEAM_CACHE", "~/cache")
    data.inspect(street_file, "~/scenes.png")
    assert cache_folder() == tmp_path / "cache" and Path("scenes.png").exists()
    with pytest.raises(InputError, match="not an empty folder"):
        data.shard(street_file, "~")


def test_client_state_that_cannot_fit_in_memory(small_run, monkeypatch):
    monkeypatch.setattr(preflight, "available_memory", lambda: 50_000_000)
    with pytest.raises(InputError, match="state and replies of 200 clients"):
        small_run(clients=200, fraction=0.1, rounds=20)
    assert small_run({"client.keep_state": False}, clients=200, fraction=0.1, rounds=1).finished


def test_toml_as_people_save_it(tmp_path):
    clean = configure({"run.rounds": 4, "client.optimizer": "sgd", "client.curriculum": "off", "client.batch_size": 8})
    text = 'rounds = 4.0\r\n\r\n[Client]\r\nOptimizer = "SGD"\r\ncurriculum = false\r\nbatch-size = "8"\r\n'
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="")
    assert configure(flatten(read_document(tmp_path / "mine.toml"))) == clean


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8")
    assert [key for key in FIELDS if f"`{key}`" not in manual] == []
