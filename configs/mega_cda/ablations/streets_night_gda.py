_base_ = '../streets_night.py'

# Global alignment alone, at the same layers.
model = dict(adaptation=dict(category=None))
