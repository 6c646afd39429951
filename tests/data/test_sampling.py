"""A batch is a pure function of seed and step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitjax import UserError
from vitjax.data.loader import batches
from vitjax.data.sampling import evaluation_plan, training_plan
from vitjax.data.source import Source


class Sized(Source):
    def __init__(self, count, buckets=1):
        self.count, self.kinds = count, buckets

    def __len__(self):
        return self.count

    def buckets(self):
        return np.arange(self.count) ** 2 % self.kinds


def drawn(plan, steps, batch_size):
    return np.array([[plan(step, row) for row in range(batch_size)] for step in range(steps)])


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 3), st.integers(0, 2**31))
def test_each_epoch_holds_each_example_once_for_each_repeat(count, batch_size, repeats, seed):
    plan = training_plan([Sized(count)], batch_size, seed, repeats=repeats)
    stream = drawn(plan, count * repeats, batch_size)[..., 1].reshape(batch_size, count, repeats)
    assert (stream == stream[..., :1]).all()
    assert (np.sort(stream[..., 0]) == np.arange(count)).all()


def test_epochs_and_seeds_shuffle_differently():
    one, other = (drawn(training_plan([Sized(50)], 50, seed), 2, 50)[..., 1] for seed in (0, 1))
    assert len({tuple(order) for order in [*one, *other]}) == 4


def test_mixed_sources_keep_their_weights_and_a_batch_keeps_to_one_bucket():
    sources = [Sized(300, 3), Sized(20, 2)]
    pairs = drawn(training_plan(sources, 8, 0, weights=[1, 3]), 300, 8)
    assert pairs[..., 0].mean() == pytest.approx(0.75, abs=0.01)
    for batch in pairs:
        assert len({sources[number].buckets()[index] for number, index in batch}) == 1
    assert len(set(pairs[pairs[..., 0] == 0][:, 1])) == 300


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.integers(1, 5))
def test_evaluation_visits_everything_once_and_sequences_in_order(lengths, batch_size):
    source = Sized(sum(lengths))
    source.sequences = lambda: np.array(lengths)
    indices, first = evaluation_plan(source, batch_size)
    assert sorted(indices[indices >= 0]) == list(range(len(source)))
    assert (first & (indices >= 0)).sum() == len(lengths)
    assert (np.diff(indices, axis=0)[~first[1:]] == 1).all()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_host_gets_its_rows_in_order_and_errors_arrive_plainly(workers):
    def read(step, rows):
        if step == 8:
            raise UserError("a bad file")
        return [{"place": np.array([step, row])} for row in rows]

    stream = batches(read, range(5, 9), range(40, 80), workers)
    for step in range(5, 8):
        assert next(stream)["place"].tolist() == [[step, row] for row in range(40, 80)]
    with pytest.raises(UserError, match=r"^a bad file$"):
        next(stream)
