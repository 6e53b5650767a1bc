"""Results as tables: one for each protocol and recipe, with a row for each method."""

import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmda.config.identity import RunIdentity
from mmda.reports.runs import Run

MEAN, SOURCE, CLASS_PREFIX = 'target/AP50', 'source/AP50', 'target/AP50_'
ROLES = ('source only', 'strong baseline', '', 'oracle')  # in a table's order; '' is a method


@dataclass
class Row:
    """Runs that differ in their seed alone."""

    name: str
    setup: RunIdentity | None
    runs: list[Run]

    @property
    def role(self) -> str:
        if not self.setup or self.setup.adapts:
            return ''
        return 'oracle' if self.setup.is_oracle else ROLES[bool(self.setup.teacher)]

    @property
    def title(self) -> str:
        notes = [self.role] if self.role else []
        if self.runs[0].is_scored_on_training_images:
            notes.append('scored on its training images')
        return f'{self.name} ({", ".join(notes)})' if notes else self.name

    def mean(self) -> float:
        return statistics.mean(run.metrics[MEAN] for run in self.runs)

    def of_seed(self, seed: int | None) -> 'Row':
        return Row(self.name, self.setup, [run for run in self.runs if run.seed == seed])

    def figure(self, key: str) -> str:
        """The mean over the seeds and, of several, their sample standard deviation."""
        values = [run.metrics[key] for run in self.runs if key in run.metrics]
        if len(values) > 1:
            return f'{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}'
        return f'{values[0]:.1f}' if values else ''


def gap_closed(row: Row, baseline: Row, oracle: Row) -> str:
    if row.role in ('source only', 'oracle') or not (baseline.runs and oracle.runs):
        return ''
    gap = oracle.mean() - baseline.mean()
    return f'{(row.mean() - baseline.mean()) / gap:.0%}' if gap > 0 else 'no gap'


@dataclass
class Table:
    rows: list[Row]

    @property
    def title(self) -> str:
        """The config's name of its first row, which is the baseline if there is one."""
        return self.rows[0].runs[0].name or self.rows[0].name

    def _ends(self) -> list[Row]:
        """The gap's baseline and oracle, if both are here; of several, that with most seeds."""
        by_role = {row.role: row for row in sorted(self.rows[::-1], key=lambda r: len(r.runs))}
        ends = [by_role[role] for role in ('source only', 'oracle') if role in by_role]
        return ends if len(ends) == 2 else []

    def caption(self) -> str:
        protocol = ', '.join(f'{k} {v}' for k, v in self.rows[0].runs[0].protocol.items())
        parts = [f'AP50 on the target. Protocol: {protocol or "not recorded"}.']
        if any(len(row.runs) > 1 for row in self.rows):
            parts.append('Mean ± sample standard deviation over the seeds.')
        if ends := self._ends():
            parts.append(f'Gap closed: 0% is {ends[0].name}, and 100% is {ends[1].name}.')
        return ' '.join(parts)

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The header and the lines. A row of several seeds is followed by a line for each."""
        keys = dict.fromkeys(key for row in self.rows for run in row.runs for key in run.metrics)
        classes = [key for key in keys if key.startswith(CLASS_PREFIX)]
        figures = [*classes, *([SOURCE] if SOURCE in keys else [])]
        ends = self._ends()

        def line(title: str, row: Row, ends: Sequence[Row]) -> list[str]:
            seeds = ', '.join(str(run.seed) for run in row.runs if run.seed is not None)
            gaps = [gap_closed(row, *ends)] if ends else []
            return [title, seeds, row.figure(MEAN), *gaps, *map(row.figure, figures)]

        lines = []
        for row in self.rows:
            lines.append(line(row.title, row, ends))
            for run in row.runs if len(row.runs) > 1 else ():
                own_ends = [end.of_seed(run.seed) for end in ends]
                lines.append(line(f'– seed {run.seed}', row.of_seed(run.seed), own_ends))
        titles = ['Source AP50' if k == SOURCE else k.removeprefix(CLASS_PREFIX) for k in figures]
        return ['Run', 'Seeds', 'AP50', *(['Gap closed'] if ends else []), *titles], lines

    def records(self) -> list[dict]:
        """One for each run, with its figures unrounded."""
        return [
            {
                'table': self.title,
                'run': row.name,
                'role': row.role,
                'scored_on_training_images': run.is_scored_on_training_images,
                'seed': run.seed,
                **run.protocol,
                **{key: value for key, value in run.metrics.items() if key != 'protocol'},
            }
            for row in self.rows
            for run in row.runs
        ]


def _rows(runs: Sequence[Run], names: Mapping[Path, str]) -> list[Row]:
    groups: dict[tuple, list[Run]] = defaultdict(list)
    repeats: Counter[tuple] = Counter()
    for run in runs:
        key = run.setup or run.folder, str(run.protocol)
        # A seed that was run twice gets a row of its own: it is no further evidence.
        repeats[key, run.seed] += 1
        groups[key, repeats[key, run.seed]].append(run)
    rows = []
    for group in groups.values():
        group.sort(key=lambda run: run.seed or 0)
        titles = (_without_seed(names[run.folder], run.folder) for run in group)
        oracles = (run.setup for run in group if run.setup and run.setup.is_oracle)
        rows.append(Row(', '.join(dict.fromkeys(titles)), next(oracles, group[0].setup), group))
    return rows


def _without_seed(name: str, folder: Path) -> str:
    parent = Path(os.path.abspath(folder)).parent
    return re.sub(r'(^|/)seed\d+$', '', name) or f'{parent.parent.name}/{parent.name}'


def tables_of(runs: Sequence[Run], names: Mapping[Path, str]) -> list[Table]:
    """The finished ``runs``, whose folders go by ``names``.

    An oracle stands in every table of its recipe, whatever the source there.
    """
    tables: dict[tuple, list[Row]] = defaultdict(list)
    rows = _rows([run for run in runs if run.is_finished], names)
    for row in sorted(rows, key=lambda row: ROLES.index(row.role)):
        setup, protocol = row.setup, str(row.runs[0].protocol)
        keys = [(protocol, setup.recipe, setup.source) if setup else (protocol, row.name)]
        if setup and setup.is_oracle:
            keys = [key for key in tables if key[:2] == keys[0][:2]] or keys
        for key in keys:
            tables[key].append(row)
    return sorted(map(Table, tables.values()), key=lambda table: table.title)
