"""Fit and predict on a Dask cluster, and merge forests. Dask is optional, and is imported on first use."""

from tanoak.distributed.connection import connect
from tanoak.distributed.fitting import fit
from tanoak.distributed.merging import merge
from tanoak.distributed.predicting import predict

__all__ = ["connect", "fit", "merge", "predict"]
