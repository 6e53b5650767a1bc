"""The runs of a benchmark's table, in an order in which burn-ins can be shared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config

from mmda.config import apply_fog_level, load_config, shipped_root
from mmda.config.identity import RunIdentity
from mmda.engine import saved_checkpoints
from mmda.errors import UserError
from mmda.reports.runs import Run


@dataclass(eq=False)
class Job:
    """One config at one seed. It takes its first steps from ``baseline``, as ``burn_in``."""

    config: Path
    setup: RunIdentity
    seed: int
    work_dir: Path
    is_finished: bool = False
    baseline: 'Job | None' = None
    burn_in: Path | None = None

    def arguments(self, options: Sequence[str], burn_in: Path | None) -> list[str]:
        """Of ``mmda``. A run with checkpoints of its own goes on from those."""
        start = [burn_in] if burn_in and not saved_checkpoints(self.work_dir) else []
        words = ['train', self.config, '--work-dir', self.work_dir, '--resume', *start]
        return [*map(str, words), '--cfg-options', *options, f'randomness.seed={self.seed}']


def configs_root() -> Path:
    """``configs/`` here, as `mmda init` writes it, or else the shipped one."""
    return Path('configs') if Path('configs/source_only').is_dir() else shipped_root() / 'configs'


def _benchmark_of(name: str, known: Sequence[str]) -> str | None:
    return max((each for each in known if f'{name}_'.startswith(f'{each}_')), key=len, default=None)


def benchmarks() -> list[str]:
    """Those with a baseline: each is named after its data set's config, or else that baseline."""
    root = configs_root()
    data = [file.stem for file in root.glob('_base_/datasets/*.py')]
    names: list[str] = []
    for stem in sorted(file.stem for file in root.glob('source_only/[!.]*.py')):
        names.append(_benchmark_of(stem, data) or _benchmark_of(stem, names) or stem)
    return sorted(set(names))


def config_names(benchmark: str) -> list[Path]:
    """The benchmark's configs and ablations, as paths under ``configs/`` without the suffix."""
    root = configs_root()
    files = sorted([*root.glob('[!_]*/[!.]*.py'), *root.glob('[!_]*/ablations/[!.]*.py')])
    known = benchmarks()
    if benchmark not in known:
        raise UserError(f'There is no benchmark {benchmark!r}. Use one of {", ".join(known)}.')
    return [
        file.relative_to(root).with_suffix('')
        for file in files
        if _benchmark_of(file.stem, known) == benchmark
    ]


def plan(
    names: Sequence[Path],
    methods: Sequence[str] | None,
    seeds: Sequence[int],
    options: Mapping[str, Any],
    root: Path,
) -> list[Job]:
    """The configs ``names`` of ``methods`` (by default all), with their baselines and oracles."""
    known = sorted({name.parts[0] for name in names})
    if unknown := [method for method in methods or () if method not in known]:
        raise UserError(f'This benchmark has no method {unknown[0]!r}. Use {", ".join(known)}.')
    files = {name: configs_root() / f'{name}.py' for name in names}
    configs = {name: load_config(file, dict(options)) for name, file in files.items()}
    for cfg in configs.values():
        apply_fog_level(cfg)
    setups = {name: RunIdentity.of(cfg) for name, cfg in configs.items()}
    asked = [name for name in names if name.parts[0] in (methods or known)]
    needed = [
        name
        for name, setup in setups.items()
        if name in asked or any(setup.is_reference_for(setups[other]) for other in asked)
    ]
    needed.sort(key=lambda name: (setups[name].adapts, setups[name].is_oracle))

    jobs: list[Job] = []
    for seed in dict.fromkeys(seeds):
        earlier: list[Job] = []
        for name in needed:
            job = Job(files[name], setups[name], seed, root / name / f'seed{seed}')
            job.is_finished = _is_finished(job)
            _share_burn_in(job, configs[name], earlier)
            earlier.append(job)
        jobs += earlier
    return jobs


def _is_finished(job: Job) -> bool:
    """A work dir that holds another run is refused before anything is trained."""
    run = Run.at(job.work_dir)
    if (run.metrics or saved_checkpoints(job.work_dir)) and run.setup != job.setup:
        raise UserError(
            f'{job.work_dir} holds a run with other settings than {job.config} has now.\n'
            'Give the same --cfg-options as then, choose another --work-dir, or delete that folder.'
        )
    return run.is_finished


def _share_burn_in(job: Job, cfg: Config, earlier: Sequence[Job]) -> None:
    step = cfg.model.get('burn_in', 0)
    baseline = next((each for each in earlier if each.setup.is_burn_in_of(job.setup)), None)
    if baseline and 0 < step <= cfg.train_cfg.get('max_iters', 0):
        checkpoint = baseline.work_dir / f'iter_{step}.pth'
        will_be_saved = step % cfg.default_hooks.checkpoint.interval == 0
        if checkpoint.exists() or (will_be_saved and not baseline.is_finished):
            job.baseline, job.burn_in = baseline, checkpoint
