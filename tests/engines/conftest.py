import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks import loopback as launcher
from sim import data

INSIDE = "FEDBEAM_TEST_IS_CONFINED"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def loopback(monkeypatch):
    """A test that asks for this runs in a loopback-only namespace, where all that it starts ends with it."""
    if INSIDE not in os.environ and (reason := launcher.unavailable()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "loopback" not in pyfuncitem.fixturenames or INSIDE in os.environ:
        return None
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--disable-warnings"]
    with tempfile.TemporaryDirectory(dir="/tmp") as logs:
        inner = subprocess.run(
            launcher.confined([*command, pyfuncitem.nodeid]),
            cwd=ROOT,
            env=os.environ | {INSIDE: "1", "RAY_TMPDIR": logs},  # Its sockets need a short path.
            capture_output=True,
            text=True,
            timeout=400,
        )
    if inner.returncode or "1 passed" not in inner.stdout:
        pytest.fail(inner.stdout + inner.stderr, pytrace=False)
    return True


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A user's working folder, with a little data and a plug-in. Commands find fedbeam from there."""
    folder = tmp_path / "desk"
    folder.mkdir()
    data.generate("s008", folder / "train.h5", rows=60)
    data.generate("s009", folder / "test.h5", rows=20)
    shutil.copy(Path(__file__).with_name("tiny.py"), folder)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield folder
    sys.modules.pop("tiny", None)
