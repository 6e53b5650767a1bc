"""GPA's equations as printed, one number at a time."""

import math

import torch


def adjacency(first, second, kernel, sigma=15):
    ax1, ay1, ax2, ay2 = first.tolist()
    bx1, by1, bx2, by2 = second.tolist()
    if kernel == 'gaussian':  # Eq. 1
        centres = ((ax1 + ax2) / 2, (ay1 + ay2) / 2), ((bx1 + bx2) / 2, (by1 + by2) / 2)
        return math.exp(-(math.dist(*centres) ** 2) / (2 * sigma**2))
    shared = max(0, min(ax2, bx2) - max(ax1, bx1)) * max(0, min(ay2, by2) - max(ay1, by1))
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)  # Eq. 2


def aggregate(boxes, features, scores, kernel='iou', sigma=15):
    """Eqs. 3 and 4, for one image."""
    a = features.new_tensor([[adjacency(i, j, kernel, sigma) for j in boxes] for i in boxes])
    d = torch.diag(a.sum(1) ** -0.5)
    return d @ a @ d @ features, d @ a @ d @ scores


def prototypes(features, scores, gamma):
    """Eqs. 5 to 7: the prototype and weight of each class that passes the threshold."""
    found = {}
    for k, column in enumerate(scores.T):
        peak = max(column.tolist())
        if peak > 1 / scores.shape[1]:
            centre = sum(p * f for p, f in zip(column, features, strict=True)) / sum(column)
            found[k] = centre, max(1 - peak, 1e-3) ** gamma
    return found


def _weighted_mean(first, second, same_class, cost):
    terms = [
        (alpha * beta, cost(torch.dist(c, d)))
        for i, (c, alpha) in first.items()
        for j, (d, beta) in second.items()
        if (i == j) == same_class
    ]
    if not terms:
        return torch.zeros((), dtype=torch.float64)
    return sum(weight * value for weight, value in terms) / sum(weight for weight, _ in terms)


def intra(source, target, scale=1):
    """Eq. 8."""
    return _weighted_mean(source, target, True, lambda distance: scale * distance)


def inter(first, second, margin=1, scale=1):
    """Eq. 9."""
    return _weighted_mean(first, second, False, lambda distance: (margin - scale * distance).relu())


def loss(source, target, gamma=2, margin=1, distance_scale=1):
    """Eq. 10, from each domain's features and scores."""
    s, t = prototypes(*source, gamma), prototypes(*target, gamma)
    apart = sum(inter(*pair, margin, distance_scale) for pair in ((s, s), (s, t), (t, t)))
    return intra(s, t, distance_scale) + apart / 3
