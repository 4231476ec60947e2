"""Event, treatment and outcome columns as people write them."""

import numpy as np
import pandas as pd
import pytest

from tanoak.workflows import ColumnRoles, load_dataset


@pytest.fixture(params=["csv", "parquet"])
def load_columns(request, tmp_path):
    """Return a function that loads 12 rows in which the given columns cycle through their values."""

    def load(columns, **roles):
        frame = pd.DataFrame({"x": np.sqrt(np.arange(12)[::-1] % 5), "y": np.arange(12) * 7 % 12 + 0.5})
        for name, values in columns.items():
            frame[name] = [values[row % len(values)] for row in range(12)]
        path = tmp_path / f"table.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return load_dataset(path, ColumnRoles(**{"target": "y"} | roles))

    return load


def test_dates_as_a_survival_time_are_refused(load_columns):
    with pytest.raises(ValueError, match="survival time 'y' has dates"):
        load_columns({"y": pd.date_range("2020", periods=12), "status": (1, 0)}, event="status")


def test_the_unit_of_a_duration_is_stated(tmp_path):
    frame = pd.DataFrame({"x": [3.5, 1.5, 2.5], "y": pd.to_timedelta([1, 3, 2], "D"), "status": [1, 0, 1]})
    frame.to_parquet(tmp_path / "table.parquet")
    dataset = load_dataset(tmp_path / "table.parquet", ColumnRoles(target="y", event="status"))
    assert dataset.y[0] == 86400 and any("in seconds" in note for note in dataset.diagnostics)


@pytest.mark.parametrize(
    "labels",
    [
        (1, 0),
        (1.0, 0.0),
        (True, False),
        ("Yes", "no"),
        ("Y", "N"),
        ("dead", "alive"),
        ("1:DECEASED", "0:LIVING"),
        ("failed", "Censored"),
        ("死亡", "存活"),
        ("Dead", "alive", "DEAD ", "lost_to_follow-up"),
        ("yes", "0", "1", "No"),
    ],
    ids=str,
)
def test_evident_events_are_recognized(load_columns, labels):
    dataset = load_columns({"status": labels}, event="status")
    assert dataset.event.tolist() == [1, 0] * 6 and dataset.X.column_names == ["x"]


@pytest.mark.parametrize(
    ("name", "labels", "event_value"),
    [
        ("status", (2, 1), "2"),
        ("status", (2, 0, 2, 1), "2.0"),
        ("status", ("A", "B"), "a"),
        ("status", ("dead", "unknown"), "dead"),
        ("status", ("worn, hot", "fine"), "worn, hot"),
        ("status", ("wear", "fine", "crack", "fine"), "wear,crack"),
        ("censored", (0, 1), "0"),
        ("is_alive", ("no", "yes"), "no"),
    ],
    ids=str,
)
def test_other_events_must_be_named(load_columns, name, labels, event_value):
    with pytest.raises(ValueError, match="Name them with --event-value"):
        load_columns({name: labels}, event=name)
    assert load_columns({name: labels}, event=name, event_value=(event_value,)).event.tolist() == [1, 0] * 6


@pytest.mark.parametrize(
    "labels",
    [
        (1, 0),
        (True, False),
        (10, 9),
        (1, 0.5),
        (2, 1),
        ("Aspirin", "placebo"),
        ("coupon", "None"),
        ("treated", "waitlist"),
        ("B", "A"),
        ("Drug", "Control", "drug ", "control"),
        ("yes", "no", "Y", "false"),
    ],
    ids=str,
)
def test_two_treatments_are_ordered_by_meaning_then_by_value(load_columns, labels):
    assert load_columns({"arm": labels}, treatment="arm").treatment.tolist() == [1, 0] * 6


def test_a_dose_stays_numeric(load_columns):
    dataset = load_columns({"dose": ("0 mg", "2.5 mg", "10 mg")}, treatment="dose")
    assert dataset.treatment.tolist() == [0, 2.5, 10] * 4


@pytest.mark.parametrize("labels", [("control", "A", "B"), (0, 1, 2)], ids=str)
def test_two_of_several_arms_can_be_compared(load_columns, labels):
    control, _, treated = ((str(label),) for label in labels)
    with pytest.raises(ValueError, match="Choose them with --treated and --control"):
        load_columns({"arm": labels}, treatment="arm", treated=treated)
    dataset = load_columns({"arm": labels}, treatment="arm", treated=treated, control=control)
    assert dataset.treatment.tolist() == [0, 1] * 4 and len(dataset.X) == 8
    assert "Excluded rows with other treatments: 4" in " ".join(dataset.diagnostics)


def test_control_reverses_two_labels_and_a_text_outcome_is_coded(load_columns):
    dataset = load_columns({"arm": ("A", "B"), "y": ("yes", "no", "no")}, treatment="arm", control=("b",))
    assert dataset.treatment.tolist() == [1, 0] * 6 and dataset.y.tolist() == [1, 0, 0] * 4


def test_incomplete_rows_are_an_error_unless_skipped(load_columns):
    columns = {"status": ("dead", None, "alive"), "y": (3.0, 2.0, 1.0, None)}
    with pytest.raises(ValueError, match="--target 'y' is missing in 3 of 12 rows"):
        load_columns(columns, event="status")
    dataset = load_columns(columns, event="status", skip_unlabelled=True)
    assert dataset.full_target.tolist() == [[1, 3], [0, 1], [0, 2], [1, 1], [0, 3], [1, 2]]


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({"e": (0, 1), "y": (5, -1)}, {"event": "e"}, "survival time 'y' is negative in data row 2"),
        ({"e": (0, 1), "y": ("12", "15+")}, {"event": "e"}, "first in data row 2, '15\\+'"),
        ({"e": ("alive",)}, {"event": "e"}, "--event 'e' has no events"),
        ({"e": (0, 1)}, {"event": "e", "event_value": ("2",)}, "--event-value '2' is not a value of 'e'"),
        ({"e": (0, 1)}, {"event": "y"}, "'y' is both the target and in --event"),
        ({"e": (0, 1)}, {"event": "e", "task": "regression"}, "--event requires --task survival"),
        ({"e": (0, 1)}, {"event": "e", "treatment": "x"}, "--treatment cannot be combined with --event"),
        ({"e": (0, 1)}, {"event": "e", "target": None}, "--target is required: .* time until the event"),
        ({}, {"task": "survival"}, "--task survival requires --event"),
        ({}, {"control": ("a",)}, "--control require --treatment"),
        ({"t": ("drug",)}, {"treatment": "t"}, "--treatment 't' is constant"),
        ({"t": ("drug", "placebo", "control")}, {"treatment": "t"}, "an effect compares two"),
        ({"t": (0, 1), "y": ("a", "b", "c")}, {"treatment": "t"}, "must be numbers or two labels"),
    ],
)
def test_bad_input_is_named(load_columns, columns, roles, message):
    with pytest.raises(ValueError, match=message):
        load_columns(columns, **roles)
