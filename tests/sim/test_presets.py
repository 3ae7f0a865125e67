import pytest

from fedbeam import twin
from fedbeam.data.samples import Splits
from fedbeam.models.architecture import Architecture
from fedbeam.site import ROSSLYN
from sim.settings import presets
from sim.sweep import sweep
from sim.sweeping.plan import make_plan

OF_THE_PAPER = {"beta", "curriculum", "attention", "pruning", "models", "non-iid"}


@pytest.fixture(scope="module")
def tiny():
    rows = twin.generate(twin.load_scenario("s008"), 16, 0)
    return Splits(rows[:12], rows[12:])


def test_the_papers_experiments_have_presets():
    assert presets().keys() >= OF_THE_PAPER


@pytest.mark.parametrize("name", presets())
def test_a_preset_runs_on_other_data(name, tiny, tmp_path):
    settings = {"run.report": False, "data.train_rows": 6 if name == "models" else 12}
    done = sweep(name, data=tiny, rounds=2, clients=5, seeds=1, settings=settings, out=tmp_path, quiet=True)
    assert set(done.results.status) == {"finished"}
    assert set(done.results["round"]) == {2}
    assert len(done.runs) > 1 or name not in OF_THE_PAPER


def test_the_small_dense_controls_are_as_large_as_the_pruned_networks():
    def parameters(width):
        return sum(tensor.numel() for tensor in Architecture(width=width).build(ROSSLYN).parameters())

    configs = make_plan("pruning", {}, 1).configs
    dense = [parameters(config.model.width) for config in configs if config.run.label == "small dense"]
    sparsities = sorted({config.strategy.sparsity for config in configs if config.strategy.pruning == "structured"})
    assert dense == pytest.approx([parameters(64) * (1 - sparsity) for sparsity in sparsities], rel=0.01)
