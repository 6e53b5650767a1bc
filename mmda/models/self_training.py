"""The settings of self-training, and the student's strongly augmented input."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.batch import Batch
from mmda.models.strong_view import StrongView

DEFAULT_TEACHER_THRESHOLD = 0.8


@MODELS.register_module()
class SelfTraining(nn.Module):
    """Strong augmentation and an EMA teacher, and with an ``objective`` losses on the target.

    Args:
        objective: ``'hard'`` trains on pseudo-labels with the detector's own losses, and ``'soft'``
            distils the teacher's outputs. None uses no target image: the strong baseline.
        decay: The fraction of its own weights that the teacher retains at each update.
        threshold: The minimum score of the teacher's pseudo-labels; 0.8 by default.
        labeller: The config of a module that replaces the teacher as the source of pseudo-labels.
        offline: Train on the pseudo-labels that the dataset loads with each target image.
        regress: False keeps only the target's losses named ``cls``, as Adaptive Teacher does.
        weight: The weight of the losses on the target.
        view: Arguments of ``StrongView``.
        in_burn_in: False disables the strong view and the EMA during the burn-in.

    Raises:
        UserError: If more than one of ``threshold``, ``labeller`` and ``offline`` is set.
    """

    def __init__(
        self,
        objective: str | None = 'soft',
        decay: float = 0.9996,
        threshold: float | None = None,
        labeller: dict | None = None,
        offline: bool = False,
        regress: bool = True,
        weight: float = 1.0,
        view: dict | None = None,
        in_burn_in: bool = True,
    ) -> None:
        super().__init__()
        if objective not in ('hard', 'soft', None):
            raise UserError(f"objective is 'hard', 'soft' or None, not {objective!r}.")
        if threshold is not None and (offline or labeller):
            raise UserError(
                f'self_training.threshold={threshold} has no effect: it applies to the teacher, '
                f'and this config sets self_training.{"offline" if offline else "labeller"}. '
                'Remove the threshold.'
            )
        if offline and labeller:
            raise UserError('self_training.labeller has no effect with offline=True. Remove one.')
        if threshold is None:
            threshold = DEFAULT_TEACHER_THRESHOLD
        self.objective = objective
        self.decay = decay
        self.labeller = MODELS.build(labeller or dict(type='TeacherLabeller', threshold=threshold))
        self.offline = offline
        self.regress = regress
        self.weight = weight
        self.view = StrongView(**(view or {}))
        self.in_burn_in = in_burn_in

    def strong_view(self, batch: Batch, preprocessor: nn.Module, with_necks: bool) -> Tensor:
        """Return the student's input [B', 3, H, W], which ends in the masked target images.

        Masks would reveal the domain to a discriminator, so ``with_necks`` the whole batch comes
        first without them.
        """
        strong, visible_mask = self.view(batch.images, batch.sizes, preprocessor)
        if not (self.objective and self.view.mask_ratio and batch.num_labelled < len(batch)):
            return strong
        masked = (strong * visible_mask)[batch.num_labelled :]
        strong = torch.cat([strong if with_necks else strong[: batch.num_labelled], masked])
        return strong.contiguous(memory_format=torch.channels_last)
