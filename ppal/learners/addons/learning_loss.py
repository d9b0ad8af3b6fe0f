"""Learning Loss (Yoo and Kweon, CVPR 2019)."""

from typing import Any

import torch
from mmengine.dist import all_gather, get_dist_info
from torch import Tensor, nn

from ppal.learners.addons.base import Addon, Host, Pass, share_of_training_done


def ranking_loss(predicted: Tensor, losses: Tensor, margin: float = 1.0) -> Tensor:
    """The hinge on the order of item i and item B − 1 − i. The middle item of an odd batch has no partner."""
    pairs = len(losses) // 2
    sign = torch.where(losses > losses.flip(0), 1, -1)[:pairs]
    return (margin - sign * (predicted - predicted.flip(0))[:pairs]).clamp(min=0).sum() / max(1, pairs)


class LearningLoss(Addon):
    """Learns to rank images by their loss. After `detach_after` of the training, it stops shaping the model.

    Yoo and Kweon, CVPR 2019, for classification and detection. It reads the pooled stages or pyramid levels. Pairs are
    formed across ranks. A detector's heads run again on each image alone, to give its loss.
    """

    tasks = ("classification", "detection")
    columns = ("predicted_loss",)

    def __init__(self, host: Host, weight: float = 1, margin: float = 1, detach_after: float = 0.6) -> None:
        super().__init__(host)
        self._weight, self._margin, self._detach_after = float(weight), float(margin), float(detach_after)
        self.stages = nn.ModuleList(nn.Linear(width, 128) for width in host.widths)
        self.out = nn.Linear(128 * len(host.widths), 1)

    def predict(self, batch: Pass) -> dict[str, Tensor]:
        hidden = [layer(stage).relu() for layer, stage in zip(self.stages, batch.stages, strict=True)]
        return {"predicted_loss": self.out(torch.cat(hidden, 1))[:, 0]}

    def losses(self, labelled: Pass, unlabelled: Any) -> dict[str, Tensor]:
        if share_of_training_done() >= self._detach_after:
            labelled = Pass([stage.detach() for stage in labelled.stages], labelled.losses)
        mine = self.predict(labelled)["predicted_loss"]
        # Pairs are formed over the whole batch, since a rank may hold a single image. Each rank has the gradient of
        # its own images alone, and DDP averages the ranks: hence the factor, which leaves the value as it is.
        rank, size = get_dist_info()
        predicted = all_gather(mine.detach())
        predicted[rank] = mine * size - mine.detach() * (size - 1)
        loss = ranking_loss(torch.cat(predicted), torch.cat(all_gather(labelled.losses)), self._margin)
        return {"loss_ranking": self._weight * loss}
