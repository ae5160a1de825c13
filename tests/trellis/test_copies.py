"""Results and decoders that are pickled or copied share no memory with their originals."""

import copy
import pickle
import subprocess
import sys

import pytest

from tests.trellis.oracle import KINDS, problems
from tests.trellis.test_times import example
from trellisd import FixedLagDecoder, decode_path

COPIERS = [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]


def assert_go_on_alike(copier, decoder, steps, times=None):
    twin = copier(decoder)
    first, second = ((each.extend(steps, times=times), each.finish()) for each in (twin, decoder))
    assert first == second


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_of_a_decoder_goes_its_own_way(kind):
    for n, problem in enumerate(problems(kind, 6, [3, 34], [11])):
        decoder = FixedLagDecoder(3, confidence=True, early_commit=n < 3, **problem.settings)
        decoder.extend(problem.data[:6])
        copier = copy.deepcopy if callable(decoder.settings.transition) else COPIERS[n % 2]
        assert_go_on_alike(copier, decoder, problem.data[6:])


@pytest.mark.parametrize("copier", COPIERS)
def test_so_does_one_with_times_and_covariates(copier):
    model, readings, times, *_ = example(0, 3, 20, covariates=2)
    decoder = FixedLagDecoder(3, model=model, surprise=True)
    decoder.extend(readings[:9], times=times[:9])
    assert_go_on_alike(copier, decoder, readings[9:], times[9:])


def test_a_path_can_be_read_in_another_process():
    model, readings, times, *_ = example(0, 3, 20)
    path = decode_path(readings, model=model, times=times)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).total_score)"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(path))
    assert float(printed) == path.total_score
