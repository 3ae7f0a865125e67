"""The kernels against PyTorch's own operators in float64."""

import copy
import os
import platform
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fedbeam.kernels.conv import conv2d
from fedbeam.kernels.conv_plan import same_padding
from fedbeam.kernels.vector import LANES
from fedbeam.models.layers import Conv, NonLocal

seeds = st.integers(0, 2**31)


def assert_close(ours, theirs, tolerance=2e-5):
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine.double() - expected).abs().max() <= tolerance * max(expected.abs().max(), 1)


def check_convolution(batch, channels, filters, rows, columns, size, stride, relu):
    x, bias = torch.randn(batch, channels, rows, columns), torch.randn(filters)
    weight = torch.randn(filters, channels, size, size) / size
    single = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    double = [tensor.detach().double().requires_grad_() for tensor in single]
    padding = (*same_padding(columns, size, stride[1]), *same_padding(rows, size, stride[0]))
    linear = functional.conv2d(functional.pad(double[0], padding), *double[1:], stride)
    expected, y = linear.relu() if relu else linear, conv2d(*single, stride, relu)
    dy = torch.randn_like(y) * (linear.abs() > 1e-3)  # Rounding may put values near ReLU's kink on either side.
    assert_close(
        [y, *torch.autograd.grad(y, single, dy)], [expected, *torch.autograd.grad(expected, double, dy.double())]
    )


@pytest.mark.parametrize(("size", "stride"), [(5, (1, 1)), (5, (2, 2)), (3, (1, 2))])
@given(
    seeds,
    st.integers(1, 11),
    st.integers(1, 7),
    st.integers(1, 7),
    st.integers(1, 23),
    st.integers(0, 50),
    st.booleans(),
)
def test_the_papers_convolutions(size, stride, seed, batch, channels, filters, rows, extra_columns, relu):
    torch.manual_seed(seed)
    check_convolution(batch, channels, filters, rows, (LANES + extra_columns) * stride[1], size, stride, relu)


@pytest.mark.parametrize(("size", "stride"), [(1, (1, 1)), (3, (1, 1)), (3, (2, 2)), (7, (1, 1)), (13, (1, 1))])
def test_other_filter_sizes(size, stride):
    torch.manual_seed(0)
    check_convolution(3, 6, 11, 9, 100, size, stride, relu=True)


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


@pytest.mark.parametrize("layer", [Conv(5, 5, 5), NonLocal(5, 2, "embedded")])
def test_nan_is_carried_through_and_stays_in_its_sample(layer):
    x = torch.rand(3, 5, 5, 50)
    x[1, 2, 3, 4] = torch.nan
    with torch.no_grad():
        assert layer(x).isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("layer", [Conv(5, 5, 5), NonLocal(5, 2, "embedded")])
def test_an_image_with_other_channels_is_refused(layer):
    with pytest.raises(RuntimeError), torch.no_grad():
        layer(torch.rand(1, 9, 5, 50))


@pytest.mark.parametrize("columns", [3, 41])
def test_shapes_without_a_kernel_take_pytorchs_path(columns):
    layer, x = Conv(2, 3, 5, (2, 2)), torch.randn(2, 2, 7, columns)
    with torch.no_grad():
        assert_close([layer(x)], [copy.deepcopy(layer).double()(x.double())])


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
    script += f"sys.exit(pytest.main([{__file__!r}, '-q', '-k', 'papers or attention or nan']))"
    result = subprocess.run([sys.executable, "-c", script], env=forced, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
