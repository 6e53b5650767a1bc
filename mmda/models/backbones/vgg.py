"""VGG16 as both papers' baselines use it: no batch norm, and stride 16."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torchvision.models.vgg import cfgs, make_layers

# Where conv1 to conv5 end in torchvision's list of layers, each before its pooling.
BLOCK_ENDS = (4, 9, 16, 23, 30)


@MODELS.register_module()
class VGG16(BaseModule):
    """Gives the blocks in ``out_indices`` (4 is conv5), with the first ``frozen_stages`` fixed."""

    def __init__(
        self,
        out_indices: Sequence[int] = (4,),
        frozen_stages: int = 2,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg or {'type': 'Kaiming', 'layer': 'Conv2d'})
        self.out_indices = out_indices
        self.features = nn.Sequential(*make_layers(cfgs['D'])[: BLOCK_ENDS[-1]])
        if frozen_stages > 0:
            self.features[: BLOCK_ENDS[frozen_stages - 1]].requires_grad_(False)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        ends = [end for block, end in enumerate(BLOCK_ENDS) if block in self.out_indices]
        outputs = []
        for depth, layer in enumerate(self.features, 1):
            x = layer(x)
            if depth in ends:
                outputs.append(x)
        return tuple(outputs)
