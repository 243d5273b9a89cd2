import pytest
import torch

from deepglo_core.paper import global_model
from deepglo_core.paper.networks import Network, last_days
from deepglo_core.paper.options import PaperOptions

OPTIONS = PaperOptions(rank=3, kernel=3, layers=2, width=4, steps=30)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def planted(generator):
    """Sales of rank 3, and a mask that hides a fifth of them."""
    angles = torch.arange(120) * 2 * torch.pi / 7
    basis = torch.stack([torch.ones(120), angles.sin() / 2, (angles / 3).cos() / 2])
    return torch.randn(50, 3, generator=generator) @ basis, torch.rand(50, 120, generator=generator) > 0.2


def fit(values, observed, options, linear=False):
    loadings, network, _ = global_model.factorise(values, observed, options, linear, "cpu", lambda: None)
    return loadings, network, *global_model.replay(network, values, observed, loadings, options)


def test_a_planted_low_rank_is_recovered_in_the_hidden_cells_too(planted):
    truth, observed = planted
    loadings, _, basis, _ = fit(truth * observed, observed, OPTIONS.model_copy(update={"regularisation": 0.01}))
    assert (loadings @ basis - truth)[~observed].abs().mean() < 0.03 * truth.abs().mean()


def test_an_autoregression_continues_a_planted_basis(planted):
    truth, observed = planted
    options = OPTIONS.model_copy(update={"kernel": 7})
    loadings, network, basis, _ = fit(truth[:, :106], observed[:, :106], options, linear=True)
    errors = loadings @ global_model.forecast_basis(network, basis, 14) - truth[:, 106:]
    assert errors.abs().mean() < 0.1 * truth.abs().mean()


def test_the_sweeps_come_to_rest_where_the_papers_loss_does(planted, generator):
    values, observed = planted
    network = Network.deep(1, OPTIONS).init_leveled(1, signed=True)
    basis = torch.randn(3, 120, generator=generator)
    for _ in range(40):
        loadings, basis = global_model._sweep(values, observed, basis, OPTIONS, network)

    basis.requires_grad_()
    before = torch.cat([basis.detach()[:, :1].expand(-1, network.receptive_field), basis[:, :-1]], 1)
    misfit = ((loadings @ basis - values) * observed).square().mean()
    surprise = OPTIONS.regularisation * (network(before[..., None])[..., 0] - basis).square().mean()
    fit_gradient, surprise_gradient = (torch.autograd.grad(term, basis)[0] for term in (misfit, surprise))
    assert (fit_gradient + surprise_gradient).norm() < 0.02 * surprise_gradient.norm()


def test_a_rolled_column_minimises_the_same_loss(planted):
    values, observed = planted
    loadings, network, basis, foreseen = fit(values, observed, OPTIONS)
    torch.testing.assert_close(foreseen[:, -1], network.next_value(last_days(basis[:, :-1], 50)[..., None]))

    column = basis[:, -1].clone().requires_grad_()
    misfit = ((loadings @ column - values[:, -1]) * observed[:, -1]).square().mean()
    surprise = OPTIONS.regularisation * (column - foreseen[:, -1]).square().mean()
    fit_gradient, surprise_gradient = (torch.autograd.grad(term, column)[0] for term in (misfit, surprise))
    assert (fit_gradient + surprise_gradient).norm() < 1e-3 * surprise_gradient.norm()


def test_the_global_input_holds_no_trace_of_the_day_that_it_forecasts(planted):
    values, observed = planted
    loadings, network, basis, foreseen = fit(values, observed, OPTIONS)
    spiked = values.clone()
    spiked[:, 60] *= 10
    spiked_basis, spiked_foreseen = global_model.replay(network, spiked, observed, loadings, OPTIONS)
    assert torch.equal(spiked_foreseen[:, :61], foreseen[:, :61])
    assert not torch.allclose(spiked_basis[:, 60], basis[:, 60])
    assert not torch.allclose(spiked_foreseen[:, 61], foreseen[:, 61])
