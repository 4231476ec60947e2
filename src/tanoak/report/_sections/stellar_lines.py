"""Name the main absorption features of stellar spectra."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Bools, Floats
from tanoak.report._blocks import TableBlock
from tanoak.report._charts import GRAY
from tanoak.report._formatting import Percentage

#: Vacuum wavelengths in Angstrom, at rest, as SDSS and LAMOST calibrate them.
STELLAR_LINES = {
    "Ca II K, H": (3935, 3970),
    "Hδ": (4103,),
    "Ca I": (4228,),
    "G band": (4306,),
    "Hγ": (4342,),
    "Hβ": (4863,),
    "Mg b": (5177,),
    "Na D": (5896,),
    "Hα": (6565,),
    "TiO": (7056, 7090, 7128),
    "Ca II triplet": (8500, 8544, 8665),
}
#: A line's extent in Angstrom, which also covers air wavelengths and radial velocities.
_HALF_WIDTH = 15
_LABEL_SPACING_INCHES = 0.15
_STELLAR_NAME = re.compile(r"(?i)flux|lambda|angstr|å")


def is_stellar_spectrum(name: str, wavelengths: Floats, has_grid: bool) -> bool:
    """Return whether a spectrum with the column `name` is astronomical and in Angstrom.

    Laboratory spectra in nanometres or wavenumbers cover the same numbers, but on a linear grid.
    """
    if has_grid or re.search(r"(?i)nm|cm|hz", name):
        return has_grid
    steps = np.abs(np.diff(np.log(wavelengths)))
    is_logarithmic = np.ptp(np.quantile(steps, [0.1, 0.9])) < 0.1 * np.median(steps) < 1e-4
    is_wide = wavelengths.max() > 1.5 * wavelengths.min()
    return bool(_STELLAR_NAME.search(name) or (is_logarithmic and is_wide))


def name_lines(names: Sequence[str], wavelengths: Floats) -> dict[str, str]:
    """Return the line of each of the features `names` whose wavelength is at one."""
    return {
        names[index]: line
        for line, centers in STELLAR_LINES.items()
        for index in np.flatnonzero(_is_near(wavelengths, centers)).tolist()
    }


def draw_stellar_lines(ax: Axes) -> None:
    """Mark the lines within the limits of `ax`, and name them above it."""
    (low, high), previous = ax.get_xlim(), -np.inf
    spacing = (high - low) * _LABEL_SPACING_INCHES / (0.75 * ax.figure.bbox.width / ax.figure.dpi)
    for name, centers in STELLAR_LINES.items():
        if visible := [center for center in centers if low <= center <= high]:
            for center in visible:
                ax.axvline(center, color=GRAY, linewidth=0.5, linestyle=":", zorder=0)
            previous = max(float(np.mean(visible)), previous + spacing)
            ax.annotate(
                name,
                (np.mean(visible), 1),
                (previous, 1.06),
                ax.get_xaxis_transform(),
                ax.get_xaxis_transform(),
                {
                    "arrowstyle": "-",
                    "color": GRAY,
                    "linewidth": 0.5,
                    "relpos": (0.5, 0),
                    "shrinkB": 0,
                    "patchA": None,
                },
                rotation=90,
                fontsize=8,
                horizontalalignment="center",
                verticalalignment="bottom",
            )


def build_line_table(wavelengths: Floats, importances: Floats) -> TableBlock | None:
    """Tabulate the share of the positive importance that is near each line."""
    if not (total := (importances := np.maximum(importances, 0)).sum()):
        return None
    rows = [
        (
            name,
            ", ".join(map(str, centers)),
            Percentage(importances[mask].sum() / total),
            Percentage(mask.mean()),
        )
        for name, centers in STELLAR_LINES.items()
        if (mask := _is_near(wavelengths, centers)).any()
    ]
    header = "line", "wavelength (Å)", "of importance", "of features"
    caption = f"Share within {_HALF_WIDTH} Å of each line"
    return TableBlock(caption, header, sorted(rows, key=lambda row: -row[2])) if rows else None


def _is_near(wavelengths: Floats, centers: Sequence[int]) -> Bools:
    return np.asarray((np.abs(wavelengths[:, None] - np.array(centers)) <= _HALF_WIDTH).any(axis=1))
