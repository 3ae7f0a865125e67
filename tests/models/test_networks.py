import pytest
import torch
from torch.nn import functional

from fedbeam.errors import InputError
from fedbeam.models import layers, size
from fedbeam.models.architecture import Architecture
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.saved import ModelCard, SavedModel, read_model
from fedbeam.site import ROSSLYN, Arrays
from sim.evaluate import evaluate

PUBLISHED = {
    "embedded": (30_928, (2149, 3697, 3989), (552, 948, 1024)),
    "gaussian": (30_908, (2314, 3727, 4016), (595, 966, 1033)),
    "dot": (30_928, (2024, 3731, 4050), (508, 960, 1028)),
    "no_attention": (30_888, (2143, 3660, 4046), (551, 946, 1034)),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_authors_weights_give_their_hit_counts_through_the_kernels(name, real_data, monkeypatch):
    monkeypatch.setattr(layers.functional, "conv2d", None)
    monkeypatch.setattr(layers.functional, "max_pool1d", None)
    weights, (parameters, *expected) = real_data / "paper_weights" / f"{name}.h5", PUBLISHED[name]
    assert size.parameter_counts(read_model(weights).build())[0] == parameters
    for split, hits in zip(("s010_train", "s010_val"), expected, strict=True):
        result = evaluate(weights, real_data / f"{split}.npz")
        assert [result[f"top{k}"] * result["samples"] for k in (1, 5, 10)] == pytest.approx(hits, abs=1.001)
        assert result["throughput1"] is None


@pytest.mark.parametrize(("name", "parameters"), [("paper", 30_928), ("mashhadi", 7_462), ("klautau", 403_677)])
def test_published_sizes(name, parameters):
    assert size.parameter_counts(Architecture(name=name).build(ROSSLYN))[0] == parameters


@pytest.mark.parametrize("trained", [False, True], ids=["zero biases", "other biases"])
@pytest.mark.parametrize("name", ["paper", "mashhadi"])
def test_a_whole_networks_gradients_equal_pytorchs(name, trained, street):
    model, samples = Architecture(name=name).build(ROSSLYN), street.train[:7]
    with torch.no_grad():
        for parameter in model.parameters() if trained else ():
            parameter += 0.02 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    inputs, labels = batch(inputs_for(model, samples), slice(None)), torch.from_numpy(samples.best_beam)

    def gradient():
        loss = functional.cross_entropy(model(*inputs), labels)
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])

    with layers.pytorch_operators(model):
        expected = gradient()
    assert (gradient() - expected).norm() < 1e-4 * expected.norm()


def test_multiply_adds_of_the_papers_network(street):
    model = Architecture(attention="none").build(ROSSLYN)
    convolutions = 4000 * 125 + (4000 + 1000 + 1000 + 250) * 625 + 125 * 45
    dense = 125 * 16 + 18 * 64 + 2 * 64 * 64 + 64 * 256
    assert size.multiply_adds(model, batch(inputs_for(model, street.train[:1]), slice(None))) == convolutions + dense


def test_building_a_model_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (Architecture().build(ROSSLYN, seed).embed.weight for seed in (1, 1, 2))
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.fixture
def model_file(tmp_path):
    card = ModelCard(architecture=Architecture(attention="dot", width=8), site=ROSSLYN, trained_on="nothing")
    SavedModel(card, card.architecture.build(ROSSLYN, 3).state_dict()).write(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_model_file_names_its_architecture(model_file):
    model = read_model(model_file).build()
    assert model.attention.kind == "dot"
    assert torch.equal(model.embed.weight, Architecture(attention="dot", width=8).build(ROSSLYN, 3).embed.weight)


def test_a_model_refuses_another_codebook_of_the_same_size(model_file):
    with pytest.raises(InputError, match="another codebook"):
        read_model(model_file).build(ROSSLYN.model_copy(update={"arrays": Arrays(tx=64, rx=4)}))


@pytest.mark.parametrize("suffix", [".safetensors", ".h5"])
@pytest.mark.parametrize("length", [0, 5, 2000, -1])
def test_a_truncated_model_file_is_refused(model_file, suffix, length):
    damaged = model_file.with_name(f"damaged{suffix}")
    damaged.write_bytes(model_file.read_bytes()[:length])
    with pytest.raises(InputError, match="damaged"):
        read_model(damaged)
