"""Plot a tree from left to right, one row per leaf, so that labels never overlap."""

import textwrap
from typing import TYPE_CHECKING

from tanoak.estimators._tree_text import NodeDescription

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEAVES = 400
_MAX_COLUMNS = 60
_LABEL_WIDTH = 30
#: In inches. There is one column per depth.
_COLUMN_WIDTH, _ROW_HEIGHT = 2.3, 0.55


def plot_nodes(nodes: list[NodeDescription], ax: "Axes | None") -> "Axes":
    """Plot `nodes` on `ax`, or on a new figure that is sized to fit them."""
    n_leaves, n_columns = sum(node.is_terminal for node in nodes), max(node.depth for node in nodes) + 1
    if n_leaves > _MAX_LEAVES or n_columns > _MAX_COLUMNS:
        raise ValueError(
            f"The plot would have {n_leaves:,} leaves and depth {n_columns - 1:,}, but the limits are "
            f"{_MAX_LEAVES} and {_MAX_COLUMNS - 1}. Lower max_depth, or use rules()."
        )
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(
            figsize=(_COLUMN_WIDTH * n_columns, _ROW_HEIGHT * n_leaves + 0.4), layout="constrained"
        )
    # In reverse preorder, the children of a node get their rows first; they are kept by depth.
    pending_rows: list[list[float]] = [[] for _ in range(n_columns + 1)]
    next_row = 0
    for node in reversed(nodes):
        children, pending_rows[node.depth + 1] = pending_rows[node.depth + 1], []
        row = (children[0] + children[-1]) / 2 if children else next_row
        next_row += node.is_terminal
        pending_rows[node.depth].append(row)
        for child in children:
            x = [node.depth, node.depth + 0.5, node.depth + 0.5, node.depth + 1]
            ax.plot(x, [row, row, child, child], color="0.6", linewidth=1, zorder=1)
        box = {
            "boxstyle": "round",
            "facecolor": "#dcecd5" if node.is_terminal else "white",
            "edgecolor": "0.6",
        }
        ax.text(
            node.depth, row, _format_label(node), ha="center", va="center", size=8, bbox=box, parse_math=False
        )
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(-0.6, n_leaves - 0.4))
    ax.set_axis_off()
    return ax


def _format_label(node: NodeDescription) -> str:
    rule = textwrap.wrap(f"{node.column} {node.condition}", _LABEL_WIDTH, max_lines=2, placeholder=" ...")
    return "\n".join([*rule, node.prediction.replace(", split further)", ") ...")])
