import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedbeam import beams, twin
from fedbeam.errors import InputError
from fedbeam.twin.scenario import BUILT_IN


def write(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", ["s008", "s009", "s010"])
def test_a_copy_of_a_built_in_file_is_the_same_scenario(tmp_path, name):
    assert twin.load_scenario(shutil.copy(BUILT_IN[name], tmp_path)) == twin.load_scenario(name)


def test_a_file_overrides_only_its_own_keys_and_finds_its_parent_beside_it(tmp_path):
    write(tmp_path / "parent.toml", 'extends = "s010"\nsite.arrays.tx = 64\nvehicles.bus.share = 0')
    child = twin.load_scenario(write(tmp_path / "child.toml", 'extends = "parent.toml"\nsite.arrays.rx = 4'))
    assert (child.name, child.site.arrays.tx, child.site.arrays.rx) == ("child", 64, 4)
    assert (child.vehicles["bus"].share, child.vehicles["bus"].length) == (0, 9)
    assert child.lanes == twin.load_scenario("s010").lanes


def test_another_street_with_other_arrays_and_grid(tmp_path):
    street = """
        extends = "s008"
        rows = 200
        test_rows = 50
        scenery = []
        receivers = { x = [-60, 60], y = [-5, 5], mast = 0.2 }
        lanes = [{ path = [[-80, -2], [80, -2]], gap = 30, receivers = 1 },
                 { path = [[80, 2], [-80, 2]], gap = 30, receivers = 1 }]
        [site]
        base_station = [0, 15, 25]
        walls = []
        arrays = { tx = 64, rx = 4, tx_axis_degrees = 20, rx_mirrored = false }
        street = { centre = [0, 0], bearing_degrees = 0 }
        grid = { origin = [-60, -8, 0], cell = [2, 1, 0.25], shape = [61, 17, 20] }
    """
    splits = twin.splits(f"twin:{write(tmp_path / 'open.toml', street)}")
    train = splits.train
    assert (train.lidar.shape, train.gains.shape, len(splits.test)) == ((200, 61, 17), (200, 256), 50)
    assert np.mean(train.best_beam == beams.direct_beam(train.site, train.position)) > 0.95
    assert not np.isin(splits.test.position[:, 0], train.position[:, 0]).any()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("radio.bounce = 2", "unknown key radio.bounce"),
        ("rows = 0", "rows = 0"),
        ("rows = ", "not valid TOML"),
        ("site.base_station = [1, 2]", "site.base_station"),
        ("site.base_station = [1, 2, 0]", "above the ground"),
        ("site.grid.shape = [20, 200, 65]", "at most 64"),
        ("receivers.x = [766, 745]", "receivers.x must give its lower end first"),
        ("vehicles = { car.share = 0, bus.share = 0, truck.share = 0 }", "no vehicle has a share"),
        ("lanes = [{ path = [[0, 0], [0, 0]], gap = 9, receivers = 1 }]", "repeats a point"),
        ("lanes = [{ path = [[0, 0], [0, 9]], gap = 1, receivers = 1 }]", "less than min_gap"),
        ("lanes = [{ path = [[0, 0], [0, 9]], gap = 9, receivers = 30 }]", "lanes.0.receivers"),
        ("lanes = [{ path = [[0, 0], [0, 1e9]], gap = 9, receivers = 1 }]", "vehicles at once"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        twin.load_scenario(write(tmp_path / "bad.toml", f'extends = "s008"\n{line}'))


def test_a_scenario_that_cannot_be_found_is_refused(tmp_path):
    with pytest.raises(InputError, match="s008, s009, s010"):
        twin.splits("twin:s011")
    with pytest.raises(InputError, match="cannot read"):
        twin.load_scenario(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="extends itself"):
        twin.load_scenario(write(tmp_path / "loop.toml", 'extends = "loop.toml"'))


def test_the_cache_key_follows_what_a_file_and_its_parent_mean(tmp_path):
    child = write(tmp_path / "child.toml", 'extends = "parent.toml"')
    keys = []
    for line in ("seed = 1", "seed = 1  # the same", "seed = 2"):
        write(tmp_path / "parent.toml", f'extends = "s008"\n{line}')
        keys.append(twin.cache_key(f"twin:{child}"))
    assert keys[0] == keys[1] != keys[2]
    assert len({twin.cache_key(spec) for spec in ("twin", "twin:s008", "twin:s009", "twin:s010")}) == 4


def test_a_cache_key_needs_no_heavy_import():
    script = (
        "import sys, fedbeam.twin; fedbeam.twin.cache_key('twin'); assert not {'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
