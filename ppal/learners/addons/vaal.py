"""Variational adversarial active learning (Sinha, Ebrahimi and Darrell, ICCV 2019)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import interpolate, mse_loss, softplus

from ppal.learners.addons.base import Addon, Host, Pass

_SIDE = 32  # images are coded at this size
_CHANNELS = (3, 32, 64, 128)


class VAAL(Addon):
    """A VAE of the model's inputs, against a discriminator that tells labelled codes from unlabelled ones.

    Both sides learn in the same step and under the model's optimiser, each from its own loss alone. Neither sends a
    gradient into the model.

    Sinha et al., ICCV 2019, for classification. It reads 32-pixel images, or a frozen model's embeddings.
    """

    columns = ("novelty",)
    uses_unlabelled = True

    def __init__(self, host: Host, code: int = 32, beta: float = 1, adversary: float = 1) -> None:
        super().__init__(host)
        self._beta, self._adversary = float(beta), float(adversary)
        if len(host.input_shape) == 1:  # cached embeddings
            self.encoder, self.decoder = _mlp(host.input_shape[0], 256, 2 * code), _mlp(code, 256, host.input_shape[0])
        else:
            inner = _CHANNELS[-1], 4, 4
            down = [m for a, b in pairwise(_CHANNELS) for m in (nn.Conv2d(a, b, 4, 2, 1), nn.ReLU())]
            up = [m for a, b in pairwise(_CHANNELS[::-1]) for m in (nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1))]
            self.encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(inner[0] * 16, 2 * code))
            self.decoder = nn.Sequential(nn.Linear(code, inner[0] * 16), nn.Unflatten(1, inner), *up)
        self.discriminator = _mlp(code, 128, 128, 1)  # the logit of "unlabelled"

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        return {"novelty": self.discriminator(self.encoder(_small(batch.inputs)).chunk(2, 1)[0])[:, 0].sigmoid()}

    def losses(self, labelled: Pass, unlabelled: Pass) -> dict[str, Tensor]:
        inputs = _small(torch.cat([labelled.inputs, unlabelled.inputs]))
        mean, log_variance = self.encoder(inputs).chunk(2, 1)
        log_variance = log_variance.clamp(-10, 10)
        decoded = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2 / inputs.numel()
        fixed = {name: value.detach() for name, value in self.discriminator.named_parameters()}
        seen, unseen = self.discriminator(mean.detach()).chunk(2)
        return {
            "loss_vae": mse_loss(decoded, inputs) + self._beta * divergence,
            "loss_fooling": self._adversary * softplus(functional_call(self.discriminator, fixed, mean)).mean(),
            "loss_discriminator": (softplus(seen).mean() + softplus(-unseen).mean()) / 2,
        }


def _small(inputs: Tensor) -> Tensor:
    return inputs if inputs.ndim == 2 else interpolate(inputs, (_SIDE, _SIDE), mode="area")


def _mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*[layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())][:-1])
