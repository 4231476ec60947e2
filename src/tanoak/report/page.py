"""A report and its rendering to HTML. The template escapes everything except the charts."""

import html
import platform
from dataclasses import dataclass, field
from importlib import metadata, resources

import jinja2

from tanoak._utils.atomic_write import write_atomically
from tanoak._utils.typing import PathLike
from tanoak._version import __version__
from tanoak.report._blocks import Section
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._formatting import format_value

_DEPENDENCIES = ("numpy", "numba", "scipy", "scikit-learn")


@dataclass(repr=False, eq=False)
class Report:
    """A self-contained HTML page with no scripts, which also renders in a notebook.

    Attributes
    ----------
    title : str
        The page heading.
    subtitle : str
        The estimator and the data source.
    command : str or None
        The command line that produced the report.
    key_figures : list of (str, str)
        The formatted value and the label of each figure at the top of the page.
    summary : list of str
        The main results, one sentence each.
    warnings : list of str
        Warnings about the validity of the results.
    sections : list of Section
        The tables and charts.
    provenance : dict of str to str
        The parameters and the seed that reproduce the results.
    columns : object
        The descriptions and the units with which sections label columns.
    """

    title: str
    subtitle: str
    command: str | None
    key_figures: list[tuple[str, str]] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    provenance: dict[str, str] = field(default_factory=dict)
    columns: ColumnLabels = field(default_factory=ColumnLabels)

    @property
    def html(self) -> str:
        """The rendered HTML document."""
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters |= {
            "format_value": format_value,
            "get_kind": lambda block: type(block).__name__.removesuffix("Block").lower(),
        }
        files = resources.files(__package__)
        template, style = (files.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css"))
        versions = [f"tanoak {__version__}", f"Python {platform.python_version()}"]
        versions += [f"{name} {metadata.version(name)}" for name in _DEPENDENCIES]
        return environment.from_string(template).render(
            report=self, style=style, versions=", ".join(versions)
        )

    def save(self, path: PathLike) -> None:
        """Write the HTML document atomically.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        # `command` can contain surrogates from a file name that is not valid UTF-8.
        content = self.html.encode("utf-8", "backslashreplace")
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.summary, *self.warnings])

    def _repr_html_(self) -> str:
        # An iframe isolates the report's CSS from the notebook's.
        style = "width: 100%; height: 50em; border: 0"
        return f'<iframe srcdoc="{html.escape(self.html)}" style="{style}"></iframe>'
