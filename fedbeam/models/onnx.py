"""ONNX files that say how to use them."""

import inspect
import logging
import os
import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from onnxscript import optimizer
from torch import Tensor, nn

from fedbeam.data import lidar
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError, RunError
from fedbeam.models.inputs import batch, inputs_for, position_scale
from fedbeam.models.layers import pytorch_operators
from fedbeam.models.saved import SavedModel
from fedbeam.site import Site

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise ONNX Runtime reports to Microsoft from the moment it is imported.

TOLERANCE = 1e-3
"""Of the largest score."""


def to_onnx(saved: SavedModel) -> bytes:
    """The model for any batch size, once ONNX Runtime has reproduced its scores on made-up rows."""
    model, site = saved.build().eval(), saved.card.site
    inputs = batch(inputs_for(model, _made_up_rows(site)), slice(None))
    try:
        program = _exported(model, [tensor[:2] for tensor in inputs])
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export model {saved.card.architecture.name}: {reason}") from error
    program.model.metadata_props.update(
        preprocessing=_preprocessing(model, site),
        beam_order=f"scores[:, tx * {site.arrays.rx} + rx] is the logit of Tx beam tx and Rx beam rx; higher is better",
        fedbeam=saved.card.model_dump_json(),
    )
    content = program.model_proto.SerializeToString()
    with torch.no_grad():
        expected = model(*inputs).numpy()
    if not np.allclose(runtime_scores(content, inputs), expected, rtol=0, atol=TOLERANCE * np.abs(expected).max()):
        raise RunError("ONNX Runtime does not reproduce this model's scores, so no file was written")
    return content


def runtime_scores(content: bytes, inputs: list[Tensor]) -> NDArray[np.float32]:
    """(B, beams) scores, as ONNX Runtime computes them from an exported file."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    feed = {port.name: tensor.numpy() for port, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return session.run(["scores"], feed)[0]


def _exported(model: nn.Module, example: list[Tensor]) -> torch.onnx.ONNXProgram:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the optional packages that it misses.
    with pytorch_operators(model), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            tuple(example),
            output_names=["scores"],
            dynamic_shapes=[{0: "batch"}] * len(example),
            optimize=False,  # Its rules take x + 1e-8 for x, and so drop the guards of logarithms and divisions.
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    return program


def _preprocessing(model: nn.Module, site: Site) -> str:
    grid, (centre, spread) = site.grid, position_scale(site.grid)
    voxels = (
        f"In world metres, drop LIDAR points with z <= {lidar.GROUND_CLEARANCE} or at least {lidar.RANGE:g} m "
        f"from the vehicle. A point's voxel is round((point - {grid.origin}) / {grid.cell}), "
        f"clipped into the grid of shape {grid.shape}. "
        f"Voxels are 1 for an obstacle, -1 for the base station at {site.base_station}, -2 for the vehicle, else 0. "
    )
    own = (
        inspect.getdoc(model.inputs)
        if hasattr(model, "inputs")
        else (
            "top_view (batch, 1, X, Y) is 1 where any level has an obstacle, and the markers win. "
            f"position (batch, 2) is ((x, y) - {tuple(centre.tolist())}) / {tuple(spread.tolist())}."
        )
    )
    return f"{voxels}{own or ''} fedbeam.models.inputs.inputs_for computes the inputs; cast them to float32."


def _made_up_rows(site: Site, count: int = 9) -> Samples:
    rng, grid = np.random.default_rng(0), site.grid
    position = grid.origin + rng.random((count, 3)) * np.subtract(grid.shape, 1) * grid.cell
    return Samples(
        position=position, lidar=lidar.columns_from_voxels(rng.random((count, *grid.shape)) < 0.02), site=site
    )
