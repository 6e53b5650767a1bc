import math

from mmda.config import load_config
from mmda.config.parse import parse_config
from mmda.config.write import config_text


def test_a_config_reads_back_as_it_was_written(tmp_path):
    names = ("children's", 'a\\', '{{ fileDirname }}', '{{$HOME:x}}', '{{{_base_.a}}}', 'é\n"')
    settings = dict(
        classes=names,
        by_name={name: (name,) for name in (*names, 'class')},
        keywords={'class': 1, 'empty': ((), [], {})},
        ranges=[(-math.inf, 64), (64, math.inf)] * 12,
    )
    text = config_text(settings)
    (tmp_path / 'config.py').write_text(text, encoding='utf-8')
    assert load_config(tmp_path / 'config.py').to_dict() == settings
    assert parse_config(text).to_dict() == settings
    assert max(map(len, text.splitlines())) <= 100
