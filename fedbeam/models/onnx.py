"""ONNX files that say how to use them."""

import inspect
import logging
import warnings

import numpy as np
import onnxruntime
import torch
from torch import nn

from fedbeam.data import lidar
from fedbeam.data.samples import Samples
from fedbeam.errors import RunError
from fedbeam.models.inputs import batch, inputs_for, position_scale
from fedbeam.models.layers import pytorch_operators
from fedbeam.models.saved import SavedModel
from fedbeam.site import Site

TOLERANCE = 1e-3
"""Of the largest score."""


def to_onnx(saved: SavedModel) -> bytes:
    """The model for any batch size, once ONNX Runtime has reproduced its scores on made-up rows."""
    model, site = saved.build().eval(), saved.card.site
    inputs = batch(inputs_for(model, _made_up_rows(site)), slice(None))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the optional packages that it misses.
    with pytorch_operators(model), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            tuple(tensor[:2] for tensor in inputs),
            output_names=["scores"],
            dynamic_shapes=[{0: "batch"}] * len(inputs),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    program.model.metadata_props.update(
        preprocessing=_preprocessing(model, site),
        beam_order=f"scores[:, tx * {site.arrays.rx} + rx] is the logit of Tx beam tx and Rx beam rx; higher is better",
        fedbeam=saved.card.model_dump_json(),
    )
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (scores,) = session.run(
        None, {put.name: tensor.numpy() for put, tensor in zip(session.get_inputs(), inputs, strict=True)}
    )
    with torch.no_grad():
        expected = model(*inputs).numpy()
    if not np.allclose(scores, expected, rtol=0, atol=TOLERANCE * np.abs(expected).max()):
        raise RunError("ONNX Runtime does not reproduce this model's scores, so no file was written")
    return content


def _preprocessing(model: nn.Module, site: Site) -> str:
    grid, (centre, spread) = site.grid, position_scale(site.grid)
    voxels = (
        f"In world metres, drop LIDAR points with z <= {lidar.GROUND_CLEARANCE} or at least {lidar.RANGE:g} m "
        f"from the vehicle. A point's voxel is round((point - {grid.origin}) / {grid.cell}), clipped to {grid.shape}. "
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
    return f"{voxels}{own or ''} Inputs are float32; fedbeam.models.inputs.inputs_for computes them."


def _made_up_rows(site: Site, count: int = 9) -> Samples:
    rng, grid = np.random.default_rng(0), site.grid
    position = grid.origin + rng.random((count, 3)) * np.subtract(grid.shape, 1) * grid.cell
    return Samples(
        position=position, lidar=lidar.columns_from_voxels(rng.random((count, *grid.shape)) < 0.02), site=site
    )
