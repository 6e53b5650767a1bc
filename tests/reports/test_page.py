import json
import re
from html.parser import HTMLParser

import numpy as np

from mmda.reports.curves import read_curves
from mmda.reports.page import Page
from tests.miniatures import write_text

NAME = '"><script>é & $x$'


def log(work_dir, launch, *records, tail=''):
    text = ''.join(f'{json.dumps(record)}\n' for record in records)
    write_text(work_dir / launch / 'vis_data/scalars.json', text + tail)


def test_a_resumed_launch_replaces_the_steps_it_took_again(tmp_path):
    log(tmp_path, '1', *(dict(step=s, loss=1, time=9) for s in (10, 20, 30, 40)), tail='{"lo')
    log(tmp_path, '2', dict(step=20, loss=2), dict(step=30, loss=2, norm=float('nan')))
    log(tmp_path, '3', {'step': 30, 'target/AP50': 7, 'target/AP50_car': 8})
    assert read_curves(tmp_path) == {'loss': {10: 1, 20: 2, 30: 2}, 'target/AP50': {30: 7}}


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    log(tmp_path / NAME, '1', {'step': 1, NAME: 0})
    page = Page(NAME)
    page.heading(NAME)
    page.paragraph(NAME)
    page.table([NAME], [[NAME]])
    page.picture(np.zeros((4, 4, 3), np.uint8), NAME)
    page.curves([tmp_path / NAME])
    page.save(tmp_path / 'page.html')

    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / 'page.html').read_text(encoding='utf-8'))
    assert texts.count(NAME) == 9
    assert 'script' not in dict(tags)
    assert dict(tags)['img']['alt'] == NAME
    links = [a[key] for _, a in tags for key in ('src', 'href') if key in a]
    assert [link[:11] for link in links] == 2 * ['data:image/']


def test_chosen_curves_come_in_order_with_their_explanations(tmp_path):
    log(tmp_path, '1', dict(step=1, loss=1, acc=2, lr=3), dict(step=2, loss=0.5, acc=4, lr=3))
    page = Page('')
    page.curves([tmp_path], only=dict(lr='Falls.', absent='Never logged.', loss='Should fall.'))
    page.save(tmp_path / 'page.html')
    captions = re.findall('<figcaption>(.*?)<', (tmp_path / 'page.html').read_text())
    assert captions == ['lr: Falls.', 'loss: Should fall.']
