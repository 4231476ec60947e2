"""Model files, pickles and checkpoints from release 0.1.0 still give the outputs that it recorded."""

import io
import json
import pickle
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.persist import _container
from tanoak.persist._registry import SAVED_CLASSES
from tests.persist import generate_fixtures as fixtures

DIRECTORY = Path(__file__).parent / "fixtures" / "0.1.0"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))
MODELS = EXPECTED["models"]
TRAIN, TEST = fixtures.read_table(DIRECTORY / "train.csv"), fixtures.read_table(DIRECTORY / "test.csv")
SUFFIXES = ["tanoak", "pickle"]


def load_model(name, suffix):
    path = DIRECTORY / f"{name}.{suffix}"
    return tanoak.load(path) if suffix == "tanoak" else pickle.loads(path.read_bytes())


def assert_outputs_equal(actual, expected, tolerance=1e-9):
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert np.asarray(actual[name]).tolist() == values, name


def assert_predictions_equal(model, name):
    X = fixtures.select_features(TEST, MODELS[name]["feature_set"])
    # These multiply float32 matrices, and BLAS rounds differently on each processor.
    uses_float32 = name.startswith(("auto", "pca", "principal"))
    expected = MODELS[name]["predictions"]
    assert expected
    assert_outputs_equal(fixtures.compute_predictions(model, X), expected, 1e-5 if uses_float32 else 1e-9)


def list_model_file_classes(path):
    with path.open("rb", buffering=0) as file:
        return {record["class"] for record in _container.read_file(file)[0]["objects"]}


def list_pickle_classes(path):
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(name)
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(path.read_bytes())).load()
    return names


@pytest.mark.parametrize(
    ("suffix", "list_classes"), [("tanoak", list_model_file_classes), ("pickle", list_pickle_classes)]
)
def test_every_saved_class_occurs_in_a_fixture(suffix, list_classes):
    covered = set().union(*map(list_classes, DIRECTORY.parent.rglob(f"*.{suffix}")))
    assert {*SAVED_CLASSES, "Forest", "Schema"} - covered == set()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_a_released_model_gives_its_recorded_predictions(name, suffix, tmp_path):
    model = load_model(name, suffix)
    assert_predictions_equal(model, name)
    tanoak.save(model, tmp_path / "resaved.tanoak")
    assert_predictions_equal(tanoak.load(tmp_path / "resaved.tanoak"), name)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", [name for name, case in MODELS.items() if "oob_outputs" in case])
def test_a_released_model_gives_its_recorded_oob_analyses(name, suffix, tmp_path):
    model, case = load_model(name, suffix), MODELS[name]
    tanoak.save(model, tmp_path / "resaved.tanoak")
    for version in model, tanoak.load(tmp_path / "resaved.tanoak"):
        assert_outputs_equal(fixtures.compute_oob_outputs(version, TRAIN, TEST, case), case["oob_outputs"])


@pytest.mark.parametrize("name", EXPECTED["cli_models"])
def test_a_model_from_the_fit_command_gives_its_recorded_predictions(name):
    assert_outputs_equal(fixtures.compute_cli_predictions(DIRECTORY, name), EXPECTED["cli_models"][name])


@pytest.fixture
def recorded_versions(monkeypatch):
    """A run is reused only under the same package versions, so report those that wrote the checkpoint."""
    for package, version in EXPECTED["versions"].items():
        monkeypatch.setattr(import_module(package), "__version__", version)


@pytest.mark.usefixtures("recorded_versions")
@pytest.mark.parametrize("name", EXPECTED["studies"])
def test_a_released_checkpoint_supplies_every_run(name, tmp_path):
    original = DIRECTORY / f"{name}.jsonl"
    checkpoint = Path(shutil.copy(original, tmp_path))
    scores = fixtures.run_study(name, TRAIN, checkpoint)
    # A repeated fit would append a line.
    assert checkpoint.read_bytes() == original.read_bytes()
    assert_outputs_equal(scores, EXPECTED["studies"][name])


@pytest.mark.usefixtures("recorded_versions")
@pytest.mark.parametrize("name", EXPECTED["studies"])
def test_a_released_checkpoint_supplies_every_run_of_a_command(name, tmp_path):
    original = DIRECTORY / f"cli-{name}.jsonl"
    checkpoint = Path(shutil.copy(original, tmp_path))
    fixtures.run_cli_study(name, DIRECTORY, checkpoint)
    assert checkpoint.read_bytes() == original.read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_stored_table_preparer_derives_the_local_hour(suffix):
    """The fixture was fitted on an `id` counter and 48 hourly `time` values in Europe/Berlin."""
    preparer = load_model("../unreleased/table-preparer", suffix)
    result = preparer.transform(pd.DataFrame({"time": ["2024-01-01T10:00Z", "2024-07-01T10:00Z"]}))
    assert list(result) == ["time", "time (hour)"]
    assert result["time (hour)"].tolist() == [11, 12]
