import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.readers.tables import read_coordinates, read_labels
from fedbeam.errors import InputError

CLEAN = """Val,EpisodeID,SceneID,VehicleArrayID,VehicleName,x,y,z,rays,LOS
I,0,0,0,a,704.1,670.5,1.59,25,LOS=0
V,0,0,1,b,753.383,655.4,4.3,25,LOS=0
V,1,0,4,c,756.6,514.19,1.59,25,LOS=1
"""
HABITS = [
    lambda text: text.replace(",", ";").replace(".", ","),
    lambda text: text.replace(",", "\t"),
    lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text) if ";" not in text and "\t" not in text else text,
    lambda text: text.replace("\n", "\n\n", 2),
    str.upper,
    str.lower,
    lambda text: "Rosslyn, 60 GHz\n\n" + text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
]


def saved(folder, text):
    path = folder / "file.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@given(st.sets(st.sampled_from(range(len(HABITS)))))
def test_coordinates_as_people_save_them(tmp_path_factory, habits):
    text = CLEAN
    for habit in sorted(habits - {1} if 0 in habits else habits):
        text = HABITS[habit](text)
    table = read_coordinates(saved(tmp_path_factory.mktemp("csv"), text))
    read = [table[name].tolist() for name in ("x", "y", "z", "EpisodeID", "VehicleArrayID", "LOS")]
    assert read == [[753.383, 756.6], [655.4, 514.19], [4.3, 1.59], [0, 1], [1, 4], [False, True]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.replace(".", ","), "line 2: 13 cells under a header of 10"),
        (CLEAN[:-14], "line 4: 8 cells"),
        (CLEAN.replace("756.6", "nan"), "line 4: x is 'nan'"),
        (CLEAN.replace("V,1", "W,1"), "line 4: Val is 'W'"),
        (CLEAN.replace("LOS=1", ""), "line 4: LOS is ''"),
        (CLEAN.replace("rays", "X"), "more than one column named x"),
        (CLEAN.replace("\nV", "\nI"), "no valid rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_coordinates_are_located(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_coordinates(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "4\n255\n0",
        "\ufeff4\r\n255\r\n\r\n0\r\n",
        "Labels of s009\nbeam\n4.0\n255.0\n0.0\n",
        '"4,0";\n255,0;\n;\n0,0;\n',
        "4.000000000000000000e+00\n2.550000000000000000e+02\n0.000000000000000000e+00\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    np.testing.assert_array_equal(read_labels(saved(tmp_path, text)), [4, 255, 0])


@pytest.mark.parametrize("text", ["", "beam\n", "4\n4.5\n", "4\n-1\n", "4\nnone\n", "1,7\n2,9\n", "4,5,6\n"])
def test_bad_labels(tmp_path, text):
    with pytest.raises(InputError, match=r"no labels|not one whole beam number"):
        read_labels(saved(tmp_path, text))
