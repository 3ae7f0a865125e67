import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch

from fedbeam import cores
from fedbeam.errors import RunError
from fedbeam.workers import Workers


def test_one_worker_is_the_calling_thread():
    with Workers(1) as workers:
        assert set(workers.map(lambda _: threading.current_thread(), range(5))) == {threading.current_thread()}


def test_all_workers_run_at_once():
    meeting = threading.Barrier(3, timeout=20)
    with Workers(3) as workers:
        assert sorted(workers.map(lambda _: meeting.wait(), range(3))) == [0, 1, 2]


def test_nested_maps_keep_their_order():
    with Workers(4) as workers:
        table = workers.map(lambda row: workers.map(lambda column: row * column, range(30)), range(30))
    assert table == [[row * column for column in range(30)] for row in range(30)]


def test_an_error_reaches_the_caller_and_leaves_the_workers_usable():
    threads = torch.get_num_threads()
    with Workers(3) as workers:
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda number: 1 / number, [1, 2, 0, 3])
        assert workers.map(abs, [-1, -2]) == [1, 2]
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("limit", "expected"), [("150000 100000", 2), ("max 100000", 8)])
def test_a_containers_quota_limits_the_cores(limit, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert cores.available_cores() == expected


def test_ctrl_c_stops_the_work_even_if_a_library_swallows_it():
    done = []

    def careless(number):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        done.append(number)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Shells start background jobs with it ignored.
    with pytest.raises(KeyboardInterrupt), Workers(1) as workers:
        workers.map(careless, range(5))
    assert done == [0] and signal.signal(signal.SIGINT, before) is signal.default_int_handler


needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="other systems use threads alone")


def in_a_child(function, tell=print):
    """Calls `function` as another core would."""
    with Workers(2) as workers, workers.forked(function, tasks=2) as forked, ThreadPoolExecutor(1) as other:
        return other.submit(forked, 7, tell).result()


@needs_fork
def test_a_child_process_sees_our_data_reports_news_and_ends():
    secret, news = [1, 2, 3], []

    def work(item, tell):
        tell(item + sum(secret))
        return os.getpid()

    child = in_a_child(work, news.append)
    assert news == [13] and child != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@needs_fork
@pytest.mark.parametrize(
    ("work", "cause"), [(lambda item, tell: item / 0, "ZeroDivisionError"), (lambda item, tell: os._exit(9), "died")]
)
def test_a_childs_failure_is_reported(work, cause):
    with pytest.raises(RunError, match=cause):
        in_a_child(work)
