_base_ = '../streets_fog.py'

# Global alignment alone, at the same layers.
model = dict(adaptation=dict(category=None))
