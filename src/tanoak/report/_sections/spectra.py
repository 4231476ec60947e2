"""Detect features that are the wavelengths of a spectrum, and plot against wavelength."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from tanoak._utils.arrays import Array, Floats
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.analysis.result import add_legend
from tanoak.report._blocks import ChartBlock, TableBlock
from tanoak.report._charts import COLORS, render_chart
from tanoak.report._sections.stellar_lines import (
    build_line_table,
    draw_stellar_lines,
    is_stellar_spectrum,
    name_lines,
)
from tanoak.tables.encoding import EncodedMatrix

_NAME_PATTERN = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")
_MIN_WAVELENGTHS = 50
_MAX_SPECTRA = 300
_MARGIN_INCHES = 0.9


def parse_wavelengths(names: Sequence[str]) -> Floats | None:
    """Return the wavelength in each name, with NaN for other features, or None if there is no spectrum."""
    matches = [_NAME_PATTERN.fullmatch(name) for name in names]
    middle = matches[len(matches) // 2]
    if middle is None:
        return None
    wavelengths = np.array(
        [
            float(match[2]) if match and match.group(1, 3) == middle.group(1, 3) else np.nan
            for match in matches
        ]
    )
    parsed = wavelengths[~np.isnan(wavelengths)]
    is_monotonic = (np.diff(parsed) > 0).all() or (np.diff(parsed) < 0).all()
    if len(parsed) < max(_MIN_WAVELENGTHS, len(names) / 2) or not is_monotonic:
        return None
    # Names such as pixel0 or V1 contain an index, which starts near zero.
    is_index = (parsed == parsed.round()).all() and parsed.min() < _MIN_WAVELENGTHS
    return None if is_index else wavelengths


def describe_spectrum(
    model: BaseEstimator, X: EncodedMatrix, y: Array, importances: Floats
) -> tuple[list[ChartBlock | TableBlock], dict[str, str]]:
    """Plot the median spectra and the importances. Also return the stellar line at each feature with one."""
    if (wavelengths := parse_wavelengths(X.schema.names)) is None:
        return [], {}
    columns, rows = np.flatnonzero(~np.isnan(wavelengths)), sample_row_indices(len(y), _MAX_SPECTRA)
    x, flux = wavelengths[columns], X.table[rows][:, columns]
    flux = np.ma.masked_invalid(flux.toarray() if issparse(flux) else flux)
    classes = [label for label in getattr(model, "classes_", ()) if (y[rows] == label).any()]
    names = [X.schema.names[index] for index in columns]
    is_stellar = is_stellar_spectrum(names[0], x, bool(X.schema.read_config.get("grid")))
    x_label = "wavelength (Å)" if is_stellar else "wavelength"
    by_class = 0 < len(classes) <= len(COLORS)

    def draw_flux(ax: Axes) -> None:
        groups = [flux[y[rows] == label] for label in classes] if by_class else [flux]
        add_legend(
            ax, [ax.plot(x, np.ma.median(group, axis=0), linewidth=0.6)[0] for group in groups], classes
        )
        ax.set(xlabel=x_label, ylabel="flux" if is_stellar else "value", xlim=(x.min(), x.max()))

    def draw_importances(ax: Axes) -> None:
        ax.plot(x, np.maximum(importances[columns], 0), linewidth=0.7)
        ax.set(xlabel=x_label, ylabel="importance", xlim=(x.min(), x.max()), ylim=(0, None))
        if is_stellar:
            draw_stellar_lines(ax)

    caption = "Median spectrum" + " of each class" * by_class
    caption += f", from a random sample of {len(rows):,} rows" * (len(rows) < len(y))
    charts = [
        render_chart(caption, draw_flux, "wide", 2.4, _MARGIN_INCHES),
        render_chart(
            "Importance by wavelength", draw_importances, "wide", 2.4 + 0.8 * is_stellar, _MARGIN_INCHES
        ),
    ]
    if not is_stellar:
        return [*charts], {}
    return [*charts, *filter(None, [build_line_table(x, importances[columns])])], name_lines(names, x)
