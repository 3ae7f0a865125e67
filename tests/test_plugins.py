"""A fingerprint must name the code that runs, also in a process that outlives an edit."""

import importlib
import os
import runpy
import sys

import pytest

from fedbeam import plugins

SCRIPT = """
from fedbeam import plugins
found = []
for k in (1, 2):
    class Mine:
        step = k
    found.append(plugins.fingerprint("__main__:Mine"))
"""


def test_a_script_that_is_edited_or_defines_one_name_twice(tmp_path):
    found = []
    for text in (SCRIPT, SCRIPT, SCRIPT + "# edited"):
        (tmp_path / "script.py").write_text(text)
        found.append(runpy.run_path(str(tmp_path / "script.py"), run_name="__main__")["found"])
    assert found[0] == found[1] and len({*found[0], *found[2]}) == 4


def test_a_module_that_is_edited_between_its_import_and_its_first_use(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (file := tmp_path / "early.py").write_text("class Mine: width = 4")
    module = importlib.import_module("early")
    os.utime(module.__spec__.cached, (0, 0))
    file.write_text("class Mine: width = 16")
    with pytest.warns(UserWarning, match="the old code runs"):
        before = plugins.fingerprint("early:Mine")
    importlib.reload(module)
    assert plugins.fingerprint("early:Mine") != before
