"""Data as a command was given it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mmda.datasets.paths import absolute_path
from mmda.datasets.readers import NoLabelsError, read_images, read_labels
from mmda.datasets.readers.collector import UNREADABLE_IMAGE
from mmda.datasets.readers.description import Options
from mmda.datasets.readers.option_checks import validate_image_options
from mmda.datasets.records import ImageSet, refuse_fatal
from mmda.errors import UserError


@dataclass(frozen=True)
class DataArgument:
    """One or more absolute paths, with the options that hold for each."""

    paths: tuple[str, ...]
    options: Options = field(default_factory=Options)

    @classmethod
    def from_paths(cls, *paths: str | os.PathLike, **options: Any) -> 'DataArgument':
        """Build an argument from relative or absolute paths, and the fields of `Options`."""
        for key in ('images', 'names'):
            if options.get(key) is not None:
                options[key] = absolute_path(options[key])
        return cls(tuple(dict.fromkeys(map(absolute_path, paths))), Options(**options))

    @classmethod
    def from_setting(cls, setting: str | Mapping[str, Any], flag: str) -> 'DataArgument':
        """Build the argument of ``flag``, such as ``--source``, from the value of `as_setting`."""
        options = dict(paths=[setting]) if isinstance(setting, str) else dict(setting)
        return cls.from_paths(*options.pop('paths'), flag=f'{flag}-', **options)

    def __str__(self) -> str:
        return ' and '.join(self.paths)

    def as_setting(self) -> str | dict[str, Any]:
        """A plain value that is equal for equal arguments."""
        given = self.options.given()
        return dict(paths=self.paths, **given) if given or self.paths[1:] else self.paths[0]

    def read_labels(
        self,
        default_split: str | None,
        classes: Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> ImageSet:
        data = read_labels(
            self.paths,
            classes=classes,
            rename=rename,
            default_split=default_split,
            flag=self.options.flag,
            **self.options.given(),
        )
        refuse_fatal(data.problems)
        return data

    def read_evaluation_set(self, rename: Mapping[str, str] | None = None) -> ImageSet:
        """Read the val split, which may have no objects. Unreadable images are skipped."""
        options = self.options
        try:
            data = read_labels(
                self.paths,
                rename=rename,
                default_split='val',
                allow_no_objects=True,
                flag=options.flag,
                **options.given(),
            )
        except NoLabelsError as error:
            if options.no_label_file != 'empty':
                option = options.spell('no_label_file', 'empty')
                raise NoLabelsError(f'{error} For images without objects, say {option}.') from None
            if self.paths[1:]:  # Each must be without labels, or its objects would count as absent.
                self._validate_unlabelled()
            return replace(self, options=replace(options, no_label_file=None)).read_images()
        for index, problem in enumerate(data.problems):
            if problem.kind == UNREADABLE_IMAGE and data.images:
                data.problems[index] = problem._replace(
                    text=f'{problem.text} Skipped.', fatal=False
                )
        refuse_fatal(data.problems)
        return data

    def _validate_unlabelled(self) -> None:
        for path in self.paths:
            with suppress(NoLabelsError):
                read_labels(path, default_split='val', allow_no_objects=True)
                raise UserError(
                    f'{path}: has labels, and another path has none. Evaluate them separately, or '
                    'give the unlabelled images empty label files.'
                )

    def read_images(self) -> ImageSet:
        validate_image_options(self.options)
        return read_images(self.paths, flag=self.options.flag, **self.options.given())
