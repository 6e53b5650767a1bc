from pathlib import Path

import numpy as np
from mmdet.registry import MODELS, TRANSFORMS

from mmda.config import load_config
from mmda.config.parse import parse_settings
from mmda.config.write import config_text

PURE_PYTHON = """
from mmcv.ops import RoIAlign, nms
from mmcv.transforms import Resize
from mmdet.models import SingleRoIExtractor
from torch.nn import BatchNorm2d
from tests.engine.toy import ToyModel

default_scope = None
extractor = dict(
    type=SingleRoIExtractor,
    roi_layer=dict(type=RoIAlign, output_size=7),
    out_channels=4,
    featmap_strides=[4],
)
others = [dict(type=kind) for kind in (nms, BatchNorm2d, ToyModel)]
resize = dict(type=Resize, scale=(8, 8))
"""


def test_pure_python_config_is_written_with_names_that_build_again(tmp_path):
    (tmp_path / 'pure.py').write_text(PURE_PYTHON)
    (tmp_path / 'saved.py').write_text(config_text(load_config(tmp_path / 'pure.py').to_dict()))
    cfg = load_config(tmp_path / 'saved.py')
    assert type(MODELS.build(cfg.extractor).roi_layers[0]).__name__ == 'RoIAlign'
    assert [part.type for part in cfg.others] == ['nms', 'BN', 'tests.engine.toy.ToyModel']
    # MMDetection registers another class under that name.
    assert type(TRANSFORMS.build(cfg.resize)).__module__.startswith('mmcv.')
    assert cfg.default_scope == 'mmdet'


def test_paths_and_arrays_are_written_as_literals():
    settings = dict(path=Path('a'), mean=np.ones(2), lr=np.float64(0.5))
    assert parse_settings(config_text(settings)) == dict(path='a', mean=[1, 1], lr=0.5)
