"""Builds the folders that a benchmark reads, and skips those that are there."""

import json
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from mmda.errors import UserError
from mmda.workflows.data import carla, cells, streets
from mmda.workflows.data.download import download
from mmda.workflows.data.folders import annotation_file, is_built

SETS = {'streets': streets, 'cells': cells, 'carla': carla}
_DAY = ['day_train', 'day_val']
# The folders of each set. The streets come first: what they lack is told before any download.
BENCHMARKS = {
    'cells': {'cells': cells.FOLDERS},
    'carla_streets': {'streets': _DAY, 'carla': carla.FOLDERS},
    'streets_fog': {'streets': [*_DAY, 'fog_train', 'fog_val']},
    'streets_night': {'streets': [*_DAY, 'night_train', 'night_val']},
}


def build_benchmark(
    benchmark: str, data_root: Path, copy: Path | None = None, bdd100k: Sequence[Path] = ()
) -> None:
    """`copy` stands in for the download of the benchmark's repository."""
    sets = BENCHMARKS[benchmark]
    if copy and sets.keys() == {'streets'}:
        raise UserError(f'{benchmark} is made from BDD100K alone. Use --bdd100k, not --from.')
    for name, folders in sets.items():
        print(f'Licence: {SETS[name].LICENCE}')
        root = data_root / name
        if missing := [folder for folder in folders if not is_built(root, folder)]:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / '.lock'):
                if name == 'streets':
                    streets.build(root, missing, bdd100k)
                else:
                    _build_from_repository(name, root, copy)
        for folder in folders:
            coco = json.loads(annotation_file(root, folder).read_bytes())
            boxes = sum(not box.get('iscrowd') for box in coco['annotations'])
            print(f'  {root / folder}: {len(coco["images"]):,} images, {boxes:,} boxes')


def _build_from_repository(name: str, root: Path, copy: Path | None) -> None:
    repository, archive = SETS[name].REPOSITORY, root / 'download.zip'
    needs_download = not copy and not archive.exists()
    if needs_download:
        download(repository.url, archive)
    SETS[name].build(root, repository.read(copy or archive))
    if needs_download:  # An archive that already existed may be the user's.
        archive.unlink()
