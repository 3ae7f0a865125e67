import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from sim.run import run

HERE = Path(__file__).parent
SMALL = {"clients": 4, "rounds": 5, "run.report": False}


@pytest.fixture
def small_run(street_file, tmp_path, monkeypatch):
    """Runs a few rounds on the small street, each time in a new folder. Plug-ins come from own_code.py."""
    monkeypatch.syspath_prepend(HERE)
    numbers = count()

    def start(settings=None, out=None, resume=False, **flags):
        given = {"data": street_file} | SMALL | (settings or {}) | flags
        if given.get("strategy") == "central":
            del given["clients"]
        return run(settings=given, out=out or tmp_path / f"run-{next(numbers)}", resume=resume, quiet=True)

    return start


@pytest.fixture
def command(street_file):
    """Starts `python -m sim.run` on the small street, in a process group of its own."""

    def start(*words, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "sim.run", "--data", street_file, "--set", "run.report=false", *map(str, words)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parents[1])])},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    return start
