"""Forecast the future values of one or many time series."""

from tanoak.forecasting.estimator import ForestForecaster
from tanoak.forecasting.results import Backtest, Forecast

__all__ = ["Backtest", "Forecast", "ForestForecaster"]
