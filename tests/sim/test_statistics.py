import numpy as np
import pytest
from scipy import stats

from sim.reporting.statistics import block_starts, bootstrap_error, holm, mean_and_margin, paired_difference


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_intervals_over_seeds_are_scipys(seeds):
    values = np.random.default_rng(seeds).normal(size=(seeds, 4))
    mean, margin = mean_and_margin(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose([mean - margin, mean + margin], [expected.low, expected.high])


def test_one_seed_has_no_interval_and_no_p():
    assert mean_and_margin([0.5]) == (0.5, None)
    difference = paired_difference(np.ones((1, 100)), block_starts(100))
    assert (difference.mean, difference.margin, difference.p) == (1, None, None)


def test_blocks_keep_scenes_whole():
    scene = np.repeat(np.arange(200), np.random.default_rng(0).integers(1, 9, 200))
    starts = block_starts(len(scene), scene)
    assert starts[0] == 0 and len(starts) > 20
    assert (scene[starts[1:]] != scene[starts[1:] - 1]).all()
    assert block_starts(9).tolist() == [0, 3, 6]
    assert block_starts(50, np.zeros(50, int)).tolist() == [0]


def test_the_block_bootstrap_is_scipys_on_block_means():
    rng = np.random.default_rng(1)
    values = np.repeat(rng.normal(size=40), 40) + rng.normal(size=1600)
    expected = stats.bootstrap([values.reshape(40, 40).mean(axis=1)], np.mean, rng=rng).standard_error
    assert bootstrap_error(values, block_starts(1600)) == pytest.approx(expected, rel=0.06)
    assert expected > 4 * stats.sem(values)


def test_without_row_noise_it_is_the_paired_t_test():
    ours, theirs = np.array([52.0, 54.5, 53.1]), np.array([50.2, 51.0, 51.3])
    found = paired_difference(np.repeat((ours - theirs)[:, None], 100, axis=1), block_starts(100))
    expected = stats.ttest_rel(ours, theirs)
    assert found.p == pytest.approx(expected.pvalue)
    assert found.mean + found.margin == pytest.approx(expected.confidence_interval().high)


def test_without_seed_noise_it_is_the_t_test_on_blocks():
    blocks = np.random.default_rng(2).normal(0.3, 1, 20)
    found = paired_difference(np.tile(np.repeat(blocks, 20), (3, 1)), block_starts(400))
    assert found.mean + found.margin == pytest.approx(stats.ttest_1samp(blocks, 0).confidence_interval().high, rel=0.05)


def test_equal_arms_differ_by_nothing():
    assert paired_difference(np.zeros((3, 100)), block_starts(100)).p == 1


@pytest.mark.parametrize(("seeds", "seed_spread"), [(2, 0.0), (2, 0.7), (3, 0.7), (3, 5.0)])
def test_chance_is_called_real_at_most_one_time_in_twenty(seeds, seed_spread):
    rng, starts, trials = np.random.default_rng(3), block_starts(100), 500

    def p():
        gains = rng.normal(0, seed_spread, (seeds, 1)) + np.repeat(rng.normal(size=10), 10)
        return paired_difference(gains, starts).p

    assert sum(p() < 0.05 for _ in range(trials)) <= stats.binom.ppf(0.99, trials, 0.05)


def test_holm_on_a_worked_case():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]
    assert holm([]) == []
