import uuid

import pytest
import torch
from mmengine import MessageHub


@pytest.fixture(autouse=True)
def seeded_and_outside_a_runner():
    """Detectors read the iteration and class names from the latest hub, which a runner leaves."""
    MessageHub.get_instance(uuid.uuid4().hex)
    torch.manual_seed(0)
