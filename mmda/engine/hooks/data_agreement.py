"""Holds a run's data sets against each other, and against its model, before the first step."""

import logging
from typing import Any

from mmdet.engine.hooks import PipelineSwitchHook, YOLOXModeSwitchHook
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.runner import Runner

from mmda.datasets.agreement import (
    SCORED_ON_TRAINING,
    declared_names,
    find_class_conflict,
    find_misnaming,
    label_names,
    leaves,
)
from mmda.datasets.dual_domain import DomainValDataset, DualDomainDataset, image_paths
from mmda.datasets.overlap import find_overlap, refuse_scoring_trained
from mmda.engine.distributed import detector_of
from mmda.errors import UserError


@HOOKS.register_module()
class DataAgreementHook(Hook):
    """Refuses labels that change their meaning, and a val set with labelled training images."""

    def before_train(self, runner: Runner) -> None:
        train = runner.train_dataloader.dataset
        trained, target = {'train source': train}, None
        if isinstance(train, DualDomainDataset):
            _refuse_pipeline_switches(runner)
            trained = {'train source': train.source, 'train labelled': train.labelled}
            target = train.target
        scored = {}
        if runner.val_loop is not None:
            scored['val target'] = val = runner.val_dataloader.dataset
            if isinstance(val, DomainValDataset):
                scored = {'val target': val.target, 'val source': val.source}
        _check_classes(runner, train, trained, scored)

        labelled = set().union(*map(_paths, trained.values()))
        for name, part in scored.items():
            paths = _paths(part)
            if not runner.cfg.get(SCORED_ON_TRAINING):
                try:
                    refuse_scoring_trained(labelled, paths, 'the labelled training data', name)
                except UserError as error:
                    meant = f'A config that means it says {SCORED_ON_TRAINING} = True.'
                    raise UserError(f'{runner.cfg.filename}: {error} {meant}') from None
            for problem in find_overlap(_paths(target), paths, name) if runner.rank == 0 else ():
                print_log(problem.text, logger='current', level=logging.WARNING)


def _paths(dataset: Any) -> set[str]:
    parts = [leaf for leaf in leaves(dataset) if hasattr(leaf, 'get_data_info')]
    return set().union(*map(image_paths, parts))


def _refuse_pipeline_switches(runner: Runner) -> None:
    for hook in runner.hooks:
        if isinstance(hook, PipelineSwitchHook | YOLOXModeSwitchHook):
            raise UserError(
                f'{runner.cfg.filename}: {type(hook).__name__} changes one pipeline, and a '
                'DualDomainDataset has one for each domain. Remove it from custom_hooks, and give '
                'the source the pipeline that it would switch to.'
            )


def _check_classes(
    runner: Runner, train: Any, trained: dict[str, Any], scored: dict[str, Any]
) -> None:
    parts = [(name, leaf) for name, part in trained.items() for leaf in leaves(part)]
    # A checkpoint takes its names from the first.
    classes = declared_names(parts[0][1] if parts else train)
    most: tuple[str, ...] = ()
    problems = []
    for name, leaf in parts:
        labels = label_names(leaf)
        most = max(most, labels, key=len)
        problems += find_misnaming(name, labels, declared_names(leaf))
        problems += find_class_conflict(name, labels, 'the first training set', classes)
    for name, part in scored.items():
        for leaf in leaves(part):
            problems += find_class_conflict(name, label_names(leaf), 'train source', classes)
    if problems:
        raise UserError(f'{runner.cfg.filename}: {problems[0].text}')
    if len(most) > (outputs := getattr(detector_of(runner), 'num_classes', len(most))):
        raise UserError(
            f'{runner.cfg.filename}: the detector has num_classes={outputs}, but the data has '
            f"{len(most)}: {most}. Raise it in the head, or pick metainfo's classes."
        )
