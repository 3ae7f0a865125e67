import subprocess
import sys

SCRIPT = """
from constants import FACTOR
from fedbeam import caching

caching.__file__ = __file__  # Patterns then start from this folder.

@caching.compiler("constants.py")
def scaled(x):
    return FACTOR * x

print(scaled(1), sum(scaled.stats.cache_hits.values()))
"""


def test_compiled_code_is_reused_until_a_file_that_it_is_built_from_changes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = []
    for factor in (2, 2, 30):
        (tmp_path / "constants.py").write_text(f"FACTOR = {factor}")
        printed.append(subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).split())
    assert printed == [["2", "0"], ["2", "1"], ["30", "0"]]
