"""SSD cannot predict as shipped: BaseDenseHead looks at `self.loss_cls`, which SSDHead never sets.

Its L2Norm also holds stray memory until `init_weights`, which may turn a trial of the bare model into NaN.
"""

from typing import Any

from mmdet.models.dense_heads import SSDHead
from mmdet.models.necks.ssd_neck import L2Norm
from torch import nn

_stock_init = L2Norm.__init__


def _init(self: Any, *args: Any, **kwargs: Any) -> None:
    _stock_init(self, *args, **kwargs)
    nn.init.constant_(self.weight, self.scale)


SSDHead.loss_cls = None
L2Norm.__init__ = _init
