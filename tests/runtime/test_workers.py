import itertools
import time

import pytest

from jaxstyle.runtime.workers import parallel_map


def test_results_keep_their_order_and_few_are_computed_ahead():
    started = []
    results = parallel_map(lambda n: started.append(n) or time.sleep(0.002 * (n % 3 == 0)) or n * n, range(1000))
    assert list(itertools.islice(results, 30)) == [n * n for n in range(30)]
    time.sleep(0.05)
    assert len(started) <= 30 + 17


def test_an_error_is_raised_at_its_index():
    results = parallel_map(lambda n: 6 // n, [2, 3, 0, 1])
    assert [next(results), next(results)] == [3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)
