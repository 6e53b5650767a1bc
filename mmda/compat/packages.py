"""Keeps ``_base_ = 'mmdet::...'`` working on setuptools 81 and later, which lack pkg_resources."""

from importlib.util import find_spec

from mmengine.config import config


def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def _installed_path(package: str) -> str:
    return __import__(package).__path__[0]


def find_packages_without_setuptools() -> None:
    """Have MMEngine's config reader ask the import system, where pkg_resources is gone."""
    if find_spec('pkg_resources') is None:
        config.is_installed = _is_installed
        config.get_installed_path = _installed_path
