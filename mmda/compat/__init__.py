"""What bridges MMDetection 3.3 to current torch. Importing it applies the bridges."""

from mmda.compat.checkpoints import (
    explain_failed_downloads,
    read_checkpoint,
    read_local_checkpoints_safely,
)
from mmda.compat.operators import supply_missing_operators
from mmda.compat.packages import find_packages_without_setuptools

supply_missing_operators()
read_local_checkpoints_safely()
explain_failed_downloads()
find_packages_without_setuptools()

__all__ = ['read_checkpoint']
