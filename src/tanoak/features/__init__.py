"""Feature extraction, cleaning and selection for tables with categorical columns and missing values."""

from tanoak.features import _stages  # noqa: F401  (registers the transformers with `tanoak.analysis`)
from tanoak.features.autoencoder import SparseDenoisingAutoencoder
from tanoak.features.boruta import BorutaSelector
from tanoak.features.column_clusters import FeatureClusterSelector
from tanoak.features.components import PrincipalComponents
from tanoak.features.elimination import OOBFeatureEliminator
from tanoak.features.fuzzy import FuzzyCMeans
from tanoak.features.preparation import OnNumbers
from tanoak.features.spectra import SpectrumNormalizer
from tanoak.features.spikes import SpikeFilter
from tanoak.features.table_preparer import TablePreparer

__all__ = [
    "BorutaSelector",
    "FeatureClusterSelector",
    "FuzzyCMeans",
    "OOBFeatureEliminator",
    "OnNumbers",
    "PrincipalComponents",
    "SparseDenoisingAutoencoder",
    "SpectrumNormalizer",
    "SpikeFilter",
    "TablePreparer",
]
