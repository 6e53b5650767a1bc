"""Upgrades the configs that earlier releases stored in checkpoints and work dirs."""

from pathlib import Path
from typing import Any


def migrate_stored_config(cfg: Any) -> None:
    """Replace the settings that this release lacks, in place. Only stored configs are changed.

    Training stores ``world_size`` in its config, and ``mmda adapt`` stores ``adapt_arguments``.
    """
    if not ('world_size' in cfg or 'adapt_arguments' in cfg):
        return
    model = cfg.get('model') or {}
    dataset = (cfg.get('train_dataloader') or {}).get('dataset') or {}
    self_training = model.get('self_training') or {}
    self_training.pop('restyle', None)
    labeller = self_training.get('labeller') or {}
    if labeller:
        self_training.pop('threshold', None)  # It had no effect.
    if labeller.get('type') == 'StoredLabeller':
        del self_training['labeller']
        self_training['offline'] = True
        if labeller.get('path'):
            dataset['pseudo_labels'] = labeller['path']
    if extra_labels := model.pop('stored_labels', None):
        dataset['extra_labels'] = extra_labels
    hooks = cfg.get('custom_hooks') or []
    if any(hook.get('type') == 'LabellerHook' for hook in hooks):
        cfg['custom_hooks'] = [hook for hook in hooks if hook.get('type') != 'LabellerHook']
        cfg['labeller'] = cfg.get('labeller') or dict(vit='auto')
    if 'role' not in cfg and 'adapt_arguments' not in cfg:
        cfg['role'] = 'oracle' if _was_oracle(dataset) else None


def _was_oracle(dataset: dict) -> bool:
    """Return whether a release without ``role`` took this dataset for the whole target's labels."""
    target, labelled = dataset.get('target') or {}, dataset.get('labelled')
    candidate = labelled or dataset.get('source') or {}
    if not target.get('path') or candidate.get('indices') or candidate.get('exclude'):
        return False
    file, directory = Path(str(candidate.get('path'))), Path(str(candidate.get('images') or ''))
    if labelled and file.suffix == '.json' and not file.stem.endswith(directory.name):
        return False
    locations = [
        (part.get('images') or part.get('path'), part.get('format'), part.get('split') or 'train')
        for part in (candidate, target)
    ]
    return locations[0] == locations[1]
