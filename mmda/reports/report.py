"""The page of `mmda report`: tables, curves and pictures of any runs."""

from collections.abc import Sequence
from pathlib import Path

from mmda.datasets.images import read_image
from mmda.reports.formats import csv_table, latex_table, markdown_table
from mmda.reports.page import Page, check_replaceable, short_names
from mmda.reports.runs import Run, find_runs
from mmda.reports.tables import tables_of

TITLE = 'mmda: report on runs'
_EXPLANATIONS = {
    'attention': 'Brighter is more attention; attended cells are outlined in white, true boxes in '
    'green.',
    'graph': 'The most confident proposals in the colour of their likeliest class; brighter lines '
    'are stronger edges.',
    'features': "PCA of the box head's embedding of true boxes.",
}


class Report:
    """Of all the runs at or below ``folders``."""

    def __init__(self, folders: Sequence[Path]) -> None:
        runs = find_runs(folders)
        work_dirs = [run.folder for run in runs]
        self._names = dict(zip(work_dirs, short_names(work_dirs), strict=True))
        self.tables = tables_of(runs, self._names)
        self.unfinished = [run for run in runs if not run.is_finished]

    def markdown(self) -> str:
        return '\n\n'.join(markdown_table(t.title, t.caption(), *t.cells()) for t in self.tables)

    def latex(self) -> str:
        return '\n\n'.join(latex_table(t.title, t.caption(), *t.cells()) for t in self.tables)

    def csv(self) -> str:
        return csv_table([record for table in self.tables for record in table.records()])

    def save(self, path: Path) -> None:
        check_replaceable(path, TITLE)
        page = Page(TITLE)
        for number, table in enumerate(self.tables, start=1):
            page.heading(f'Table {number}: {table.title}')
            page.paragraph(table.caption())
            page.table(*table.cells())
        for number, table in enumerate(self.tables, start=1):
            page.heading(f'Curves and pictures of table {number}')
            page.curves([run.folder for row in table.rows for run in row.runs])
            for row in table.rows:
                self._add_pictures(page, next(filter(Run.pictures, row.runs), row.runs[0]))
        if self.unfinished:
            page.heading('Runs without a result')
            page.paragraph('These have no AP50 at their last step, and so stand in no table.')
            page.curves([run.folder for run in self.unfinished])
            for run in self.unfinished:
                self._add_pictures(page, run)
        page.save(path)

    def _add_pictures(self, page: Page, run: Run) -> None:
        for name, (step, file) in run.pictures().items():
            what = _EXPLANATIONS[name.partition('.')[0]]
            caption = f'{self._names[run.folder]}: {name} at iteration {step}. {what}'
            page.picture(read_image(file)[..., ::-1], caption)
