"""The classes that a model file may contain. Each name is part of the file format and never changes.

A saved object is its class name and its attributes. A class may define:

- `_get_saved_state()`, which returns the attributes to save, if not all.
- `_validate_loaded_state()`, which raises unless a fitted object's attributes are safe to use.
- `_renamed_attributes`; see `_model.migration`.
"""

from importlib import import_module

#: The module that exports each class. It is imported only when a file names the class.
SAVED_CLASSES = {
    "Calibrator": "tanoak._model.calibrator",
    "CausalForest": "tanoak.estimators.causal",
    "DecisionTreeClassifier": "tanoak.estimators",
    "DecisionTreeRegressor": "tanoak.estimators",
    "ExtraTreesClassifier": "tanoak.estimators",
    "ExtraTreesRegressor": "tanoak.estimators",
    "ForestImputer": "tanoak.analysis",
    "HazardSteps": "tanoak._model.hazard_steps",
    "QuantileForestRegressor": "tanoak.analysis",
    "RandomForestClassifier": "tanoak.estimators",
    "RandomForestRegressor": "tanoak.estimators",
    "RandomSurvivalForest": "tanoak.estimators.survival",
    "IsolationForest": "tanoak.estimators",
    "RandomTreesEmbedding": "tanoak.estimators",
    "Sampler": "tanoak._engine.sampling",
    "UnsupervisedForest": "tanoak.analysis",
    # The transformers and the composite estimators, with their components.
    "AutoForestClassifier": "tanoak.methods",
    "AutoForestRegressor": "tanoak.methods",
    "AutoencoderForestClassifier": "tanoak.methods",
    "AutoencoderForestRegressor": "tanoak.methods",
    "BlendReport": "tanoak.methods.auto.report",
    "BorutaSelector": "tanoak.features",
    "Candidate": "tanoak.features.column_clusters",
    "EliminationForestClassifier": "tanoak.methods",
    "EliminationForestRegressor": "tanoak.methods",
    "FeatureClusterForestClassifier": "tanoak.methods",
    "FeatureClusterForestRegressor": "tanoak.methods",
    "FeatureClusterSelector": "tanoak.features",
    "FuzzyCMeans": "tanoak.features",
    "Lens": "tanoak.methods.auto.members",
    "Member": "tanoak.methods.auto.members",
    "NumericView": "tanoak.features.numeric",
    "OOBFeatureEliminator": "tanoak.features",
    "OnNumbers": "tanoak.features",
    "PCAForestClassifier": "tanoak.methods",
    "PCAForestRegressor": "tanoak.methods",
    "PrincipalComponents": "tanoak.features",
    "Projection": "tanoak.methods.auto.projections",
    "SparseDenoisingAutoencoder": "tanoak.features",
    "SpectrumNormalizer": "tanoak.features",
    "SpikeFilter": "tanoak.features",
    "TablePreparer": "tanoak.features",
    # The forecaster and its parts.
    "Backtest": "tanoak.forecasting",
    "ChangeModel": "tanoak.forecasting._regression",
    "FeaturePlan": "tanoak.forecasting._features",
    "ForestForecaster": "tanoak.forecasting",
    "Panel": "tanoak.forecasting._panel",
    "SeriesColumns": "tanoak.forecasting._reading",
    "TimeGrid": "tanoak.forecasting._time_grid",
    # These use their fitted arrays through NumPy alone, which checks every index.
    "ColumnTransformer": "sklearn.compose",
    "FeatureUnion": "sklearn.pipeline",
    "FunctionTransformer": "sklearn.preprocessing",
    "LabelEncoder": "sklearn.preprocessing",
    "LinearDiscriminantAnalysis": "sklearn.discriminant_analysis",
    "make_column_selector": "sklearn.compose",
    "MaxAbsScaler": "sklearn.preprocessing",
    "MinMaxScaler": "sklearn.preprocessing",
    "MissingIndicator": "sklearn.impute",
    "OrdinalEncoder": "sklearn.preprocessing",
    "PCA": "sklearn.decomposition",
    "Pipeline": "sklearn.pipeline",
    "RobustScaler": "sklearn.preprocessing",
    "SimpleImputer": "sklearn.impute",
    "StandardScaler": "sklearn.preprocessing",
    "TargetEncoder": "sklearn.preprocessing",
    # This one builds a sparse matrix, so `_validation` checks its indices.
    "OneHotEncoder": "sklearn.preprocessing",
    # The searches (see `_searches`), and the splitters that a `cv` parameter may hold.
    "GridSearchCV": "sklearn.model_selection",
    "HalvingGridSearchCV": "sklearn.model_selection._search_successive_halving",
    "HalvingRandomSearchCV": "sklearn.model_selection._search_successive_halving",
    "RandomizedSearchCV": "sklearn.model_selection",
    "GroupKFold": "sklearn.model_selection",
    "KFold": "sklearn.model_selection",
    "ShuffleSplit": "sklearn.model_selection",
    "StratifiedGroupKFold": "sklearn.model_selection",
    "StratifiedKFold": "sklearn.model_selection",
    "StratifiedShuffleSplit": "sklearn.model_selection",
    "TimeSeriesSplit": "sklearn.model_selection",
}


def get_saved_class(name: str) -> type | None:
    """Return the class that is saved under `name`, or None."""
    return getattr(import_module(SAVED_CLASSES[name]), name) if name in SAVED_CLASSES else None
