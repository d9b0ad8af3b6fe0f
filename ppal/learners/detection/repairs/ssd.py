"""SSD cannot predict as shipped: BaseDenseHead looks at `self.loss_cls`, which SSDHead never sets."""

from mmdet.models.dense_heads import SSDHead

SSDHead.loss_cls = None
