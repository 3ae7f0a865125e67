import numpy as np
import pytest

from tests.data.layouts import made_up_rows, with_gains


@pytest.fixture
def rows():
    return made_up_rows(120, seed=0)


@pytest.fixture(params=["made up", "real"])
def any_rows(request, rows):
    """Made-up rows, then real s010 rows with made-up gains that keep the real best beam."""
    if request.param == "made up":
        return rows
    with np.load(request.getfixturevalue("real_data") / "s010_val.npz") as real:
        rx, tx = np.divmod(real["Y"][:120].argmax(axis=1), 32)
        return with_gains(real["POS"][:120], real["LIDAR"][:120], tx * 8 + rx, np.random.default_rng(0))
