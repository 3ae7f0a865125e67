import os
from pathlib import Path

import hypothesis
import pytest

from fedbeam import twin
from fedbeam.data import store
from fedbeam.data.samples import Splits

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests, and the commands that they start, never touch the user's cache."""
    os.environ["FEDBEAM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real Raymobtime files, whose licence keeps them out of this repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real Raymobtime files are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def street():
    """A small synthetic data set with every field: 240 training rows and 80 test rows."""
    scenario = twin.load_scenario("s008")
    return Splits(twin.generate(scenario, 240, seed=1), twin.generate(scenario, 80, seed=2))


@pytest.fixture(scope="session")
def street_file(street, tmp_path_factory):
    path = tmp_path_factory.mktemp("street") / "street.h5"
    store.write(path, street)
    return path
