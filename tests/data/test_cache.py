import os
import subprocess
import sys

import numpy as np
import pytest

from fedbeam import twin
from fedbeam.data import sources
from fedbeam.data.samples import Samples, Splits
from fedbeam.data.sources import load
from tests.data import layouts


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDBEAM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bundle(rows, tmp_path, cache):
    return layouts.write_bundle(tmp_path / "b.npz", rows)


def test_a_source_is_converted_once_for_each_reading(bundle, monkeypatch):
    first = load(bundle).train
    np.testing.assert_allclose(load(bundle, gain_scale="power").train.gains ** 2, first.gains, rtol=1e-6)
    monkeypatch.delattr(sources, "assemble")
    again = load(bundle).train
    assert (again.fingerprint(), again.origin, again.notes) == (first.fingerprint(), first.origin, first.notes)


def test_the_twin_is_simulated_again_only_when_its_key_changes(rows, cache, monkeypatch):
    versions = iter([rows.position[:5], rows.position[:6]])
    monkeypatch.setattr(twin, "splits", lambda spec: Splits(Samples(position=next(versions))))
    assert [len(load("twin").train) for _ in range(2)] == [5, 5]
    monkeypatch.setattr(twin, "cache_key", lambda spec: "changed")
    assert len(load("twin").train) == 6


def test_a_change_that_keeps_size_and_date_is_noticed(rows, tmp_path, cache):
    table = layouts.write_table(tmp_path, rows)
    assert load(table).train.los.any()
    before = table.stat()
    table.write_text(table.read_text().replace("LOS=1", "LOS=0"))
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not load(table).train.los.any()
    assert len(list(cache.rglob("*.h5"))) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: data[:-5000] + b"????" + data[-4996:]])
def test_a_damaged_entry_is_rebuilt(bundle, cache, damage, caplog):
    expected = load(bundle).train.fingerprint()
    (entry,) = cache.rglob("*.h5")
    entry.write_bytes(damage(entry.read_bytes()))
    with caplog.at_level("INFO", "fedbeam"):
        assert load(bundle).train.fingerprint() == expected
    assert "damaged" in caplog.text


def test_runs_that_start_together_convert_once_and_stay_light(bundle):
    script = (
        "import logging, sys; from fedbeam.data.sources import load; logging.basicConfig(level='INFO');"
        "print(load(sys.argv[1]).train.fingerprint(), {'pandas', 'numba', 'torch'} & sys.modules.keys())"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, "-c", script, bundle], **pipes) for _ in range(2)]
    outputs, logs = zip(*(run.communicate() for run in runs), strict=True)
    assert set(outputs) == {f"{load(bundle).train.fingerprint()} set()\n"}
    assert "".join(logs).count("Converting") == 1
