import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from tanoak import RandomForestClassifier, features
from tanoak._evaluation.leakage import add_leakage_tag, has_supervised_preprocessing


class TaggedStep(BaseEstimator):
    def __sklearn_tags__(self):
        return add_leakage_tag(super().__sklearn_tags__(), ignores_target=True)


class ScalerSubclass(StandardScaler):
    pass


class ComponentsSubclass(features.PrincipalComponents):
    pass


def has_unbiased_oob(step):
    return not has_supervised_preprocessing(make_pipeline(step, RandomForestClassifier()))


@pytest.mark.parametrize(
    "step",
    [
        features.PrincipalComponents(),
        features.OnNumbers(StandardScaler()),
        features.SpectrumNormalizer(),
        features.SpikeFilter(),
        make_union(PCA(), SimpleImputer()),
        ColumnTransformer([("text", OneHotEncoder(), [0])], remainder="passthrough"),
        "passthrough",
        TaggedStep(),
    ],
)
def test_a_step_that_ignores_the_target_allows_oob_scores(step):
    assert has_unbiased_oob(step)


@pytest.mark.parametrize(
    "step",
    [
        features.OOBFeatureEliminator(),
        features.SparseDenoisingAutoencoder(supervision=1.0),
        features.OnNumbers(LinearDiscriminantAnalysis()),
        ColumnTransformer([("text", TargetEncoder(), [0])]),
        SelectKBest(),
        ScalerSubclass(),
        ComponentsSubclass(),
    ],
)
def test_a_step_that_may_use_the_target_prevents_oob_scores(step):
    assert not has_unbiased_oob(step)
