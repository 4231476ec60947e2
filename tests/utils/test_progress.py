from tanoak._utils import progress
from tanoak._utils.progress import ProgressReporter


def test_min_interval_limits_the_rate_and_adds_the_remaining_time(monkeypatch, capsys):
    clock = iter([0, 3, 12, 15, 99])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    reporter = ProgressReporter("{done} of {total} runs done", min_interval=10)
    for done in 0, 1, 4, 5, 40:
        reporter.report_progress(done, 40)
    assert capsys.readouterr().err == "tanoak: 4 of 40 runs done, about 0:01:48 remaining\n"


def test_increments_report_each_step_and_the_last_item(capsys):
    callback = ProgressReporter("{done}/{total}", step=3).make_increment_callback(4, 10)
    for increment in 1, 5:
        callback(increment)
    assert capsys.readouterr().err.splitlines() == ["tanoak: 6/10", "tanoak: 9/10", "tanoak: 10/10"]
