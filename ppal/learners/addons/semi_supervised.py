"""The semi-supervised loss of temporal output discrepancy (Huang et al., ICCV 2021)."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ppal.learners.addons.base import Addon, Host, Pass


class SemiSupervised(Addon):
    """Pulls a second head towards an average of the model's past selves, and the main head towards the second.

    The teacher and its step count are part of the model, so a warm start carries them from round to round.

    Huang et al., ICCV 2021, for classification and segmentation. Each step also takes an unlabelled batch.
    """

    tasks = ("classification", "segmentation")
    uses_unlabelled = runs_model_on_unlabelled = True
    steps: Tensor

    def __init__(self, host: Host, weight: float = 0.02, decay: float = 0.999) -> None:
        super().__init__(host)
        self._weight, self._decay, self._host = float(weight), float(decay), host
        self.head = nn.Linear(host.network.fc.in_features, host.network.fc.out_features)
        self.teacher = deepcopy(host.network).requires_grad_(False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def losses(self, labelled: Pass, unlabelled: Pass) -> dict[str, Tensor]:
        self._follow_student()
        terms = []
        for batch in (labelled, unlabelled):
            second = self.head(batch.features)
            with torch.no_grad():
                taught = self.teacher(batch.inputs).logits
            terms += [mse_loss(batch.logits, second), mse_loss(second, taught)]
        return {"loss_discrepancy": self._weight * torch.stack(terms).sum()}

    @torch.no_grad()
    def _follow_student(self) -> None:
        """At step 0 this copies the student, pretrained weights and all."""
        alpha = min(1 - 1 / (int(self.steps) + 1), self._decay)
        for teacher, student in zip(self.teacher.parameters(), self._host.network.parameters(), strict=True):
            teacher.lerp_(student, 1 - alpha)
        self.steps += 1
