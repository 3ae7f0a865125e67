import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.onnx import runtime_scores, to_onnx
from fedbeam.models.saved import read_model
from sim import export


@pytest.mark.parametrize(
    "flags",
    [
        {"strategy": "prune-aware", "pruning": "structured"},
        {"strategy": "prune-aware", "attention": "dot"},
        {"model": "mashhadi"},
        {"model": "hybrid", "strategy": "prune-aware", "pruning": "structured"},
    ],
    ids=["structured", "unstructured", "mashhadi", "hybrid"],
)
def test_onnx_runtime_gives_the_same_scores(small_run, street, tmp_path, flags):
    folder, file = small_run(rounds=2, **flags), tmp_path / "model.onnx"
    assert export.main([str(folder.path), "--onnx", str(file)]) == 0
    content, model = file.read_bytes(), folder.model()
    onnx.checker.check_model(content, full_check=True)
    for rows in (1, 37):
        inputs = batch(inputs_for(model, street.test[:rows]), slice(None))
        with torch.no_grad():
            np.testing.assert_allclose(runtime_scores(content, inputs), model(*inputs), atol=1e-3)
    stated = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert "tx * 8 + rx" in stated["beam_order"] and "voxel" in stated["preprocessing"]
    assert json.loads(stated["fedbeam"])["synthetic"] and b"site-packages" not in content
    assert export.main([str(folder.path), "--onnx", str(file)]) == 2


def test_a_tiny_constant_still_guards_its_logarithm(small_run):
    content = to_onnx(read_model(small_run(model="own_code:Guarded", rounds=1).path))
    assert np.isfinite(runtime_scores(content, [torch.zeros(1, 1, 20, 200), torch.zeros(1, 2)])).all()


def test_a_model_that_no_graph_can_hold_is_refused(small_run, tmp_path, capsys):
    folder, file = small_run(model="own_code:Branching", rounds=1), tmp_path / "model.onnx"
    assert export.main([str(folder.path), "--onnx", str(file)]) == 2
    assert "cannot export model own_code:Branching" in capsys.readouterr().err and not file.exists()


def test_telemetry_is_off_before_onnx_runtime_loads():
    code = (
        "import os, sys, fedbeam.models.onnx; print(os.getenv('ORT_DISABLE_TELEMETRY'), 'onnxruntime' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=environment)
    assert printed.split() == [b"1", b"False"]
