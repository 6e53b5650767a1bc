"""`mmda data`, on miniatures of the authors' files. Downloads go to a server of the test's own."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmda.cli.main import main
from mmda.config import load_config
from mmda.nesting import nested_dicts
from mmda.workflows.data import carla, cells, streets
from mmda.workflows.data.build import BENCHMARKS
from mmda.workflows.data.folders import shipped_names
from mmda.workflows.data.repository import Repository, checksum

STREETS = ['day_train', 'day_val', 'fog_train', 'night_train', 'night_val']


class Archive(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers['Range'].removeprefix('bytes=').rstrip('-'))
        server.asked.append(asked)
        start = asked if server.takes_ranges else 0
        if start >= len(server.body):
            return self.send_error(416 if start else 404)
        self.send_response(206 if server.takes_ranges else 200)
        self.send_header('Content-Length', len(server.body) - start)
        self.end_headers()
        self.wfile.write(server.body[start : server.cut])

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(('127.0.0.1', 0), Archive) as server:
        server.body, server.cut, server.takes_ranges, server.asked = b'', None, True, []
        monkeypatch.setattr(Repository, 'url', f'http://127.0.0.1:{server.server_port}/a.zip')
        monkeypatch.setenv('no_proxy', '*')
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv('MMDA_DATA', str(tmp_path / 'data'))
    return tmp_path / 'data'


def write_repository(folder, module, monkeypatch, entries):
    """`entries` are an image's name, size and label text. They become the pinned files."""
    pairs = []
    for name, size, text in sorted(entries):
        image = folder / 'images' / 'train' / name
        label = (folder / 'labels' / 'train' / name).with_suffix(module.REPOSITORY.label_suffix)
        for file in (image, label):
            file.parent.mkdir(parents=True, exist_ok=True)
        Image.new('RGB', size, 'pink').save(image)
        label.write_bytes(text.encode())
        pairs.append((image, label))
    monkeypatch.setattr(module, 'REPOSITORY', replace(module.REPOSITORY, checksum=checksum(pairs)))
    return folder


@pytest.fixture
def smears(tmp_path, monkeypatch):
    entries = [
        ('x.jpg', (640, 480), '0 0.5 0.5 0.25 0.5\n2 0.99 0.5 0.04 0.025\n'),
        (f'{shipped_names("cells_val")[0]}-a.jpg', (416, 416), '1 0.5 0.5 0.5 0.5\n'),
        ('y.jpg', (366, 369), ''),
        ('z.jpg', (575, 575), ''),
    ]
    return write_repository(tmp_path / 'clone' / 'TXL_PBC', cells, monkeypatch, entries).parent


def zipped(folder):
    return Path(shutil.make_archive(folder, 'zip', folder.parent, folder.name))


@pytest.fixture
def bdd100k(tmp_path, monkeypatch):
    """One image for each list, and one that is in none."""
    monkeypatch.setattr(streets, 'shipped_names', lambda name: [f'ride-{name}'])
    images = tmp_path / 'bdd100k' / 'images' / '100k' / 'val'
    images.mkdir(parents=True)
    for name in [*STREETS, 'other']:
        Image.new('RGB', (1280, 720), (40, 40, 40)).save(images / f'ride-{name}.jpg')
    return tmp_path / 'bdd100k'


def write_bdd_labels(download, release):
    objects = [
        dict(category=name, box2d=dict(x1=100, y1=200, x2=100 + side, y2=200 + side))
        for name, side in [
            ('car', 32),
            ('pedestrian' if release == 'det_val' else 'person', 30),
            ('rider', 50),
            ('trailer', 60),
        ]
    ] + [dict(category='lane', poly2d=[])]
    names = [path.stem for path in download.glob('images/100k/val/*')]
    if release == 'for each image':
        files = {name: dict(name=name, frames=[dict(objects=objects)]) for name in names}
    else:
        frames = [dict(name=f'{name}.jpg', labels=objects) for name in names]
        files = {release: [*frames, dict(name='empty.jpg')]}
    (download / 'labels').mkdir(exist_ok=True)
    for name, content in files.items():
        (download / 'labels' / f'{name}.json').write_text(json.dumps(content))


def data(*arguments):
    main(['data', *map(str, arguments)])


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        data(*arguments)
    assert stop.value.code == 1
    return capsys.readouterr().err


def boxes_of(root, folder):
    """Each image's (class, box, iscrowd), by the name of its file."""
    coco = json.loads((root / 'annotations' / f'{folder}.json').read_text())
    names = {category['id']: category['name'] for category in coco['categories']}
    for image in coco['images']:
        with Image.open(root / folder / image['file_name']) as file:
            assert file.size == (image['width'], image['height'])
    return {
        image['file_name']: [
            (names[box['category_id']], box['bbox'], box['iscrowd'])
            for box in coco['annotations']
            if box['image_id'] == image['id']
        ]
        for image in coco['images']
    }


def contents(root):
    return {path: path.read_bytes() for path in root.rglob('*') if path.is_file()}


@pytest.mark.parametrize('form', ['clone', 'clone with CRLF', 'zip', 'download'])
def test_cells_are_parted_by_lab_and_list(form, smears, root, server, capsys):
    if form == 'clone with CRLF':
        for label in smears.rglob('*.txt'):
            label.write_bytes(label.read_bytes().replace(b'\n', b'\r\n'))
    server.body = zipped(smears).read_bytes()
    copy = zipped(smears) if form == 'zip' else smears
    data('cells', *([] if form == 'download' else ['--from', copy]))

    assert boxes_of(root / 'cells', 'bccd_train') == {
        'x.jpg': [('WBC', [240, 120, 160, 240], 0), ('Platelets', [620.8, 234, 19.2, 12], 0)]
    }
    assert [*boxes_of(root / 'cells', 'bccd_val').values()] == [[('RBC', [104, 104, 208, 208], 0)]]
    assert boxes_of(root / 'cells', 'pbc_train') == {'y.jpg': []}
    assert boxes_of(root / 'cells', 'raabin_train') == {'z.jpg': []}
    assert len(server.asked) == (form == 'download') and not list(root.rglob('*.zip*'))
    assert cells.LICENCE in capsys.readouterr().out


@pytest.mark.parametrize('changed', ['images/train/z.jpg', 'labels/train/x.txt', 'missing'])
def test_other_files_than_the_pinned_ones_are_refused(changed, smears, root, capsys):
    if changed == 'missing':
        (smears / 'TXL_PBC/labels/train/y.txt').unlink()
    else:
        with (smears / 'TXL_PBC' / changed).open('ab') as file:
            file.write(b'1 0.5 0.5 0.1 0.1')
    assert 'checksum' in refusal(capsys, 'cells', '--from', smears)
    assert not list(root.rglob('*.j*'))


@pytest.mark.parametrize('takes_ranges', [True, False])
def test_a_cut_download_goes_on(takes_ranges, smears, root, server, capsys):
    server.body, server.cut, server.takes_ranges = zipped(smears).read_bytes(), 500, takes_ranges
    assert '--from' in refusal(capsys, 'cells')
    server.cut = None
    data('cells')
    assert server.asked == [0, 500] and boxes_of(root / 'cells', 'pbc_train') == {'y.jpg': []}


def test_a_download_that_broke_after_its_last_byte_is_used(smears, root, server):
    server.body = zipped(smears).read_bytes()
    (root / 'cells').mkdir(parents=True)
    (root / 'cells' / 'download.zip.part').write_bytes(server.body)
    data('cells')
    assert boxes_of(root / 'cells', 'pbc_train') == {'y.jpg': []}


@pytest.mark.parametrize('is_passed_with_from', [True, False])
def test_user_supplied_zip_is_not_deleted(is_passed_with_from, smears, root, server):
    (root / 'cells').mkdir(parents=True)
    archive = zipped(smears).rename(root / 'cells/download.zip')
    data('cells', *(['--from', archive] if is_passed_with_from else []))
    assert boxes_of(root / 'cells', 'pbc_train') == {'y.jpg': []}
    assert archive.is_file() and not server.asked


def test_what_cannot_be_read_or_written_is_named(smears, root, server, tmp_path, capsys):
    assert '404' in refusal(capsys, 'cells')
    assert 'nowhere' in refusal(capsys, 'cells', '--from', tmp_path / 'nowhere')
    server.body = b'<html>Sign in to the network</html>'
    assert 'download.zip' in refusal(capsys, 'cells')
    shutil.rmtree(root)
    root.touch()
    assert 'MMDA_DATA' in refusal(capsys, 'cells', '--from', smears)


def test_a_second_run_writes_only_what_is_missing(smears, root, server):
    data('cells', '--from', smears)
    (root / 'cells/pbc_train/y.jpg').write_bytes(b'changed by the user')
    built = contents(root)
    data('cells')
    assert not server.asked
    (root / 'cells/bccd_train/x.jpg').rename(root / 'cells/bccd_train/x.jpg.partial')
    (root / 'cells/annotations/raabin_train.json').unlink()
    data('cells', '--from', smears)
    assert contents(root) == built


def test_carla_keeps_its_vehicles_and_scores_on_the_fifth_town(
    bdd100k, root, tmp_path, monkeypatch, server, capsys
):
    objects = ''.join(
        f'<object><name>{name}</name><bndbox><xmin>10</xmin><ymin>20</ymin>'
        f'<xmax>{10 + width}</xmax><ymax>36</ymax></bndbox></object>'
        for name, width in [('vehicle', 16), ('vehicle', 15), ('traffic_light', 30)]
    )
    entries = [
        (f'Town0{n}_1.png', (640, 380), f'<annotation>{objects}</annotation>') for n in (4, 5)
    ]
    clone = write_repository(tmp_path / 'clone', carla, monkeypatch, entries)
    assert '--bdd100k' in refusal(capsys, 'carla_streets') and not server.asked

    write_bdd_labels(bdd100k, 'det_val')
    data('carla_streets', '--from', clone, '--bdd100k', bdd100k)
    expected = [('vehicle', [10, 20, 16, 16], 0), ('vehicle', [10, 20, 15, 16], 1)]
    assert boxes_of(root / 'carla', 'train') == {'Town04_1.png': expected}
    assert boxes_of(root / 'carla', 'val') == {'Town05_1.png': expected}
    assert list(boxes_of(root / 'streets', 'day_val')) == ['ride-day_val.jpg']


@pytest.mark.parametrize('release', ['bdd100k_labels_images_val', 'det_val', 'for each image'])
@pytest.mark.parametrize('pack', [Path, zipped])
def test_streets_come_from_each_release_of_the_labels(release, pack, bdd100k, root):
    write_bdd_labels(bdd100k, release)
    downloads = pack(bdd100k / 'images'), pack(bdd100k / 'labels')
    for benchmark in ('streets_fog', 'streets_night'):
        data(benchmark, '--bdd100k', *downloads)
    expected = [('car', [50, 100, 16, 16], 0), ('person', [50, 100, 15, 15], 1)]
    expected.append(('truck', [50, 100, 30, 30], 1))  # a trailer
    for folder in [*STREETS, 'fog_val']:
        name = f'ride-{folder.replace("fog_val", "day_val")}.jpg'
        assert boxes_of(root / 'streets', folder) == {name: expected}
        with Image.open(root / 'streets' / folder / name) as image:
            assert (image.getpixel((0, 0))[0] > 100) == folder.startswith('fog')


def test_a_download_that_is_not_bdd100k_as_published_is_refused(bdd100k, root, capsys):
    command = 'streets_night', '--bdd100k', bdd100k
    assert 'labels' in refusal(capsys, *command)
    write_bdd_labels(bdd100k, 'det_val')
    write_bdd_labels(bdd100k, 'bdd100k_labels_images_val')
    message = refusal(capsys, *command)
    assert 'det_val.json' in message and 'bdd100k_labels_images_val.json' in message

    command = 'streets_night', '--bdd100k', bdd100k / 'images', bdd100k / 'labels/det_val.json'
    image = bdd100k / 'images/100k/val/ride-day_train.jpg'
    Image.new('RGB', (640, 640)).save(image)
    assert 'resized' in refusal(capsys, *command)
    image.write_bytes(image.read_bytes()[:700])
    assert 'damaged' in refusal(capsys, *command)
    image.unlink()
    assert 'ride-day_train' in refusal(capsys, *command)
    assert not list(root.rglob('*.j*'))


def test_fog_follows_koschmieders_law_with_its_draws_in_order():
    rng = np.random.default_rng(7)
    patches, density = rng.uniform(0.8, 1.2, (3, 5)), rng.uniform(0.018, 0.025)
    depths = np.array([70, 70, 9 / 0.62])[:, None]  # of the top, middle and bottom rows
    transmission = np.exp(-density * depths * patches)
    expected = 50 * transmission + rng.uniform(190, 225) * (1 - transmission)
    fogged = streets.add_fog(np.full((3, 5, 3), 50, np.uint8), seed=7)
    np.testing.assert_array_equal(fogged, np.stack([expected.astype(np.uint8)] * 3, -1))


def test_no_street_is_in_two_lists():
    lists = [shipped_names(name) for name in STREETS]
    assert list(map(len, lists)) == [1200, 400, 800, 800, 400]
    assert len(set().union(*lists)) == 3600


@pytest.mark.parametrize('benchmark', BENCHMARKS)
def test_a_benchmark_builds_all_that_its_configs_read(benchmark):
    built = {
        path
        for name, folders in BENCHMARKS[benchmark].items()
        for folder in folders
        for path in (f'{name}/{folder}', f'{name}/annotations/{folder}.json')
    }
    cfg = load_config(f'configs/oracle/{benchmark}.py')
    datasets = list(nested_dicts([cfg.train_dataloader, cfg.val_dataloader]))
    read = {node[key] for node in datasets for key in ('path', 'images') if key in node}
    assert len(read) >= 6 and read <= built


def test_it_does_not_import_torch():
    command = [sys.executable, '-X', 'importtime', '-m', '_mmda_launcher', 'data', '--help']
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition('|')[2].strip() for line in run.stderr.splitlines()}
    assert 'mmda.workflows.data.build' in imported and 'torch' not in imported
