"""The sections of a report and the blocks that they contain. `page.html` has a macro for each block."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

type ChartSize = Literal["small", "half", "wide"]


class TableBlock(NamedTuple):
    """A table. Rows after the first `visible_row_count` are collapsed."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    visible_row_count: int = 25


class MatrixBlock(NamedTuple):
    """A confusion matrix with one row per true class."""

    caption: str
    labels: Sequence[str]
    counts: Sequence[Sequence[float]]


class BarsBlock(NamedTuple):
    """A bar chart. Each row is a name, a value and the formatted value."""

    caption: str
    rows: Sequence[tuple[str, float, str]]


class LegendBlock(NamedTuple):
    """The labels and colors that several charts share."""

    caption: str
    entries: Sequence[tuple[str, str]]


class ChartBlock(NamedTuple):
    """A chart in SVG."""

    caption: str
    svg: str
    size: ChartSize
    #: Replaces a wide chart on a phone, where its text would be too small.
    narrow_svg: str = ""


type Block = TableBlock | MatrixBlock | BarsBlock | LegendBlock | ChartBlock


class Section(NamedTuple):
    """A heading, a description, blocks and footnotes."""

    title: str
    description: str
    blocks: Sequence[Block] = ()
    notes: Sequence[str] = ()
