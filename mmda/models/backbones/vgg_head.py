"""VGG16's fc6 and fc7 as a box head."""

from typing import Any

from mmdet.models.roi_heads import Shared2FCBBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn

# Where timm's and torchvision's files keep fc6 and fc7.
IMAGENET_NAMES = {'pre_logits.fc1': 0, 'pre_logits.fc2': 1, 'classifier.0': 0, 'classifier.3': 1}


@MODELS.register_module()
class VGG16BBoxHead(Shared2FCBBoxHead):
    """Two layers of 4,096 with dropout, which a ``Pretrained`` VGG16 in ``init_cfg`` fills."""

    def __init__(
        self, fc_out_channels: int = 4096, init_cfg: dict | None = None, **kwargs: Any
    ) -> None:
        super().__init__(fc_out_channels=fc_out_channels, **kwargs)
        self.relu = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout())
        if init_cfg:
            self.init_cfg.append(init_cfg)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, index in IMAGENET_NAMES.items():
            for part, ours in self.shared_fcs[index].named_parameters():
                if (theirs := state_dict.pop(f'{prefix}{name}.{part}', None)) is not None:
                    state_dict[f'{prefix}shared_fcs.{index}.{part}'] = theirs.reshape(ours.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)
