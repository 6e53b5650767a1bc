"""Importing this does in a subprocess what the fixture ``accept_untrained_models`` does."""

from mmda.pseudo_labeling import generate

generate.MIN_SCORE_THRESHOLD = generate.MIN_CONFIDENT_AP50 = 0
