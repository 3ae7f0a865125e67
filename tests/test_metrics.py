import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam import metrics
from fedbeam.data.samples import Samples
from fedbeam.models import references


def score(scores, gains, los=None, snr_db=10):
    gains = np.asarray(gains, np.float32)
    samples = Samples(position=np.zeros((len(gains), 3)), gains=gains, best_beam=gains.argmax(1), los=los)
    return metrics.gather(samples, [metrics.select(np.asarray(scores, np.float32), samples)]).metrics(snr_db)


@given(st.integers(0, 2**31), st.sampled_from([1e-6, 1.0]))
def test_metrics_follow_the_papers_equations(seed, scale):
    rng = np.random.default_rng(seed)
    scores, gains = rng.permuted(np.tile(np.arange(20), (50, 1)), axis=1), scale * rng.random((50, 20), np.float32)
    los = np.arange(50) < 20
    result, best = score(scores, gains, los), gains.max(1).astype(float)
    for k in (1, 5, 10):
        chosen = np.argsort(-scores, axis=1)[:, :k]
        hit, reached = (
            (chosen == gains.argmax(1)[:, None]).any(1),
            np.take_along_axis(gains, chosen, 1).max(1).astype(float),
        )
        for suffix, rows in {"": slice(None), "_los": los, "_nlos": ~los}.items():
            assert result[f"top{k}{suffix}"] == pytest.approx(hit[rows].mean())
            ratio = np.log2(1 + reached[rows]).mean() / np.log2(1 + best[rows]).mean()
            assert result[f"throughput{k}{suffix}"] == pytest.approx(ratio)
        snr = 10 / np.median(best**2)
        assert result[f"rate{k}"] == pytest.approx(
            np.log2(1 + snr * reached**2).sum() / np.log2(1 + snr * best**2).sum()
        )


@pytest.mark.parametrize(
    "scores", [[0] * 20, [np.nan] * 20, [9, np.nan, *range(-18, 0)], [np.inf, *range(19)], [-np.inf] * 20]
)
def test_tied_or_non_finite_scores_earn_nothing(scores):
    result = score([scores], [np.linspace(1, 0.1, 20)])
    assert result["top10"] == result["throughput10"] == 0


def test_a_tie_counts_once_it_fits_within_k():
    result = score([[1, 1, 1, *[-np.inf] * 17]], [np.linspace(1, 0.1, 20)])
    assert (result["top1"], result["top5"], result["throughput5"]) == (0, 1, 1)


def test_an_absent_group_is_unknown_not_zero():
    result = score([[2, 1]], [[2, 1]], los=np.array([True]))
    assert (result["top10_los"], result["top10_nlos"]) == (1, None)


def test_references_on_real_rows_match_independent_prototypes(real_data):
    from fedbeam.data.sources import load

    train, test = (load(real_data / f"s010_{name}.npz").train for name in ("train", "val"))
    found = references.reference_metrics(train, test, 10)
    assert [found["most frequent"][f"top{k}"] for k in (1, 5, 10)] == pytest.approx([0.151, 0.511, 0.677], abs=0.001)
    assert found["geometric"]["top1"] == pytest.approx(0.747, abs=0.001)
    assert [found["nearest neighbours"][f"top{k}"] for k in (1, 5, 10)] == pytest.approx(
        [0.721, 0.914, 0.942], abs=0.02
    )
