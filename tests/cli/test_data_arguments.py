import argparse

import pytest

from mmda.cli.data_arguments import add_data_argument, data_argument
from mmda.errors import UserError


def parse(*words):
    parser = argparse.ArgumentParser()
    add_data_argument(parser, '--val', 'labelled data')
    return data_argument(parser.parse_args(words), '--val')


def test_no_path_is_dropped():
    given = parse('--val', '/a', '/b', '--val-split', 'test', '--val', '/c', '--val', '/a')
    assert given.as_setting() == dict(paths=('/a', '/b', '/c'), split='test')
    assert (parse('--val', '/a').as_setting(), parse()) == ('/a', None)


@pytest.mark.parametrize(
    'words', [['--val-split', 'a'], ['--val', '/a', '--val-split', 'a', '--val-split', 'b']]
)
def test_an_option_that_would_be_ignored_is_refused(words):
    with pytest.raises(UserError, match='--val-split'):
        parse(*words)
