"""What people look at: tables of runs, pictures and pages."""

from mmda.reports.pictures_hook import AdaptationPicturesHook

__all__ = ['AdaptationPicturesHook']
