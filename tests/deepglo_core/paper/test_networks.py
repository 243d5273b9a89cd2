import pytest
import torch

from deepglo_core.paper.networks import Network
from deepglo_core.paper.options import PaperOptions


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("width", [1, 4, 5])
def test_a_signed_leveled_init_averages_negative_values_too(width, generator):
    network = Network.deep(2, PaperOptions(kernel=2, layers=3, width=width)).init_leveled(1, signed=True)
    inputs = torch.randn(6, 30, 2, generator=generator)
    torch.testing.assert_close(network(inputs)[..., 0], inputs[..., 0].unfold(1, 8, 1).mean(-1))


def test_forecasting_computes_what_training_does(generator):
    options = PaperOptions(kernel=3, layers=3, width=4)
    network = Network.deep(2, options, parts=2).init_plain(generator)
    inputs = torch.randn(6, 30, 2, generator=generator)
    assert network(inputs).shape == (6, 31 - options.receptive_field, 2)
    torch.testing.assert_close(network.next_value(inputs), network(inputs)[:, -1].sum(-1))


def test_a_plain_init_has_the_spread_of_torchs_default(generator):
    layer = Network.deep(32, PaperOptions()).init_plain(generator).layers[0]
    default = torch.nn.Conv1d(32, 32, 7)
    assert layer.weight.std().item() == pytest.approx(default.weight.std().item(), rel=0.05)
