"""The report shows what each published method chose."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import tanoak
from tanoak import methods
from tanoak.features import FeatureClusterSelector, OOBFeatureEliminator
from tanoak.report import model_report
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._sections.methods import build_method_sections

FOREST = tanoak.RandomForestRegressor(30, max_features=0.5, random_state=0)
NAMES = [*(f"<b>load {index}" for index in range(4)), *(f"$\\noise{index}$" for index in range(5))]


@pytest.fixture(scope="module")
def data():
    """Return four readings of one signal, five of one noise source, and the signal."""
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(150, 2))
    return pd.DataFrame(
        sources[:, [0] * 4 + [1] * 5] + rng.normal(size=(150, 9)) / 5, columns=NAMES
    ), sources[:, 0]


def get_table_rows(section):
    return section.blocks[-1].rows


def test_elimination_lists_the_oob_error_of_a_forest_without_each_feature(data, parse_page):
    X, y = data
    model = methods.EliminationForestRegressor(OOBFeatureEliminator(FOREST), forest=FOREST, cv=None).fit(X, y)
    report = model_report(model, X, y)
    section = next(section for section in report.sections if section.title == "Feature elimination")
    kept = model.model_.feature_names_in_.tolist()
    assert len(kept) < len(get_table_rows(section)) == len(NAMES)
    for name, result, error, _ in get_table_rows(section):
        forest = tanoak.RandomForestRegressor(**FOREST.get_params() | {"oob_score": True})
        assert error == pytest.approx(np.mean((forest.fit(X.drop(columns=name), y).oob_prediction_ - y) ** 2))
        assert (result == "kept") == (name in kept) == (name not in section.description)
    assert set(NAMES) <= set(parse_page(section.blocks[0].svg).chart_texts)
    assert "<b>load" not in report.html


def test_elimination_by_importance_gives_each_feature_the_error_of_its_round(data, stub_savefig):
    selector = OOBFeatureEliminator(FOREST, mode="importance", step=0.5)
    (section,) = build_method_sections(make_pipeline(selector, FOREST).fit(*data), ColumnLabels())
    # The rounds leave 4, 2 and 1 of the 9 features.
    expected = [*np.repeat(selector.curves_[:, -1], [5, 2, 1]), np.nan]
    np.testing.assert_array_equal([row[2] for row in get_table_rows(section)], expected)
    assert {row[0] for row in get_table_rows(section)[:5]} == set(NAMES[4:])


def test_feature_clusters_show_their_members_the_index_curve_and_the_order(data, parse_page):
    X, y = data
    model = methods.FeatureClusterForestRegressor(forest=FOREST, cv=None, random_state=0).fit(X, y)
    (section,) = build_method_sections(model, ColumnLabels())
    _, curve, clusters, order = section.blocks
    assert {frozenset(row[3].split(", ")) for row in clusters.rows} == {
        frozenset(NAMES[:4]),
        frozenset(NAMES[4:]),
    }
    assert {"K-means", "fuzzy C-means", "chosen"} <= set(parse_page(curve.svg).chart_texts)
    assert [row[1] for row in order.rows] == model.model_.feature_names_in_.tolist()
    for _, name, _, relevance, _ in order.rows:
        assert relevance == pytest.approx(abs(np.corrcoef(X[name], y)[0, 1]))


@pytest.mark.parametrize("selector", [FeatureClusterSelector(forest=FOREST), OOBFeatureEliminator(FOREST)])
@pytest.mark.parametrize("scale", [0, 1])
def test_single_or_constant_feature_has_a_section(data, selector, scale, stub_savefig):
    (section,) = build_method_sections(
        make_pipeline(selector, FOREST).fit(data[0].iloc[:, :1] * scale, data[1]), ColumnLabels()
    )
    assert "single cluster" in section.description or "dropped 0 of 1 feature." in section.description


def test_principal_components_state_the_retained_variance(data, stub_savefig):
    X, y = data
    (section,) = build_method_sections(
        methods.PCAForestRegressor(0.9, forest=FOREST, cv=None).fit(X, y), ColumnLabels()
    )
    variance = np.linalg.eigvalsh(X.corr())[-2:].sum() / len(NAMES)
    assert f"9 features on 2 components, with {variance:.1%}" in section.description


@pytest.mark.parametrize(("decimals", "expected"), [(None, [[("x0", "5")]]), (0, [])])
def test_id3_lists_the_rounding_that_it_chose(decimals, expected):
    tree = tanoak.DecisionTreeClassifier(algorithm="id3", decimals=decimals)
    tree.fit(0.3 * np.arange(101)[:, None], np.arange(101) % 2)
    assert list(map(get_table_rows, build_method_sections(tree, ColumnLabels()))) == expected
