import numpy as np

from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.summary import summarise

CAR, BUS, VAN = range(3)


def at(*places):
    return np.array([[20.0 * place, 0, 20 * place + 10, 10] for place in places])


def test_each_kind_of_mistake_has_its_cell_and_thresholds_count():
    truth = Truth(at(0, 1, 2, 3, 4), np.array([CAR, CAR, BUS, BUS, CAR]), np.arange(5) == 4)
    detections = [
        (0, 0.95, BUS),  # The car's own detection comes first, though it scores less.
        (0, 0.9, CAR),
        (1, 0.8, BUS),  # a car taken for a bus
        (2, 0.4, BUS),  # under the threshold
        (4, 0.9, CAR),  # in a crowd
        (5, 0.6, CAR),
    ]
    places, scores, labels = map(np.array, zip(*detections, strict=True))
    images = [(Detections(at(*places), scores, labels), truth)]
    summary = summarise(images, ('car', 'bus', 'van'), np.full(3, 0.5))
    assert summary['confusion']['matrix'] == [[1, 1, 0, 0], [0, 0, 0, 2], [0] * 4, [1, 1, 0, 0]]
    assert summary['mistakes'] == [5]
    keys = 'boxes', 'detections', 'precision', 'recall'
    figures = {name: [values[key] for key in keys] for name, values in summary['classes'].items()}
    assert figures == dict(car=[2, 2, 50, 50], bus=[2, 2, 0, 0])
