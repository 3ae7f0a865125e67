"""What a model costs, and the removal of the units that structured pruning has emptied.

A model allows structured pruning by naming its `hidden_layers`: pairs of linear layers, of which the second takes the
first one's units, after ReLU, as its first inputs.
"""

import copy

import torch
from torch import Tensor, nn

from fedbeam.models.layers import Conv, NonLocal


def hidden_layers(model: nn.Module) -> tuple[tuple[str, str], ...]:
    return getattr(model, "hidden_layers", ())


def without_empty_units(model: nn.Module) -> dict[str, Tensor]:
    """The model's weights, less every hidden unit that the next layer ignores. They compute the same function."""
    weights = dict(model.state_dict())
    for layer, reader in hidden_layers(model):
        units, kept = len(weights[f"{layer}.weight"]), model.get_parameter(f"{reader}.weight").any(dim=0)
        kept[units:] = True
        weights[f"{reader}.weight"] = weights[f"{reader}.weight"][:, kept]
        for name in {f"{layer}.weight", f"{layer}.bias"} & weights.keys():
            weights[name] = weights[name][kept[:units]]
    return weights


def fit_linear_layers(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Give the model's hidden layers the sizes that they have in `weights`."""
    hidden = {name for pair in hidden_layers(model) for name in pair}
    for name, layer in model.named_modules():
        saved = weights.get(f"{name}.weight")
        if name in hidden and isinstance(layer, nn.Linear) and saved is not None and saved.ndim == 2:
            layer.out_features, layer.in_features = saved.shape
            layer.weight = nn.Parameter(torch.empty(saved.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(torch.empty(len(saved)))


def parameter_counts(model: nn.Module) -> tuple[int, int]:
    """All parameters, and those that are not zero."""
    parameters = list(model.parameters())
    return sum(tensor.numel() for tensor in parameters), sum(int(tensor.count_nonzero()) for tensor in parameters)


def multiply_adds(model: nn.Module, one_sample: list[Tensor]) -> int:
    """The multiply-adds of one forward pass through linear, convolution and attention layers, skipping zero weights."""
    counts = []

    def count(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | Conv):
            counts.append(int(layer.weight.count_nonzero()) * output.numel() // len(layer.weight))
        elif isinstance(layer, NonLocal):
            positions = output[0, 0].numel()
            projections = sum(int(matrix.count_nonzero()) for matrix in layer.parameters())
            counts.append(positions * (projections + positions // layer.pool * (len(layer.theta) + len(layer.g))))

    probe = copy.deepcopy(model).eval()
    for layer in probe.modules():
        layer.register_forward_hook(count)
    with torch.no_grad():
        probe(*one_sample)
    return sum(counts)
