"""The kernels against PyTorch's own operators in float64."""

import copy
import os
import platform
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from fedbeam.kernels import conv
from fedbeam.kernels.conv import convolve
from fedbeam.kernels.conv_plan import same_padding
from fedbeam.kernels.vector import LANES
from fedbeam.models.fused import Fused
from fedbeam.models.layers import Conv, NonLocal
from fedbeam.models.paper import STRIDES

seeds = st.integers(0, 2**31)


@pytest.fixture(autouse=True, scope="module")
def poisoned_scratch():
    """A kernel that reads memory which it has not written would then give NaN."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conv, "aligned_empty", lambda *shape: np.full(shape, np.nan, np.float32))
        yield


def papers_convs():
    return Fused(*(Conv(5 if at else 1, 5, 5, stride) for at, stride in enumerate(STRIDES)))


def assert_close(ours, theirs, tolerance=2e-5):
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine.double() - expected).abs().max() <= tolerance * max(expected.abs().max(), 1)


def check_against_float64(module, x, tolerance=2e-5):
    """The output and every gradient. float64 takes PyTorch's operators."""
    exact, x64 = copy.deepcopy(module).double(), x.double().requires_grad_()
    expected, y = exact(x64), module(x.requires_grad_())
    dy = torch.randn_like(y)
    assert_close(
        [y, *torch.autograd.grad(y, [x, *module.parameters()], dy), *module.buffers()],
        [expected, *torch.autograd.grad(expected, [x64, *exact.parameters()], dy.double()), *exact.buffers()],
        tolerance,
    )


def check_chain(batch, image, channels, kinds, relus):
    """Against explicit padding and `functional.conv2d`."""
    x, layers, parameters = torch.randn(batch, channels[0], *image), [], []
    for ins, outs, (size, stride), relu in zip(channels[:-1], channels[1:], kinds, relus, strict=True):
        layers.append(((outs, ins, size, size), stride, relu))
        parameters += torch.randn(layers[-1][0]) / size / ins**0.5, torch.randn(outs)
    single = [tensor.requires_grad_() for tensor in (x, *parameters)]
    double = [tensor.detach().double().requires_grad_() for tensor in single]
    expected, near_kink = double[0], torch.zeros(batch, dtype=torch.bool)
    for ((*_, size), stride, relu), weight, bias in zip(layers, double[1::2], double[2::2], strict=True):
        padding = [cells for axis in (1, 0) for cells in same_padding(expected.shape[2 + axis], size, stride[axis])]
        expected = functional.conv2d(functional.pad(expected, padding), weight, bias, stride)
        if relu:
            near_kink |= (expected.abs() < 2e-5).flatten(1).any(1)  # Rounding may put such values on either side.
            expected = expected.relu()
    y = convolve(tuple(layers), *single)
    with torch.no_grad():
        assert torch.equal(convolve(tuple(layers), *single), y)
    dy = torch.randn_like(y) * ~near_kink[:, None, None, None]
    assert_close(
        [y, *torch.autograd.grad(y, single, dy)], [expected, *torch.autograd.grad(expected, double, dy.double())]
    )


@given(
    seeds,
    st.integers(1, 11),
    st.tuples(st.integers(1, 43), st.integers(1, 230)),
    st.lists(st.integers(1, 7), min_size=4, max_size=4),
    st.permutations([(5, (1, 1)), (5, (2, 2)), (3, (1, 2))]),
    st.lists(st.booleans(), min_size=3, max_size=3),
)
def test_chains_of_the_papers_convolutions(seed, batch, image, channels, kinds, relus):
    torch.manual_seed(seed)
    check_chain(batch, image, channels, kinds, relus)


@pytest.mark.parametrize("relu", [False, True])
def test_other_filter_sizes(relu):
    torch.manual_seed(0)
    kinds = [(13, (1, 1)), (1, (1, 1)), (7, (1, 1)), (3, (2, 2)), (3, (1, 1)), (2, (3, 1))]
    check_chain(3, (19, 100), [6, 11, 3, 4, 5, 2, 6], kinds, [relu] * 6)


def test_zero_biases_on_mostly_empty_images():
    torch.manual_seed(0)
    convs = papers_convs()
    with torch.no_grad():
        convs[1].weight *= torch.rand(5, 5, 5, 5) < 0.1
        convs[2].bias[:2] = 0.1
    check_against_float64(convs, (torch.rand(3, 1, 20, 200) < 0.002).float())


@pytest.mark.parametrize("training", [True, False])
@given(seeds, st.integers(2, 9), st.integers(1, 6), st.integers(2, 70), st.sampled_from([0.0, 100.0]))
def test_batch_norm_with_prelu(training, seed, batch, channels, columns, offset):
    torch.manual_seed(seed)
    pair = Fused(nn.BatchNorm2d(channels), nn.PReLU(channels)).train(training)
    for tensor in pair.parameters():
        nn.init.normal_(tensor)
    pair[0].running_mean += offset
    x = torch.randn(batch, channels, 3, columns) + offset
    assume(copy.deepcopy(pair[0])(x).abs().min() > 1e-4)
    check_against_float64(pair, x, 2e-5 + 4e-6 * offset)  # float32 rounds the mean itself.
    assert pair(x).grad_fn.name() == "_NormalizedPreluBackward"


@pytest.mark.parametrize("hooked", range(3))
def test_a_layer_with_a_hook_is_still_called(hooked):
    layers, called = Fused(Conv(5, 1, 3, (1, 2)), nn.BatchNorm2d(1), nn.PReLU()), []
    layers[hooked].register_forward_hook(lambda layer, inputs, output: called.append(layer))
    layers(torch.rand(2, 5, 5, 50))
    assert called == [layers[hooked]]


@pytest.mark.parametrize("kind", ["embedded", "gaussian", "dot"])
@given(seeds, st.integers(1, 9), st.integers(1, 6), st.integers(2, 51), st.sampled_from([0.1, 1.0, 3.0]))
def test_attention(kind, seed, batch, rows, columns, scale):
    torch.manual_seed(seed)
    block, x = NonLocal(5, 2, kind), (torch.randn(batch, 5, rows, columns) * scale).requires_grad_()
    exact, x64 = copy.deepcopy(block).double(), x.detach().double().requires_grad_()
    flat = x64.flatten(2)
    keys, values = (functional.max_pool1d(matrix @ flat, 1 + (kind == "embedded")) for matrix in (exact.phi, exact.g))
    scores = (exact.theta @ flat).mT @ keys
    weights = scores / flat.shape[2] if kind == "dot" else scores.softmax(-1)
    expected, y = x64 + (exact.out @ values @ weights.mT).view_as(x64), block(x)
    dy = torch.randn_like(y)
    assert_close(
        [y, exact(x64), *torch.autograd.grad(y, [x, *block.parameters()], dy)],
        [expected, expected, *torch.autograd.grad(expected, [x64, *exact.parameters()], dy.double())],
        tolerance=1e-4,
    )


@pytest.mark.parametrize("layer", [Conv(5, 5, 3, (1, 2)), NonLocal(5, 2, "embedded")])
def test_nan_is_carried_through_and_stays_in_its_sample(layer):
    x = torch.rand(3, 5, 5, 50)
    x[1, 2, 3, 4] = torch.nan
    with torch.no_grad():
        assert layer(x).isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("layer", [Conv(5, 5, 3, (1, 2)), NonLocal(5, 2, "embedded")])
def test_an_image_with_other_channels_is_refused(layer):
    with pytest.raises(RuntimeError), torch.no_grad():
        layer(torch.rand(1, 9, 5, 50))


@pytest.mark.parametrize(("size", "stride"), [(5, (2, 3)), (1, (2, 2))])
def test_strides_without_a_kernel_take_pytorchs_path(size, stride):
    torch.manual_seed(0)
    check_against_float64(Fused(Conv(2, 3, size, stride)), torch.randn(2, 2, 7, 41))


def test_a_separate_relu_in_place_on_mostly_empty_images():
    torch.manual_seed(0)
    layers = Fused(Conv(5, 5, 3, (1, 2), relu=False), nn.ReLU(inplace=True))
    check_against_float64(layers, (torch.rand(3, 5, 20, 50) < 0.002).float())


@pytest.mark.parametrize(("layer", "name"), [(Conv(5, 5, 3, (1, 2)), "bias"), (NonLocal(5, 2, "dot"), "phi")])
def test_a_parameter_of_another_shape_is_refused(layer, name):
    setattr(layer, name, nn.Parameter(layer.get_parameter(name)[:1]))
    with pytest.raises(RuntimeError):
        layer(torch.rand(1, 5, 5, 50))


def test_a_samples_result_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layers, x = nn.Sequential(papers_convs(), NonLocal(5, 2, "embedded")), torch.randn(5, 1, 20, 200)
    assert torch.equal(layers(x), torch.cat([layers(part) for part in x.split([1, 3, 1])]))


def test_a_kept_loss_holds_no_images():
    layers, x = papers_convs(), torch.randn(8, 1, 20, 200)
    layers(x).sum().backward()
    tracemalloc.start()
    (loss := layers(x).sum()).backward()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert loss.grad_fn and held < peak / 20


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these widths are forced with x86 feature names")
@pytest.mark.parametrize(
    ("cpu", "features", "lanes"),
    [("haswell", "+avx,+avx2,+fma", 8), ("nehalem", "+sse4.2", 4)],
    ids=["AVX2", "128-bit"],
)
def test_other_vector_widths(cpu, features, lanes):
    if lanes >= LANES:
        pytest.skip("the other tests already run at this processor's widest")
    forced = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    script = f"import pytest, sys; from fedbeam.kernels.vector import LANES; assert LANES == {lanes}; "
    script += f"sys.exit(pytest.main([{__file__!r}, '-q', '-k', 'papers or attention or batch_norm or nan']))"
    result = subprocess.run([sys.executable, "-c", script], env=forced, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
