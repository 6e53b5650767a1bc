"""Reads and checks the user's data, and settles its classes."""

import difflib
import shlex
from dataclasses import dataclass

from mmda.datasets import DataArgument, ImageSet
from mmda.datasets.classes import select_classes
from mmda.datasets.overlap import find_overlap, refuse_scoring_trained
from mmda.datasets.records import summarise
from mmda.engine.output_classes import get_trained_classes
from mmda.errors import UserError
from mmda.workflows.adapt.request import Request

LEFT_OUT = '(left out)'

Names = tuple[str, ...]


@dataclass
class Labelled:
    """Labelled images, and the ``LabelledDataset`` config that reads the same ones.

    ``listed`` are the class names that the data has, with boxes or not, after renaming.
    """

    images: ImageSet
    dataset: dict
    listed: Names

    @property
    def has_masks(self) -> bool:
        return all(box.mask or box.ignore for image in self.images.images for box in image.boxes)


@dataclass
class Data:
    """``classes`` are the detector's outputs, in order; those ``added`` are new to it."""

    classes: Names
    added: Names
    target: ImageSet
    source: Labelled | None
    labelled: Labelled | None
    source_val: Labelled | None
    val: Labelled | None
    warnings: list[str]

    @property
    def trained(self) -> list[Labelled]:
        """The sets whose labels train."""
        return [each for each in (self.source, self.labelled) if each]


def with_boxes(data: ImageSet) -> Names:
    return tuple(name for name, count in data.box_counts().items() if count)


def paths_of(data: ImageSet) -> list[str]:
    return [image.path for image in data.images]


def _choose(data: ImageSet, request: Request, chosen: Names, classes: Names) -> Labelled:
    """The boxes of the ``chosen`` classes, labelled as the detector's ``classes``."""
    asked = dict(request.rename)
    renamed = {name: asked.get(name, name) for name in data.classes}
    rename = {old: new if new in chosen else LEFT_OUT for old, new in renamed.items()}
    # This refuses a misspelt class, and names what is left out.
    selected = select_classes(data, chosen, {k: asked[k] for k in renamed if k in asked})
    if not with_boxes(selected):
        raise UserError(
            f'{" and ".join(data.paths)}: has no box of {", ".join(chosen)}. '
            'Check --classes and --rename.'
        )
    dataset: dict = dict(data.dataset_config(), metainfo=dict(classes=classes))
    if pairs := [(old, new) for old, new in rename.items() if old != new]:
        dataset['rename'] = pairs
    return Labelled(selected, dataset, tuple(dict.fromkeys(renamed.values())))


def _outputs(known: Names, taught: Names, request: Request) -> Names:
    """The checkpoint's classes, with new ones in its unused outputs or after them."""
    new = [name for name in taught if name not in known]
    spare = {name.casefold(): name for name in known if name not in taught}
    for name in set(new) - set(request.classes):
        if alike := difflib.get_close_matches(name.casefold(), spare, n=1, cutoff=0.8):
            raise UserError(
                f'The labels have {name!r}, and {request.checkpoint} has {spare[alike[0]]!r}.\n'
                f'If they are one class, add --rename {shlex.quote(f"{name}={spare[alike[0]]}")}. '
                'To add a new one, list it with the others in --classes.'
            )
    in_use = {*get_trained_classes(known), *taught}
    outputs = [new.pop(0) if new and name not in in_use else name for name in known]
    return (*outputs, *new)


def _taught(sets: list[ImageSet], request: Request) -> Names:
    """The classes that ``--classes`` picks, or else those with boxes that train."""
    asked, present = dict(request.rename), {name for data in sets for name in data.classes}
    if sets and (unknown := [name for name in asked if name not in present]):
        select_classes(sets[0], None, {name: asked[name] for name in unknown})  # Refuses a slip.
    boxed = [asked.get(name, name) for data in sets for name in with_boxes(data)]
    return request.classes or tuple(dict.fromkeys(boxed))


def read_data(
    request: Request, val_argument: DataArgument | None, known: Names | None, stored: Names = ()
) -> Data:
    """Read the data from its headers alone.

    Args:
        known: The classes of the user's checkpoint.
        stored: The classes of the run that is resumed, whose order a new detector keeps.
    """
    given = {
        'the source': (request.source, 'train'),
        '--labelled': (request.labelled, 'train'),
        '--source-val': (request.source_val, 'val'),
        '--val': (val_argument, 'val'),
    }
    read = {name: data.read_labels(split) for name, (data, split) in given.items() if data}
    trained = {name: data for name, data in read.items() if given[name][1] == 'train'}
    taught = _taught(list(trained.values()), request)
    classes = _outputs(known, taught, request) if known else taught
    if not known and sorted(stored) == sorted(classes):
        classes = stored
    in_use = {*get_trained_classes(classes), *taught}
    scored = request.classes or tuple(name for name in classes if name in in_use)
    chosen = {
        name: _choose(data, request, taught if name in trained else scored, classes)
        for name, data in read.items()
    }
    added = tuple(name for name in classes if known and name not in known)
    boxed = {name for key in trained for name in with_boxes(chosen[key].images)}
    if untaught := [name for name in added if name not in boxed]:
        raise UserError(
            f'--classes has {untaught[0]!r}, which {request.checkpoint} does not detect and no '
            'box teaches. Leave it out, or add images that have it.'
        )

    target, problems = request.target.read_images(), []
    for name, data in read.items():
        problems += find_overlap(paths_of(target), paths_of(data), name) * (name != '--labelled')
        for other, trains in () if name in trained else trained.items():
            refuse_scoring_trained(paths_of(trains), paths_of(data), other, name)
    source, labelled, source_val, val = map(chosen.get, given)
    return Data(classes, added, target, source, labelled, source_val, val, summarise(problems))
