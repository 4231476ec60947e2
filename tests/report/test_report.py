import html
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble, metrics
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tanoak import DecisionTreeClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tanoak.analysis import permutation_importance, strength_correlation
from tanoak.methods import FeatureClusterForestClassifier
from tanoak.report import model_report, study_report
from tanoak.report._formatting import format_percent
from tanoak.report._sections import forest, proximity
from tanoak.report._sections.spectra import parse_wavelengths
from tanoak.studies import compare, sweep, tune


def get_blocks(report, title):
    return next(section for section in report.sections if section.title.startswith(title)).blocks


def test_sections_are_in_the_documented_order(markup_case, parse_page):
    *_, report = markup_case
    assert parse_page(report.html).headings == [
        "Summary",
        "Data",
        "Data check",
        "Scores",
        "Classification errors",
        "Probabilities and thresholds",
        "Rows to check",
        "Error by number of trees",
        "Feature importance",
        "Partial dependence",
        "Proximities and outliers",
        "Strength and correlation",
        "Reproducibility",
    ]


def test_sections_contain_the_oob_results(markup_case, parse_page):
    model, X, y, report = markup_case
    page = parse_page(report.html)
    y_pred = model.classes_[model.oob_decision_function_.argmax(axis=1)]
    assert f"accuracy is {metrics.accuracy_score(y, y_pred):.1%} on out-of-bag rows" in page.text
    assert (
        get_blocks(report, "Classification errors")[0].counts == metrics.confusion_matrix(y, y_pred).tolist()
    )
    importances = [value for _, value, _ in get_blocks(report, "Feature importance")[0].rows]
    assert importances == sorted(permutation_importance(model, X, y).mean, reverse=True)
    assert f"{strength_correlation(model, X, y).strength:.4g}" in page.texts
    assert "7 missing values" in page.text
    assert "Seed 11 Versions tanoak" in page.text


def test_user_text_is_escaped(markup_case, parse_page):
    _, X, y, report = markup_case
    page = parse_page(report.html)
    assert not {"script", "img", "hr", "u", "link"} & set(page.tags)
    assert {*X.columns, *y, "tanoak fit <u>.csv", "<hr> was skipped."} <= set(page.texts)
    assert {*y, *X.iloc[:, 2]} <= set(page.chart_texts)


def test_page_references_no_external_resource(markup_case, parse_page):
    assert all(url.startswith(("#", "data:image/png")) for url in parse_page(markup_case[-1].html).urls)


def test_notebook_representation_embeds_the_escaped_page(markup_case):
    *_, report = markup_case
    assert html.escape(report.html) in report._repr_html_()


def test_spectrum_importance_is_plotted_by_wavelength(spectra_report, parse_page):
    flux, importance, lines, bars = get_blocks(spectra_report, "Feature importance")
    assert {"wavelength (Å)", "4000", "8000", "Hα", "Na D"} <= set(parse_page(importance.svg).chart_texts)
    assert flux.caption == "Median spectrum of each class"
    assert all(abs(float(name.split("flux_")[1].rstrip(")")) - 6563) < 40 for name, _, _ in bars.rows[:5])
    assert lines.rows[0][0] == "Hα" and lines.rows[0][2] > 0.5
    assert "“Hα” (flux_65" in spectra_report.summary[-1]
    assert len(spectra_report.html) < 1_000_000


def test_wavelength_names_are_distinguished_from_indices():
    assert parse_wavelengths([f"pixel{number}" for number in range(784)]) is None
    assert parse_wavelengths(["id", *(f"{number} nm" for number in range(400, 700))])[1] == 400


def test_test_scores_lead_the_summary_and_the_model_is_unchanged(stub_savefig):
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 0] + np.sin(9 * X[:, 1])
    model = RandomForestRegressor(20, random_state=0).fit(X[:150], y[:150])
    before = pickle.dumps(model)
    report = model_report(model, X[:150], y[:150], test=(X[150:], y[150:]))
    assert (
        f"explains {model.score(X[150:], y[150:]):.1%} of the variance on the 50 test rows"
        in report.summary[1]
    )
    assert [row[0] for row in get_blocks(report, "Scores")[0].rows[::2]] == ["Test set", "Out of bag"]
    assert pickle.dumps(model) == before


def test_rows_other_than_the_training_data_are_rejected():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 0]
    model = RandomForestRegressor(20, random_state=0).fit(X[:150], y[:150])
    with pytest.raises(ValueError, match="not the rows that the model was fitted on"):
        model_report(model, X, y)


def test_large_table_is_subsampled_with_a_note(stub_savefig, monkeypatch, parse_page):
    monkeypatch.setattr(forest, "_MAX_TRAVERSALS", 3000)
    monkeypatch.setattr(proximity, "_MAX_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(250, 3))
    y = X[:, 0] > 0
    model = RandomForestClassifier(30, random_state=0).fit(X, y)
    report = model_report(model, X, y)
    text = parse_page(report.html).text
    assert "the first 12 of 30 trees" in text
    assert "a random sample of 100 of 250 rows" in text
    truncated = RandomForestClassifier(12, random_state=0).fit(X, y)
    assert (
        get_blocks(report, "Feature importance")[0].rows[0][1]
        == permutation_importance(truncated, X, y).mean[0]
    )
    assert "the first 12" not in model_report(model, X, y, thorough=True).html


def test_oob_score_is_reported_only_after_unsupervised_preprocessing(stub_savefig):
    X, y = np.random.default_rng(0).normal(size=(60, 500)), np.arange(60) % 2
    leaky = model_report(
        make_pipeline(SelectKBest(k=5), RandomForestClassifier(30, random_state=0)).fit(X, y), X, y
    )
    assert "Out of bag" not in leaky.html
    assert "No rows were held out" in leaky.warnings[0]
    unsupervised = make_pipeline(
        StandardScaler(), RandomForestClassifier(30, oob_score=True, random_state=0)
    ).fit(X, y)
    assert model_report(unsupervised, X, y).key_figures[0][0] == f"{unsupervised[-1].oob_score_:.1%}"


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(random_state=0),
        ExtraTreesRegressor(5, random_state=0),
        LogisticRegression(),
        RandomForestClassifier(3, random_state=0),
    ],
)
def test_sparse_test_set_with_an_unseen_label_is_scored(stub_savefig, model):
    X, y = sparse.random_array((90, 4), density=0.6, rng=0).tocsc(), np.append(np.arange(89) % 3, 7)
    model.fit(X[:60], y[:60])
    row = get_blocks(model_report(model, test=(X[60:], y[60:])), "Scores")[0].rows[0]
    assert row[1:3] == [30, pytest.approx(model.score(X[60:], y[60:]))]


def test_supervised_method_reports_its_validation_score(stub_savefig, markup_case):
    _, X, y, _ = markup_case
    model = FeatureClusterForestClassifier(
        forest=RandomForestClassifier(10, random_state=0), cv=2, random_state=0
    ).fit(X, y)
    report = model_report(model, X, y)
    assert report.key_figures[0] == (f"{model.validation_score_:.1%}", "accuracy (validation)")
    assert "Out of bag" not in report.html


def test_scikit_learn_forest_reports_impurity_importance(stub_savefig):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = ensemble.RandomForestRegressor(3, random_state=0).fit(X, X[:, 2])
    assert get_blocks(model_report(model, X, X[:, 2]), "Feature importance")[0].rows[0][:2] == (
        "x2",
        model.feature_importances_[2],
    )


def test_uninformative_model_with_many_classes_is_summarized(stub_savefig):
    X, y = np.ones((40, 2)), np.arange(40)
    report = model_report(RandomForestClassifier(10, random_state=0).fit(X, y), X, y)
    assert get_blocks(report, "Classification errors")[0].caption == "Most frequent errors"
    assert "most important" not in repr(report)
    assert "no more accurate than always predicting the most frequent" in repr(report)


def test_fraction_below_one_never_rounds_to_100_percent():
    assert [format_percent(fraction) for fraction in (0.5, 0.99996, 1.0)] == ["50.0%", "99.996%", "100.0%"]


def test_study_report_contains_the_table_findings_and_warnings(markup_case, parse_page):
    _, X, y, _ = markup_case
    model = RandomForestClassifier(10, random_state=0)
    for study in (
        compare({"<hr>$森林$": model, "stump": DecisionTreeClassifier(max_depth=1)}, X, y, cv=3),
        tune(model, {"max_depth": [1, None]}, X, y),
        sweep(model, "train_size", [20, 40], X, y, cv=2),
    ):
        page = parse_page(study_report(study, X, y).html)
        assert {
            *study.findings(),
            *study.list_warnings(),
            *(f"{mean:.4f}" for mean in study.runs.mean()),
        } <= set(page.texts)
        assert "hr" not in page.tags
