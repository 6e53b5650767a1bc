import pytest

from mmda.datasets import DataArgument, read_images, read_labels
from mmda.errors import UserError
from tests.datasets.exports import WRITERS, coco_document, write_coco, write_voc
from tests.miniatures import write_image, write_text


@pytest.mark.parametrize(
    'format, key, value',
    [
        ('coco', 'no_label_file', 'skip'),
        ('bdd100k', 'no_label_file', 'empty'),
        ('coco', 'names', __file__),
        ('coco', 'fog_level', '0.01'),
        ('coco', 'pattern', '*.jpg'),
        ('voc', 'outside_boxes', 'corners'),
        ('yolo', 'other_size', 'stretch'),
        ('kitti', 'other_size', 'ignore'),
    ],
)
def test_option_without_effect_on_the_format_raises_an_error(tmp_path, format, key, value):
    with pytest.raises(UserError, match=f'{key}=.* has no effect on these {format} labels'):
        read_labels(WRITERS[format](tmp_path), **{key: value})


@pytest.mark.parametrize('format', ['cityscapes', 'sim10k', 'kitti'])
def test_images_option_on_an_official_tree_raises_an_error(data_root, format):
    with pytest.raises(UserError, match='images=.* has no effect'):
        read_labels(data_root / format, format=format, images=data_root)


def test_option_that_affects_one_of_several_paths_is_accepted(tmp_path):
    paths = [write_coco(tmp_path / 'coco'), write_voc(tmp_path / 'voc')]
    write_image(tmp_path / 'voc/JPEGImages/unlabelled.jpg')
    assert len(read_labels(paths, no_label_file='skip').images) == 4


@pytest.mark.parametrize('key, value', [('format', 'coco'), ('fog_level', '0.01'), ('names', 'a')])
def test_option_without_effect_on_a_target_raises_an_error(tmp_path, key, value):
    target = DataArgument.from_paths(write_coco(tmp_path), flag='--target-', **{key: value})
    with pytest.raises(UserError, match=f'--target-{key.replace("_", "-")} .* has no effect'):
        target.read_images()


def test_target_error_suggests_no_flag_that_only_labelled_data_has(tmp_path):
    for camera in ('cam1', 'cam2'):
        write_image(tmp_path / camera / 'a.jpg')
    write_text(tmp_path / 'list.txt', 'a.jpg')
    with pytest.raises(UserError) as error:
        read_images(tmp_path / 'list.txt', flag='--target-')
    assert '--target-images' not in str(error.value)


def test_unreadable_file_among_target_paths_is_skipped(tmp_path):
    write_image(tmp_path / 'a.jpg')
    write_text(tmp_path / 'bad.jpg', 'no image')
    data = read_images([tmp_path / 'bad.jpg', tmp_path / 'a.jpg'])
    assert len(data.images) == 1 and 'bad.jpg' in data.problems[0].text
    with pytest.raises(UserError, match='bad.jpg'):
        read_images(tmp_path / 'bad.jpg')


def test_coco_file_without_annotations_key_lists_its_keys(tmp_path):
    document = coco_document()
    document['annotation'] = document.pop('annotations')
    with pytest.raises(
        UserError, match="no `annotations` key, only 'images', 'categories', 'annot"
    ):
        read_labels(write_coco(tmp_path, document=document))
