"""`device="cuda"` as users meet it."""

import importlib.util
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tanoak
from tanoak import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tanoak._gpu import device as gpu_device
from tanoak.analysis import oob_curve
from tanoak.cli.app import run_cli
from tanoak.estimators import report_progress
from tanoak.features import SparseDenoisingAutoencoder, autoencoder


def make_mixed_type_data(n_rows):
    rng = np.random.default_rng(0)
    size = np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows))
    X = pd.DataFrame({"size": size, "colour": rng.choice(["red", "green", "blue", None], n_rows)})
    return X, np.where((size > 0) | (X["colour"] == "red"), "yes", "no")


def raise_no_gpu():
    raise gpu_device.NoGPUError("none")


@pytest.mark.filterwarnings("ignore:.*never out of bag")
def test_a_fitted_model_is_an_ordinary_one_where_there_is_no_gpu(scale, monkeypatch, tmp_path):
    X, y = make_mixed_type_data(40 * scale)
    model = RandomForestClassifier(4, oob_score=True, random_state=0, device="cuda").fit(X, y)
    probabilities, leaves, labels = model.predict_proba(X), model.apply(X), model.predict(X)
    assert model.oob_score_ > 0.8
    assert pickle.loads(pickle.dumps(model)).device == "cuda"
    tanoak.save(model, tmp_path / "model")

    monkeypatch.setattr(gpu_device, "get_current_device", raise_no_gpu)
    loaded = tanoak.load(tmp_path / "model")
    with pytest.warns(UserWarning, match="device is now 'cpu'"):
        unpickled = pickle.loads(pickle.dumps(model))
    for copy in loaded, unpickled:
        np.testing.assert_array_equal(copy.predict_proba(X), probabilities)
        np.testing.assert_array_equal(copy.apply(X), leaves)
        np.testing.assert_array_equal(copy.predict(X), labels, strict=True)
    assert oob_curve(loaded, X, y).error[-1] == pytest.approx(1 - model.oob_score_)
    with pytest.raises(gpu_device.NoGPUError):
        model.predict(X)


@pytest.mark.parametrize("estimator_class", [RandomForestRegressor, ExtraTreesRegressor])
def test_warm_start_continues_the_same_forest(scale, estimator_class):
    X = np.random.default_rng(0).normal(size=(15 * scale, 2))
    cold, finished = estimator_class(3, random_state=0, device="cuda").fit(X, X[:, 0]), []
    grown = estimator_class(1, random_state=0, device="cuda", warm_start=True).fit(X, X[:, 0])
    with report_progress(finished.append):
        grown.set_params(n_estimators=3).fit(X, X[:, 0])
    assert sum(finished) == 2
    np.testing.assert_array_equal(grown.predict(-X), cold.predict(-X))


def test_a_row_of_weight_zero_is_absent(scale):
    X = np.random.default_rng(0).normal(size=(30 * scale, 2))
    y, keep_mask = X.sum(axis=1), X[:, 0] < 0.5
    model = RandomForestRegressor(2, random_state=0, device="cuda")
    expected = model.fit(X[keep_mask], y[keep_mask]).predict(X)
    np.testing.assert_array_equal(model.fit(X, y, keep_mask.astype(float)).predict(X), expected)


def test_groups_are_drawn_whole(scale):
    X = np.random.default_rng(0).normal(size=(30 * scale, 2))
    model = RandomForestRegressor(2, random_state=0, device="cuda").fit(
        X, X[:, 0], groups=np.arange(len(X)) % 3
    )
    assert [tree.n_rows[0] for tree in model.forest_] == [
        len(set(rows)) for rows in model.estimators_samples_
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RandomForestClassifier(criterion="entropy"), "criterion='entropy'. Use criterion='gini'"),
        (RandomForestRegressor(criterion="poisson"), "criterion='poisson'. Use criterion='squared_error'"),
        (RandomForestClassifier(algorithm="c45"), "algorithm='c45'"),
        (RandomForestRegressor(monotonic_cst=[1, 0]), "monotonic_cst"),
    ],
)
def test_an_option_that_the_gpu_lacks_is_named(model, message):
    with pytest.raises(ValueError, match=f"device='cuda' does not support {message}.*device='cpu'"):
        model.set_params(device="cuda").fit(np.eye(2), [0, 1])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (sparse.eye_array(2).tocsr(), [0, 1], "a sparse matrix"),
        (np.eye(2), np.eye(2, dtype=int), "several outputs"),
        (np.zeros((1200, 1)), np.arange(1200) // 2, "more than 512 classes, and y has 600"),
    ],
)
def test_a_table_that_the_gpu_cannot_fit_is_rejected(X, y, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(device="cuda").fit(X, y)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gpu_device.NoGPUError, match=r"CuPy is not installed.*tanoak\[gpu\]"):
        RandomForestClassifier(device="cuda").fit(np.eye(2), [0, 1])


def test_python_3_15_is_named_as_the_reason_for_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpu_device, "sys", SimpleNamespace(version_info=(3, 15, 0)))
    with pytest.raises(gpu_device.NoGPUError, match=r"needs Python 3\.14"):
        RandomForestClassifier(device="cuda").fit(np.eye(2), [0, 1])


def test_a_missing_gpu_is_named(monkeypatch):
    def get_device():
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")

    runtime = SimpleNamespace(getDevice=get_device)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    with pytest.raises(gpu_device.NoGPUError, match=r"no usable NVIDIA GPU.*cudaErrorNoDevice"):
        gpu_device.get_current_device()


def test_too_little_memory_for_one_tree_is_named(simulate_device):
    simulate_device(memory=200_000)
    with pytest.raises(MemoryError, match=r"one tree needs .* MB"):
        RandomForestClassifier(device="cuda").fit(np.zeros((2000, 1)), np.arange(2000) % 2)


def test_trees_are_batched_to_fit_and_too_little_memory_is_named(scale):
    X = np.random.default_rng(0).normal(size=(25 * scale**3, 4))
    pool = gpu_device.get_current_device().xp.get_default_memory_pool()
    # Fully grown trees take the most memory.
    model, batches = RandomForestRegressor(30, random_state=0, device="cuda"), []
    expected = model.fit(X, X[:, 0]).predict(X)
    try:
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + 4000 * len(X))
        with report_progress(batches.append):
            np.testing.assert_array_equal(model.fit(X, X[:, 0]).predict(X), expected)
        assert len(batches) > 1
        with pytest.raises(MemoryError, match="GPU has too little free memory"):
            model.fit(np.arange(1000.0 * len(X)).reshape(-1, 100), np.arange(10 * len(X)))
    finally:
        pool.set_limit(0)


def test_arrays_on_the_gpu_give_the_same_results(scale):
    X = np.random.default_rng(0).normal(size=(40 * scale, 4)).astype(np.float32)
    y, weights, model = X[:, 0] > 0, np.abs(X[:, 1]), RandomForestClassifier(5, random_state=0, device="cuda")
    expected = model.fit(X, y, weights).predict_proba(X)
    X, y, weights = map(gpu_device.get_current_device().upload, (X, y, weights))
    np.testing.assert_array_equal(model.fit(X, y, weights).predict_proba(X), expected)
    for rows in slice(None, None, -2), slice(1, None, 3):
        np.testing.assert_array_equal(model.predict_proba(X[rows]), expected[rows])
    assert model.score(X, y, weights) == model.score(X.get(), y.get(), weights.get()) > 0.95
    assert RandomForestRegressor(5, random_state=0, device="cuda").fit(X, weights).score(X, weights) > 0.8
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:, :3])
    X[7, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in row 7"):
        model.predict(X)


def test_the_autoencoder_learns_on_the_gpu_what_it_learns_on_the_cpu(scale, tmp_path):
    X = np.random.default_rng(0).normal(size=(100 * scale, 2)) @ np.arange(12).reshape(2, 6)
    options = {"hidden_layer_sizes": 4, "max_epochs": 10, "supervision": 1.0, "random_state": 0}
    expected = SparseDenoisingAutoencoder(**options).fit(X, X[:, 0] > 0).transform(X)
    model = SparseDenoisingAutoencoder(device="cuda", **options).fit(X, X[:, 0] > 0)
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-3)
    tanoak.save(model, tmp_path / "model")
    loaded = tanoak.load(tmp_path / "model")
    assert loaded.device == "cpu"
    np.testing.assert_allclose(loaded.transform(X), expected, atol=1e-3)


def test_the_command_line_fits_and_predicts_on_the_gpu_or_says_why_not(scale, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = make_mixed_type_data(40 * scale)
    X.assign(answer=y).to_csv("table.csv", index=False)
    fit = "fit table.csv --target answer --trees 3 --device cuda -o model.tanoak"
    predict = "predict model.tanoak table.csv -o out.csv"
    assert run_cli(fit.split()) == run_cli(f"{predict} --device cuda".split()) == 0
    assert (pd.read_csv("out.csv")["prediction"] == y).mean() > 0.9
    assert run_cli(f"{fit} --criterion entropy".split()) == 1
    assert "--device cuda does not support --criterion entropy" in capsys.readouterr().err

    monkeypatch.setattr(gpu_device, "get_current_device", raise_no_gpu)
    assert run_cli(predict.split()) == 0
    assert run_cli(f"{predict} --device cuda".split()) == run_cli(fit.split()) == 1


def test_the_command_line_predicts_on_the_gpu_after_cleaning_steps(simulate_device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(30, 2))
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X.sum(axis=1)}).to_csv("table.csv", index=False)
    simulated = simulate_device()
    assert (
        run_cli(["fit", "table.csv", "--target", "y", "--zscore", "--trees", "3", "-o", "model.tanoak"]) == 0
    )
    for device in "cpu", "cuda":
        assert run_cli(f"predict model.tanoak table.csv --device {device} -o {device}.csv".split()) == 0
        assert bool(simulated.bound_arguments) == (device == "cuda")
    assert (tmp_path / "cuda.csv").read_text() == (tmp_path / "cpu.csv").read_text()


@pytest.mark.parametrize("option", ["", "--as-published"])
def test_the_autoencoder_method_trains_its_network_where_it_grows_its_trees(
    simulate_device, tmp_path, monkeypatch, option
):
    monkeypatch.chdir(tmp_path)
    simulated, used, train = simulate_device(), set(), autoencoder.train_network
    monkeypatch.setattr(
        autoencoder, "train_network", lambda *arguments: used.add(arguments[-1]) or train(*arguments)
    )
    X, y = make_mixed_type_data(20)
    X.assign(answer=y).to_csv("table.csv", index=False)
    fit = f"fit table.csv --target answer --method autoencoder --trees 2 --device cuda {option} -o m.tanoak"
    assert run_cli(fit.split()) == 0
    assert used == {simulated.xp}
    assert tanoak.load("m.tanoak").autoencoder_.device == "cpu"
