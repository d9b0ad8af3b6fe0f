"""The exact inference tap for RoI heads."""

from collections.abc import Callable
from typing import Any

from mmdet.models.layers import multiclass_nms
from mmengine.structures import InstanceData
from torch import Tensor

from ppal.learners.detection.shortlist import with_early_stop
from ppal.learners.detection.taps.boxes import BoxTap, count_overlaps


class RoIBoxTap(BoxTap):
    """Follows each box through NMS back to its RoI, and takes the feature that feeds the classifier."""

    description = "exact (RoI head)"
    probs_kind = "softmax+background"
    _features: Tensor
    _first: int  # the row of `_features` at which the current image starts

    def _attach(self) -> None:
        super()._attach()
        self.feature_width = self.head.fc_cls.in_features
        self._listen(self.head.fc_cls, lambda inputs, _: setattr(self, "_features", inputs))
        self._wrap(self.head, "_predict_by_feat_single", self._on_image)

    def _on_image(self, stock: Callable[..., Any], **arguments: Any) -> InstanceData:
        self._first = self._first if self._image else 0
        config, count = arguments["rcnn_test_cfg"], len(arguments["roi"])
        self._image += 1
        if not count:
            return stock(**arguments)
        config = with_early_stop(config) if arguments["roi"].is_cpu else config
        raw = stock(**{**arguments, "rcnn_test_cfg": None})  # with no settings, the head stops short of its NMS
        kept, labels, index = multiclass_nms(
            raw.bboxes, raw.scores, config.score_thr, config.nms, config.max_per_img, return_inds=True
        )
        rois = index // self.head.num_classes
        features = self._features[self._first + rois].float()
        self._first += count
        boxes = InstanceData(
            bboxes=kept[:, :4], scores=kept[:, 4], labels=labels, probs=raw.scores[rois], features=features
        )
        if "overlaps" in self.columns:
            by_class = raw.bboxes.unflatten(1, (-1, 4)).expand(count, self.head.num_classes, 4)
            boxes.overlaps = count_overlaps(boxes.bboxes, by_class[raw.scores[:, :-1] > config.score_thr])
        return boxes
