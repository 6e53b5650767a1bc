import numpy as np
import pytest

from mmda.evaluation import intervals
from mmda.evaluation.intervals import ap_intervals, compare
from mmda.evaluation.matching import Matches, Ranking, merge


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(intervals, 'RESAMPLES', 200)


def ranking(scores, images, hits):
    return merge([Ranking(scores, images, hits[None], ~hits[None])])


def detect(rng, truths, difficulty, skill):
    """A model that finds the objects of easy images more often, and errs in hard ones."""
    found = rng.binomial(truths, 1 / (1 + np.exp(difficulty - 1 - skill)))
    wrong = rng.poisson(np.exp(difficulty / 2))
    images = np.concatenate([np.repeat(np.arange(len(truths)), n) for n in (found, wrong)])
    hits = np.arange(len(images)) < found.sum()
    return ranking(rng.normal(1.5 * hits - difficulty[images] / 2), images, hits)


def two_models(rng, num_images, gain=0.0, boxes_an_image=(2, 0.7, 0.1)):
    counts = rng.poisson(rng.exponential(size=(num_images, 1)) * boxes_an_image)
    shared, models = rng.normal(size=num_images), []
    for skill in (0, gain):
        # Each model has its own good and bad images, so an image's boxes are not independent.
        difficulty = shared + rng.normal(size=num_images)
        models.append(Matches([detect(rng, n, difficulty, skill) for n in counts.T], counts))
    return models


@pytest.mark.slow
@pytest.mark.parametrize('num_images', [20, 400])
def test_equal_models_are_rarely_told_apart(num_images):
    rng = np.random.default_rng(0)
    signs = np.array([compare(*two_models(rng, num_images)).sign for _ in range(400)])
    print(f'helped {(signs > 0).mean():.1%}, worse {(signs < 0).mean():.1%}')
    assert (signs > 0).mean() <= 0.05
    assert (signs < 0).mean() <= 0.05


def test_a_real_change_is_told():
    before, after = two_models(np.random.default_rng(1), 200, gain=1.5)
    assert (compare(before, after).sign, compare(after, before).sign) == (1, -1)
    assert compare(before, before).mean.difference == (0, 0, 0)


def test_about_as_many_images_as_are_asked_for_tell_a_change():
    models = two_models(np.random.default_rng(2), 30, gain=0.3, boxes_an_image=[3])
    few = compare(*models)
    assert few.sign == 0 and abs(few.mean.difference.value) > 1

    def repeated(model, share):
        copies = int(np.ceil(share * (1 + few.more_images_needed / 30)))
        [one] = model.rankings
        parts = [one._replace(images=one.images + 30 * copy) for copy in range(copies)]
        return Matches([merge(parts)], np.tile(model.truth_counts, (copies, 1)))

    assert compare(*(repeated(model, 1.5) for model in models)).sign != 0
    assert compare(*(repeated(model, 0.3) for model in models)).sign == 0


def test_two_boxes_of_a_rare_class_do_not_decide():
    common, _ = two_models(np.random.default_rng(0), 20, boxes_an_image=[3])
    counts = np.column_stack([common.truth_counts, np.arange(20) < 2, np.zeros(20, int)])
    missed, found = (ranking(np.ones(2), np.arange(2), np.full(2, hit)) for hit in (False, True))
    result = compare(*(Matches([*common.rankings, r, missed], counts) for r in (missed, found)))
    assert (result.sign, result.set_apart, result.mean.difference.value) == (0, (1,), 0)
    assert result.by_class[1][:2] == (0, 100) and 2 not in result.by_class
    assert compare(*(Matches([rare], counts[:, [1]]) for rare in (missed, found))).mean is None


def test_an_interval_narrows_with_the_root_of_the_image_count():
    rng = np.random.default_rng(0)
    few, many = (ap_intervals(two_models(rng, n, boxes_an_image=[3])[0])[0] for n in (100, 1600))
    assert many.low < many.value < many.high
    assert (few.high - few.low) / (many.high - many.low) == pytest.approx(4, rel=0.3)
