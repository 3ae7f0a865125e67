import json

import numpy as np
import onnxruntime
import pytest
import torch

from fedbeam.models.inputs import batch, inputs_for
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
    session, model = onnxruntime.InferenceSession(file), folder.model()
    for rows in (1, 37):
        inputs = batch(inputs_for(model, street.test[:rows]), slice(None))
        feed = {put.name: tensor.numpy() for put, tensor in zip(session.get_inputs(), inputs, strict=True)}
        with torch.no_grad():
            np.testing.assert_allclose(session.run(["scores"], feed)[0], model(*inputs), atol=1e-3)
    stated = session.get_modelmeta().custom_metadata_map
    assert "tx * 8 + rx" in stated["beam_order"] and "voxel" in stated["preprocessing"]
    assert json.loads(stated["fedbeam"])["synthetic"] and b"site-packages" not in file.read_bytes()
    assert export.main([str(folder.path), "--onnx", str(file)]) == 2
