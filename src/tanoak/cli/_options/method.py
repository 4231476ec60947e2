"""The method and preprocessing options, and their conversion to an estimator or pipeline."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from tanoak.cli._options.forest import ForestOptions

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from tanoak.tables._dataset import TableDataset

_Flag = Annotated[bool, Parameter(show_default=False)]
_CLASS_PREFIXES = {
    "auto": "AutoForest",
    "pca": "PCAForest",
    "autoencoder": "AutoencoderForest",
    "feature-cluster": "FeatureClusterForest",
    "eliminate": "EliminationForest",
}


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """Methods that extend a forest, and preprocessing steps, which run in the order listed.

    Parameters
    ----------
    method
        auto blends forests and boosted trees, and is the most accurate. The others add a step before one
        forest: principal components, an autoencoder, or one of two feature selectors.
    as_published
        Use the hyperparameters from the method's paper.
    time_budget
        For --method auto: the approximate time limit in seconds.
    variance
        For --method pca: the fraction of the variance to retain. By default 0.98.
    despike
        Replace values that deviate sharply from the preceding ones. Requires rows in time order.
    spectra
        Treat the numeric columns as a spectrum, and normalize it by its median or its continuum.
    bin
        Average this many adjacent wavelengths of a spectrum.
    fill_gaps
        Replace missing values with the column mean. A forest does not require this.
    zscore
        Scale each numeric column to mean 0 and standard deviation 1. A forest does not require this.
    """

    method: Literal["auto", "pca", "autoencoder", "feature-cluster", "eliminate"] | None = None
    as_published: _Flag = False
    time_budget: float | None = None
    variance: float | None = None
    despike: _Flag = False
    spectra: Literal["median", "continuum"] | None = None
    bin: int | None = None
    fill_gaps: _Flag = False
    zscore: _Flag = False

    def create_estimator(self, forest: ForestOptions, dataset: "TableDataset") -> "BaseEstimator":
        """Return the unfitted forest or method, in a pipeline if there are preprocessing steps."""
        self._validate_options(forest)
        model = self._create_predictor(forest, dataset)
        if not (self.despike or self.spectra or self.bin or self.fill_gaps or self.zscore):
            return model
        from sklearn.pipeline import Pipeline

        return Pipeline([*self._create_preprocessing_steps(dataset), ("model", model)])

    def _validate_options(self, forest: ForestOptions) -> None:
        if self.time_budget is not None and self.method != "auto":
            raise ValueError(f"--time-budget {self.time_budget:g} requires --method auto.")
        if self.variance is not None and self.method != "pca":
            raise ValueError(f"--variance {self.variance:g} requires --method pca.")
        if self.as_published and self.method in (None, "auto"):
            raise ValueError(
                "--as-published requires --method pca, autoencoder, feature-cluster or eliminate."
            )
        if forest.monotonic and (self.method or self.spectra or self.bin):
            raise ValueError("--monotonic cannot be combined with --method, --spectra or --bin.")
        if self.bin is not None and self.bin < 1:
            raise ValueError(f"--bin {self.bin} must be at least 1.")

    def _create_predictor(self, options: ForestOptions, dataset: "TableDataset") -> "BaseEstimator":
        forest = options.create_forest(dataset.task, dataset.X.column_names, dataset.y)
        if self.method is None:
            return forest
        suffix = "Regressor" if dataset.task == "regression" else "Classifier"
        method_class = getattr(import_module("tanoak.methods"), _CLASS_PREFIXES[self.method] + suffix)
        params: dict[str, object] = {"random_state": options.seed, "n_jobs": options.threads}
        default_options = ForestOptions(seed=options.seed, threads=options.threads)
        if self.method == "auto":
            if replace(options, class_weight=None, calibrate=None) != default_options:
                raise ValueError(
                    "--method auto accepts no forest options except --class-weight, --no-calibrate, --seed "
                    "and --threads."
                )
            if options.class_weight == "balanced_subsample":
                raise ValueError("--method auto has no balanced_subsample. Use --class-weight balanced.")
            if dataset.task == "classification":
                params["class_weight"] = forest.get_params()["class_weight"]
                params["calibrate"] = options.calibrate is not False
            return method_class(time_budget=self.time_budget, **params)
        if self.variance is not None:
            params["variance"] = self.variance
        model = (method_class.as_published if self.as_published else method_class)(**params)
        if options == default_options:
            return model
        if getattr(model, "autoencoder", None) is not None:
            model.autoencoder.set_params(device=getattr(forest, "device", "cpu"))
        if model.forest is not None and type(model.forest) is type(forest):
            # Override only the published parameters that an option changes.
            defaults = type(forest)().get_params()
            overrides = {
                name: value for name, value in forest.get_params().items() if value != defaults[name]
            }
            forest = model.forest.set_params(**overrides)
        return model.set_params(forest=forest)

    def _create_preprocessing_steps(self, dataset: "TableDataset") -> list[tuple[str, "BaseEstimator"]]:
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import StandardScaler

        from tanoak.features import OnNumbers, SpectrumNormalizer, SpikeFilter

        steps: list[tuple[str, BaseEstimator]] = []
        features, date_parts = dataset.X.column_names, list(dataset.read_config.parts)
        if self.despike:
            time = dataset.read_config.time
            if dataset.times is None or (time is not None and time not in features):
                raise ValueError(
                    "--despike requires a time order. Add --time rows if the file is sorted by time, "
                    "or --time COLUMN with a column that is not dropped."
                )
            steps.append(("despike", SpikeFilter(time=time, ignore=date_parts)))
        if self.spectra or self.bin:
            flux_columns = set(dataset.file.flux_columns)
            ignored = sorted(set(features) - flux_columns) if flux_columns else date_parts
            normalizer = SpectrumNormalizer(self.spectra or "none", bin_size=self.bin or 1)
            steps.append(("spectra", OnNumbers(normalizer, ignored)))
        if self.fill_gaps:
            steps.append(("fill_gaps", OnNumbers(SimpleImputer(keep_empty_features=True))))
        if self.zscore:
            steps.append(("zscore", OnNumbers(StandardScaler())))
        return steps
