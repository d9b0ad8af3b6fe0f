"""Each pretext's loss and score, against its formula."""

import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch import nn
from torch.distributions import Normal, kl_divergence

from ppal.learners.pretext import clustering, scoring
from ppal.learners.pretext.base import Setup
from ppal.learners.pretext.networks import Augmentation
from ppal.learners.pretext.options import DeepClusterOptions

ROWS = torch.arange(6)


def build(task, count=6, **options):
    torch.manual_seed(0)
    model = task(Setup(DeepClusterOptions(**dict(width=2, size=16, clusters=2) | options), count))
    model.examples = torch.randint(256, (count, 16, 16, 3), dtype=torch.uint8)
    return model.requires_grad_(False)


class Stub(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_simclr_trains_on_nt_xent():
    model = build(scoring.SimCLR)
    torch.manual_seed(1)
    loss = model.loss(ROWS)
    torch.manual_seed(1)
    views = model.project(torch.cat([model.augment(model.pixels(ROWS)) for _ in range(2)])).numpy()
    logits = views @ views.T / 0.1
    terms = [logsumexp(np.delete(logits[i], i)) - logits[i, (i + 6) % 12] for i in range(12)]
    assert loss.item() == pytest.approx(np.mean(terms), rel=1e-4)


def test_a_contrastive_score_leaves_the_image_itself_out_of_its_negatives():
    own, views = torch.tensor([[1.0, 0]]), torch.tensor([[[0.6, 0.8]], [[0.8, 0.6]]])
    bank = torch.tensor([[1.0, 0], [0, 1], [0.8, -0.6]])
    expected = np.mean([-math.log(math.exp(s) / (math.exp(s) + math.exp(0) + math.exp(8))) for s in (6, 8)])
    assert scoring.contrastive_scores(own, views, bank).item() == pytest.approx(expected)
    assert scoring.contrastive_scores(own, views, bank[:1]).item() == 0


def test_the_four_views_differ_from_the_image_and_each_other():
    pixels = build(scoring.SimCLR).pixels(ROWS)
    flipped, blurred, _, grey = views = scoring.fixed_views(pixels)
    assert torch.equal(flipped, pixels.flip(3)) and blurred.std() < pixels.std() and (grey == grey[:, :1]).all()
    assert torch.pdist(torch.stack([pixels, *views]).flatten(1)).min() > 1


def test_no_flip_is_drawn_where_the_run_forbids_it():
    ramp = torch.linspace(0.3, 0.6, 16).expand(8, 3, 16, 16)
    torch.manual_seed(0)
    for flip in (True, False):
        seen = torch.cat([Augmentation(16, flip)(ramp) for _ in range(4)])
        assert (seen[..., 0] > seen[..., -1]).any() == flip


def test_rotation_is_the_mean_cross_entropy_of_four_turns():
    model = build(scoring.Rotation).eval()
    pixels = model.pixels(ROWS)
    logits = [model.network(torch.tensor(np.rot90(pixels, turns, (2, 3)).copy())).numpy() for turns in range(4)]
    expected = np.mean([logsumexp(one, 1) - one[:, turns] for turns, one in enumerate(logits)], 0)
    assert model.score(pixels).numpy() == pytest.approx(expected, abs=1e-5)
    assert model.loss(ROWS).item() == pytest.approx(expected[:3].mean(), abs=1e-5)


def test_the_vae_trains_on_the_elbo_and_scores_from_the_posterior_mean():
    model = build(scoring.VAE).eval()
    mean, sigma, pixels = torch.randn(6, 128), torch.rand(6, 128) + 0.5, model.pixels(ROWS)
    model.encoder = Stub(lambda _: torch.cat([mean, 2 * sigma.log()], 1))
    model.decoder = Stub(lambda codes: codes.repeat(1, 6).view(6, 3, 16, 16))
    torch.manual_seed(1)
    errors = (
        model.decoder(mean + sigma * torch.randn_like(torch.cat([mean, mean], 1)[:, :128])).sigmoid() - pixels
    ) ** 2
    torch.manual_seed(1)
    assert model.loss(ROWS).item() == pytest.approx(
        (errors.sum() + kl_divergence(Normal(mean, sigma), Normal(0, 1)).sum()) / 6
    )
    assert model.score(pixels) == pytest.approx(((model.decoder(mean).sigmoid() - pixels) ** 2).mean((1, 2, 3)))


def test_inpainting_hides_a_square_of_half_the_side_and_scores_only_that():
    model, seen = build(scoring.Inpainting), []
    model.network = Stub(lambda inputs: seen.append(inputs) or torch.zeros(6, 3, 16, 16))
    pixels = model.pixels(ROWS)
    assert model.eval().score(pixels) == pytest.approx(((0.5 - pixels[..., 4:12, 4:12]) ** 2).mean((1, 2, 3)))
    loss, holes = model.train().loss(ROWS), seen[1][:, 3:].expand(-1, 3, -1, -1) == 1
    assert loss.item() == pytest.approx(((0.5 - pixels[holes]) ** 2).mean())
    assert torch.equal(seen[1][:, :3], pixels * ~holes) and len(holes.unique(dim=0)) > 1
    assert (holes.sum((2, 3)) == 64).all() and (holes.any(2).sum(2) == 8).all()


def test_scan_rewards_agreeing_neighbours_and_even_clusters():
    probs, neighbours = torch.tensor([[0.9, 0.1], [0.3, 0.7]]), torch.tensor([[0.8, 0.2], [0.5, 0.5]])
    expected = -(math.log(0.74) + math.log(0.5)) / 2 + 5 * (0.6 * math.log(0.6) + 0.4 * math.log(0.4))
    assert clustering.scan_loss(probs, neighbours).item() == pytest.approx(expected)
    assert clustering.scan_loss(torch.eye(2)[:1], torch.eye(2)[1:]).isfinite()


def test_deepcluster_alternates_k_means_with_cross_entropy_and_draws_clusters_alike():
    model = build(clustering.DeepCluster, count=40, steps=10, alternations=2, width=8)
    model.augment, changed = lambda pixels: pixels, []
    for step in range(10):
        before = model.centres.clone()
        model.before_step(step)
        changed += [step] * (not torch.equal(before, model.centres))
    assert changed == [0, 5]
    points = model.project(model.pixels(torch.arange(40)))
    means = torch.stack([points[model.targets == cluster].mean(0) for cluster in range(10)])
    assert torch.equal(torch.cdist(points, means).argmin(1), model.targets)
    logits = (points @ (means / means.norm(dim=1, keepdim=True)).T / 0.1).numpy()
    expected = np.mean(logsumexp(logits, 1) - logits[np.arange(40), model.targets])
    assert model.loss(torch.arange(40)).item() == pytest.approx(expected, abs=1e-4)
    assert model.targets[model.draw(20_000)].bincount().numpy() == pytest.approx(2000, rel=0.1)
