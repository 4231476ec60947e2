"""What loading corrects: identifiers, sentinels, spellings, and the target."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tanoak
from tanoak.tables._schema.column_roles import is_identifier_column
from tanoak.tables._schema.sentinels import find_sentinels
from tanoak.tables._schema.spellings import unify_spellings
from tanoak.tables.options import TableError
from tanoak.workflows import (
    ColumnRoles,
    ReadOptions,
    evaluate_file,
    fit_dataset,
    load_dataset,
    report_datasets,
)

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.options.TableWarning")

STEPS = np.random.default_rng(0).choice([1, 1, 1, 2, 3], 120).cumsum()
SHUFFLE = np.random.default_rng(0).permutation(120)
PAIRS = np.repeat(np.arange(1, 61), 2)
MEASUREMENTS = np.linspace(100, 200, 41).tolist()


@pytest.fixture
def plant():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.uniform(100, 250, 80), "temp": rng.normal(520, 10, 80)})
    return frame.assign(coal=0.4 * frame["load"] + rng.normal(0, 3, 80)).round(2)


@pytest.fixture
def write_csv(tmp_path):
    def write_frame(frame, name="table.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_frame


def fit_file(path, **roles):
    dataset = load_dataset(path, ColumnRoles(target="last", **roles))
    forest = tanoak.RandomForestRegressor if dataset.task == "regression" else tanoak.RandomForestClassifier
    return fit_dataset(forest(30, random_state=0), dataset)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Probe", 1000 + STEPS),
        ("Probe", (1000 + STEPS)[::-1]),
        ("Muestra", STEPS - STEPS[0] + 1),
        ("Probe", PAIRS),
        ("Probe", PAIRS[:40]),
        ("Probe", np.repeat(np.arange(1, 25), 5)),
        ("Probe", [f"P{number}" for number in PAIRS]),
        ("Sample", (7 * STEPS)[SHUFFLE]),
        ("Sample ID", PAIRS[SHUFFLE]),
        ("Patient", np.repeat(np.arange(20) * 7, np.arange(20) + 5)),
    ],
)
def test_serial_numbers_and_replicate_labels_are_identifiers(name, values):
    assert is_identifier_column(name, pa.array(values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("Load", np.sort(np.random.default_rng(0).integers(1000, 1150, 120)), id="sorted"),
        pytest.param("Temp", PAIRS + 19, id="replicated sweep"),
        pytest.param("Speed", 1000 + 50 * np.arange(60), id="coarse sweep"),
        pytest.param("Jahr", 1800 + STEPS, id="years"),
        pytest.param("Day", STEPS - STEPS[0], id="quantity"),
        pytest.param("Meter", 5000 + 3 * STEPS, id="cumulative"),
        pytest.param("Probe", PAIRS[:38], id="19 values"),
        pytest.param("Probe", np.repeat(np.arange(1, 25), 6), id="6 rows each"),
        pytest.param("UV index", PAIRS[SHUFFLE], id="ambiguous name"),
        pytest.param(
            "Country", [f"Land {letter}" for letter in sorted("abcdefghijklmnopqrstuvwxyz" * 4)], id="panel"
        ),
        pytest.param("Store ID", np.repeat(np.arange(30), 40), id="category"),
        pytest.param("Town", [f"T{n}" for n in np.repeat(np.arange(30), np.arange(30) % 4 + 1)], id="towns"),
    ],
)
def test_sorted_measurements_and_categories_are_not_identifiers(name, values):
    assert not is_identifier_column(name, pa.array(values))


@pytest.fixture
def replicates(write_csv):
    """Two measurements of each of 60 samples, whose class is unrelated to them."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(61, 3))[PAIRS] + rng.normal(0, 0.01, (120, 3)), columns=list("abc"))
    return write_csv(frame.assign(**{"Sample ID": PAIRS, "class": np.where(PAIRS > 30, "good", "scrap")}))


def test_replicates_of_a_sample_do_not_predict_each_other(replicates):
    assert fit_file(replicates).oob_scores["accuracy"] < 0.7
    assert fit_file(replicates, drop=("Sample ID",), time="none").oob_scores["accuracy"] > 0.85


@pytest.mark.parametrize("params", [{"bootstrap": False}, {"sampling": "balanced"}])
def test_inferred_groups_do_not_stop_a_model_that_cannot_sample_them(replicates, params):
    dataset = load_dataset(replicates, ColumnRoles(target="class"))
    model = fit_dataset(tanoak.RandomForestClassifier(30, **params), dataset).model
    assert "cannot sample groups" in report_datasets(model, dataset).html


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*MEASUREMENTS, -9999], [-9999]),
        ([*MEASUREMENTS, -9999, -8888, 99999], [-9999, -8888, 99999]),
        ([*MEASUREMENTS, -999.25], [-999.25]),
        ([*MEASUREMENTS, 65535], [65535]),
        ([*MEASUREMENTS, -3.4028235e38, 1e30], [-3.4028235e38, 1e30]),
        ([*MEASUREMENTS, -99, -99], [-99]),
        ([*MEASUREMENTS, -99], []),
        pytest.param([*np.logspace(0, 26, 20), 1e31], [], id="heavy tail"),
        ([*MEASUREMENTS, -5000], []),
        ([0, 1, 0, 1, -999], [-999]),
        ([1, 2, 3, 999, 999], []),
        # A repeated negative code must be 1 range away, a positive one 5, and a single one 4 times as far.
        ([*np.linspace(-400, 190, 20), -999, -999], [-999]),
        ([*np.linspace(-400, 210, 20), -999, -999], []),
        ([*np.linspace(0, 160, 20), 999, 999], [999]),
        ([*np.linspace(0, 170, 20), 999, 999], []),
        ([*np.linspace(0, 47, 20), 999], [999]),
        ([*np.linspace(0, 48, 20), 999], []),
        pytest.param([*range(20), *[999] * 19], [999], id="minority"),
        pytest.param([*range(20), *[999] * 20], [], id="usual value"),
        pytest.param([*range(20), 999, 999, None], [], id="distinct from missing"),
        pytest.param([*MEASUREMENTS, *[0] * 10], [], id="switched off"),
        ([-9999, -9999], []),
    ],
)
def test_a_sentinel_has_the_form_of_a_code_and_is_far_from_the_other_values(values, codes):
    finding = find_sentinels("x", pa.array(values, pa.float64()))
    assert (list(finding.values) if finding else []) == codes


def test_sentinels_give_the_model_and_predictions_of_empty_cells(plant, write_csv, tmp_path):
    plant.loc[[3, 9], "coal"] = plant.loc[[4, 20], "temp"] = np.nan
    expected = fit_file(write_csv(plant, "empty.csv"), skip_unlabelled=True).model
    path = write_csv(plant.fillna(-9999))
    tanoak.save(fit_file(path).model, tmp_path / "model.tanoak")
    model = tanoak.load(tmp_path / "model.tanoak")
    # The load had no sentinel in training.
    plant.loc[5, "load"] = np.nan
    for X in (plant.fillna(-9999), tanoak.read_table(write_csv(plant.fillna(-9999)), model=model)):
        np.testing.assert_array_equal(model.predict(X), expected.predict(plant))
    assert len(load_dataset(path, ColumnRoles(target="coal")).y) == 78


def test_evaluation_excludes_target_sentinels_that_training_did_not_have(plant, write_csv):
    model = fit_file(write_csv(plant[:50])).model
    expected = evaluate_file(model, write_csv(plant[52:])).scores
    plant.loc[[50, 51], "coal"] = -9999
    assert evaluate_file(model, write_csv(plant[50:])).scores == expected


@pytest.mark.parametrize(("roles", "options"), [({"keep": ("coal", "temp")}, {}), ({}, {"gaps": ("NA",)})])
def test_keep_and_gaps_preserve_a_code(plant, write_csv, roles, options):
    plant.loc[3, ["coal", "temp"]] = -9999
    dataset = load_dataset(write_csv(plant), ColumnRoles(target="coal", **roles), ReadOptions(**options))
    assert dataset.y[3] == dataset.X["temp"][3].as_py() == -9999


def test_a_kept_code_is_also_kept_in_evaluation(plant, write_csv):
    plant.loc[3, "coal"] = -9999
    model = fit_file(path := write_csv(plant), keep=("coal",)).model
    assert evaluate_file(model, path).dataset.y[3] == -9999


def test_a_class_code_is_not_a_sentinel(plant, write_csv):
    plant["coal"] = np.resize([*range(12), 999], 80)
    assert len(load_dataset(write_csv(plant), ColumnRoles(target="coal")).y) == 80


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"OK": 5, "ok": 4, "Fault": 5, "FAULT": 4}, {"OK", "Fault"}),
        ({"not_ready": 5, "Not ready": 4, "ready": 1}, {"not_ready", "ready"}),
        ({"ÉCHEC": 2, "échec": 3}, {"échec"}),
        ({"Y": 5, "y": 4, "N": 5, "n": 4}, {"Y", "N"}),
        ({"A": 19, "a": 2, "B": 20}, {"A", "B"}),
        ({"A": 17, "a": 2, "B": 20}, None),
        ({"AA": 99, "Aa": 2, "aa": 1}, None),
        ({"AABB": 5, "aabb": 5, "AaBb": 5}, None),
        ({"CO": 5, "Co": 5, "Fe": 5}, None),
        ({"mWh": 5, "MWh": 5}, None),
        ({"A": 5, "A-": 5, "1-12": 5, "11-2": 5}, None),
        (dict.fromkeys("abcdefghijk", 50) | {"A": 1}, None),
    ],
)
def test_spellings_are_merged_unless_case_is_significant(counts, expected):
    labels = [label for label, count in counts.items() for _ in range(count)]
    unified, finding = unify_spellings("y", pa.array([*labels, None]))
    assert set(unified.to_pylist()) == {*(expected or counts), None}
    assert (finding.count if finding else 0) == sum(
        a != b for a, b in zip(labels, unified.to_pylist(), strict=False)
    )


def test_spellings_are_merged_in_fit_and_in_evaluation(plant, write_csv):
    plant["coal"] = np.where(plant["load"] > 180, "Fault", "OK")
    clean = plant.copy()
    plant.loc[::5, "coal"] = plant["coal"].str.swapcase().str.lower()
    model = fit_file(write_csv(plant[:50])).model
    assert model.classes_.tolist() == ["Fault", "OK"]
    scores = [evaluate_file(model, write_csv(frame[50:])).scores for frame in (plant, clean)]
    assert scores[0] == scores[1]
    assert len(fit_file(write_csv(plant), keep=("coal",)).model.classes_) == 4


@pytest.mark.parametrize("template", ["{:.2f}", "{:.1f} t/h", "{:.1%}", "{:.0f}{:.0f}"])
def test_classification_of_a_continuous_target_is_refused(plant, write_csv, template):
    plant["coal"] = [template.format(*row) for row in zip(plant["coal"], plant["load"], strict=True)]
    with pytest.raises(TableError, match=r"'coal' in table.csv is continuous.*--task regression"):
        load_dataset(write_csv(plant), ColumnRoles(target="coal", task="classification"))
    roles = ColumnRoles(target="coal", task="classification", categorical=("coal",))
    assert len(set(load_dataset(write_csv(plant), roles).y)) == plant["coal"].nunique()


@pytest.mark.parametrize("labels", [np.arange(20) / 2, np.arange(40)])
def test_half_grades_and_many_repeating_integers_are_valid_classes(plant, write_csv, labels):
    plant["coal"] = np.resize(labels, 80)
    dataset = load_dataset(write_csv(plant), ColumnRoles(target="coal", task="classification"))
    assert len(set(dataset.y)) == len(labels)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["USD 1290", "USD 1,300.50", "-USD 4", "(USD 5)"], [1290, 1300.5, -4, -5]),
        (["₹500", "₹ 1,00,000"], [500, 100_000]),
        (["R$ 5,25", "R$ 1.000,00"], [5.25, 1000]),
        (["70:46:00", "6:30:15", "-0:30:00"], [254_760, 23_415, -1800]),
        (["25:00", "6:30"], [90_000, 23_400]),
        (["Lot 12", "Lot 13"], None),
        (["CAD001", "CAD002"], None),
        (["USD 5", "EUR 6", "GBP 7"], None),
        (["59:30", "58:10", "1:02:10"], None),
        (["30:70", "40:60"], None),
    ],
)
def test_currency_prefixes_and_durations_are_numbers(reader, values, expected):
    assert reader.parse_column(values) == (expected or values)


def test_a_short_duration_is_read_for_a_model_as_in_training(plant, write_csv):
    plant.insert(0, "run", [f"{hours}:30:00" for hours in np.random.default_rng(0).integers(0, 90, 80)])
    model = fit_file(write_csv(plant)).model
    table = tanoak.read_table(write_csv(plant[:1].assign(run="6:30:00")), model=model)
    assert table["run"].to_pylist() == [6.5 * 3600]
