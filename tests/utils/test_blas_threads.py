import threading

import numpy as np  # noqa: F401 (loads BLAS)
import sklearn.cluster  # noqa: F401 (loads OpenMP)
from threadpoolctl import threadpool_info, threadpool_limits

from tanoak._utils.blas_threads import limit_blas_threads


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info()}


def test_overlapping_limits_hold_until_the_last_ends_and_then_restore_the_count():
    second_entered, first_exited = threading.Event(), threading.Event()
    counts_in_second = []

    def run_second_block():
        with limit_blas_threads():
            second_entered.set()
            first_exited.wait(30)
            counts_in_second.append(get_thread_counts())

    with threadpool_limits(3):
        thread = threading.Thread(target=run_second_block)
        with limit_blas_threads():
            thread.start()
            second_entered.wait(30)
        first_exited.set()
        thread.join()
        assert counts_in_second == [{1}]
        assert get_thread_counts() == {3}
