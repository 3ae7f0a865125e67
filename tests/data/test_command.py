import pytest

from fedbeam import twin
from fedbeam.data import store
from fedbeam.data.sources import load
from sim.data import main
from tests.data import layouts


@pytest.fixture(autouse=True)
def source(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layouts.write_bundle(tmp_path / "in" / "s008.npz", rows[:70])
    layouts.save(tmp_path / "in" / "s009.npz", POS=rows.position[70:])


def test_inspect_says_what_is_there_and_what_is_not(rows, tmp_path, capsys):
    assert main(["inspect", "in", "--picture", "scenes.png"]) == 0
    train, test = capsys.readouterr().out.split("70 rows (train)")[1].split("50 rows (test)")
    assert f"{rows.los[:70].sum()} rows" in train and "Y in s008.npz: rx-major" in train
    assert test.count("missing") == 5
    assert (tmp_path / "scenes.png").read_bytes().startswith(b"\x89PNG")
    assert main(["inspect", "in/s009.npz"]) == 0


def test_convert_keeps_both_splits():
    assert main(["convert", "in", "--out", "out.h5"]) == 0
    for name, samples in load("in").named().items():
        assert load("out.h5").named()[name].fingerprint() == samples.fingerprint()


def test_shards_of_one_row_open_and_hold_every_row(tmp_path):
    assert main(["shard", "in", "--out", "shards", "--clients", "70", "--partition", "road"]) == 0
    shards = [load(tmp_path / "shards" / f"shard-{number:03d}.h5").train for number in range(70)]
    train = load("in").train
    assert {shard.fingerprint() for shard in shards} == {train[row : row + 1].fingerprint() for row in range(70)}
    assert len(load("shards/test.h5").train) == 50


def test_generate_writes_the_twins_rows():
    assert main(["generate", "s010", "--rows", "7", "--seed", "3", "--out", "out.h5"]) == 0
    samples = store.read("out.h5").train
    assert samples.synthetic and samples.fingerprint() == twin.generate(twin.load_scenario("s010"), 7, 3).fingerprint()


@pytest.mark.parametrize("command", ["convert in --out", "generate --out", "shard in --out", "inspect in --picture"])
def test_nothing_is_overwritten(tmp_path, command, capsys):
    (tmp_path / "mine.png").write_text("mine")
    assert main([*command.split(), "mine.png"]) == 2
    assert "already exists" in capsys.readouterr().err and (tmp_path / "mine.png").read_text() == "mine"
