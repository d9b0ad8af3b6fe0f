"""The pretexts that give each image a loss (Chandra et al., PMLR 148, 2021)."""

import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, softplus
from torchvision.transforms.v2 import functional as transform

from ppal.learners.pretext.base import Pretext, Setup
from ppal.learners.pretext.networks import CODE, Augmentation, decoder, encoder, resnet

TEMPERATURE = 0.1
_BANK = 2048
_ITSELF = 0.9999  # a negative at this cosine is the image itself, or a copy


class Projected(Pretext):
    """A ResNet under a projection head, trained on augmented images."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = 8 * setup.options.width
        self.backbone, self.head = resnet(setup.options), SimCLRProjectionHead(width, width, CODE)
        self.augment = Augmentation(setup.options.size, setup.flip)

    def features(self, pixels: Tensor) -> Tensor:
        return normalize(self.through(self.backbone, pixels))

    def project(self, pixels: Tensor) -> Tensor:
        return normalize(self.head(self.through(self.backbone, pixels)))

    @torch.no_grad()
    def project_examples(self, count: int) -> Tensor:
        """Of the first `count`, in even batches."""
        batches = torch.arange(count, device=self.examples.device).tensor_split(count // 256 + 1)
        return torch.cat([self.project(self.pixels(rows)) for rows in batches])


def fixed_views(pixels: Tensor) -> list[Tensor]:
    """Flip, blur, colour jitter and grey, at fixed strengths, so that all images are scored alike."""
    size = pixels.shape[-1]
    jittered = transform.adjust_contrast(transform.adjust_brightness(pixels, 1.2), 0.8)
    return [
        transform.horizontal_flip(pixels),
        transform.gaussian_blur(pixels, [size // 16 * 2 + 1] * 2, [size / 32] * 2),
        transform.adjust_hue(transform.adjust_saturation(jittered, 1.2), 0.05),
        transform.rgb_to_grayscale(pixels, 3),
    ]


def contrastive_scores(own: Tensor, views: Tensor, bank: Tensor) -> Tensor:
    """The mean InfoNCE loss of (B, D) unit vectors against their (V, B, D) views, with (K, D) negatives."""
    cosines = own @ bank.T
    negatives = (cosines / TEMPERATURE).masked_fill(cosines > _ITSELF, -torch.inf).logsumexp(1)
    return softplus(negatives - (views * own).sum(2) / TEMPERATURE).mean(0)


class SimCLR(Projected):
    """Chen et al., ICML 2020. The bank of negatives is fixed when training ends, and saved with the model."""

    bank: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("bank", torch.zeros(min(_BANK, setup.count), CODE))

    def loss(self, rows: Tensor) -> Tensor:
        pixels = self.pixels(rows)
        projections = self.project(torch.cat([self.augment(pixels), self.augment(pixels)]))
        return NTXentLoss(TEMPERATURE, gather_distributed=self.ranks.size > 1)(*projections.chunk(2))

    def after_training(self) -> None:
        self.bank.copy_(self.eval().project_examples(len(self.bank)))

    def score(self, pixels: Tensor) -> Tensor:
        views = torch.stack([self.project(view) for view in fixed_views(pixels)])
        return contrastive_scores(self.project(pixels), views, self.bank)


class Rotation(Pretext):
    """Tell by how many quarters an image is turned (Gidaris et al., ICLR 2018)."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = nn.Sequential(resnet(setup.options), nn.Linear(8 * setup.options.width, 4))

    def loss(self, rows: Tensor) -> Tensor:
        return self.score(self.pixels(rows[: -(-len(rows) // 2)])).mean()  # as many inputs as SimCLR's two views

    def score(self, pixels: Tensor) -> Tensor:
        logits = self.through(self.network, torch.cat([pixels.rot90(turns, (2, 3)) for turns in range(4)]))
        turns = torch.arange(4, device=pixels.device).repeat_interleave(len(pixels))
        return cross_entropy(logits, turns, reduction="none").view(4, -1).mean(0)


class VAE(Pretext):
    """Kingma and Welling, ICLR 2014. The loss is the summed squared error and the KL divergence from N(0, I)."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.encoder, self.decoder = encoder(setup.options, 3, 2 * CODE), decoder(setup.options)

    def loss(self, rows: Tensor) -> Tensor:
        pixels = self.pixels(rows)
        mean, log_variance = self.through(self.encoder, pixels).chunk(2, 1)
        log_variance = log_variance.clamp(-20, 10)
        codes = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        return (self._errors(codes, pixels).sum((1, 2, 3)) + divergence).mean()

    def score(self, pixels: Tensor) -> Tensor:
        return self._errors(self.through(self.encoder, pixels)[:, :CODE], pixels).mean((1, 2, 3))

    def _errors(self, codes: Tensor, pixels: Tensor) -> Tensor:
        return (self.through(self.decoder, codes).sigmoid() - pixels).square()


class Inpainting(Pretext):
    """Fill in a square of half the side (Pathak et al., CVPR 2016): anywhere in training, the middle for a score."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = nn.Sequential(encoder(setup.options, 4, CODE), decoder(setup.options))

    def score(self, pixels: Tensor) -> Tensor:
        size, shape = pixels.shape[-1], (2, len(pixels), 1)
        corners = torch.randint(size // 2 + 1, shape) if self.training else torch.full(shape, size // 4)
        offsets = (torch.arange(size) - corners).to(pixels.device)
        down, across = (offsets >= 0) & (offsets < size // 2)
        hole = (down[:, None, :, None] & across[:, None, None, :]).float()
        filled = self.through(self.network, torch.cat([pixels * (1 - hole), hole], 1)).sigmoid()
        return 4 * ((filled - pixels).square() * hole).mean((1, 2, 3))
