"""Format a tree as text, with column names, categories and labels, and with multiway splits restored."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tanoak._model.forest import CONTINUES, IN_SET, LEAF, MISSING_LEFT, Forest, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Bools, Floats
from tanoak.tables.encoding._targets import format_label
from tanoak.tables.encoding._values import format_datetime

#: Deeper rules state their depth instead of indenting further, which keeps the text size linear.
_MAX_INDENT = 40
#: A larger category set is printed as its complement, if that is shorter.
_MAX_LISTED_CATEGORIES = 5


class NodeDescription(NamedTuple):
    """The display text of one node."""

    depth: int
    #: The split column of the parent, and the condition that leads here; both empty at the root.
    column: str
    condition: str
    #: What the node predicts, and from how many rows.
    prediction: str
    #: Whether the node is a leaf or is at the depth limit.
    is_terminal: bool


class _Branch(NamedTuple):
    """The feature values that go to one child of a split."""

    node: int
    low: float  #: Exclusive.
    high: float
    #: The categories; None for a feature that is split by threshold.
    mask: Bools | None
    includes_missing: bool


def describe_nodes(
    schema: Schema, forest: Forest, max_depth: int | None, show_missing: bool
) -> list[NodeDescription]:
    """Describe the nodes of the first tree of `forest` in preorder."""
    tree, values = forest.get_tree(0), compute_node_statistics(forest, 0).values
    nodes = []
    stack = [(0, 0, "", "")]
    while stack:
        node, depth, name, condition = stack.pop()
        is_leaf = tree.child[node] == LEAF
        is_terminal = is_leaf or depth == max_depth
        prediction = _format_prediction(
            schema, values[node], int(tree.n_rows[node]), is_terminal and not is_leaf
        )
        nodes.append(NodeDescription(depth, name, condition, prediction, bool(is_terminal)))
        if not is_terminal:
            column = schema.columns[tree.feature[node]]
            branches = reversed(list(_iterate_branches(tree, node, column, show_missing)))
            stack += [
                (branch.node, depth + 1, column.name, _format_condition(column, branch))
                for branch in branches
            ]
    return nodes


def format_rules(nodes: list[NodeDescription]) -> str:
    """Format node descriptions as indented lines."""
    lines = []
    for node in nodes[1:]:
        indent = "|   " * min(node.depth - 1, _MAX_INDENT)
        depth = f"[depth {node.depth}] " if node.depth - 1 > _MAX_INDENT else ""
        lines.append(
            f"{indent}{depth}{node.column} {node.condition}" + (f": {node.prediction}" * node.is_terminal)
        )
    return "\n".join(lines) or nodes[0].prediction


def _iterate_branches(tree: Tree, split: int, column: Column, show_missing: bool) -> Iterator[_Branch]:
    mask = np.ones(len(column.categories), bool) if column.is_nominal else None
    stack = [_Branch(split, -math.inf, math.inf, mask, show_missing)]
    while stack:
        branch = stack.pop()
        node = branch.node
        if node != split and (tree.child[node] == LEAF or not tree.flags[node] & CONTINUES):
            yield branch
            continue
        threshold, missing_left = float(tree.threshold[node]), bool(tree.flags[node] & MISSING_LEFT)
        _, low, high, mask, has_missing = branch
        left = _Branch(tree.child[node], low, min(threshold, high), None, has_missing and missing_left)
        right = _Branch(left.node + 1, max(threshold, low), high, None, has_missing and not missing_left)
        if mask is not None:
            codes = np.arange(len(mask), dtype=np.uint64)
            goes_left = codes <= threshold
            if tree.flags[node] & IN_SET:
                goes_left = (tree.sets[int(threshold) :][codes // 64] >> (codes % 64)) % 2 == 1
            left, right = left._replace(mask=mask & goes_left), right._replace(mask=mask & ~goes_left)
        stack += [right, left]


def _format_condition(column: Column, branch: _Branch) -> str:
    if branch.mask is not None:
        if branch.mask.all() and not branch.includes_missing:
            return "is present"
        condition = _format_category_set(column, branch.mask)
    elif branch.low == -math.inf and branch.high == math.inf:
        return "is present"
    elif branch.low >= branch.high:
        condition = ""
    elif column.unit == "bool":
        condition = f"= {branch.low >= 0}"
    else:
        bounds = (">", branch.low), ("<=", branch.high)
        condition = " and ".join(
            f"{operator} {_format_threshold(column, threshold)}"
            for operator, threshold in bounds
            if math.isfinite(threshold)
        )
    if not condition:
        return "is missing"
    return f"{condition} or missing" if branch.includes_missing else condition


def _format_category_set(column: Column, mask: Bools) -> str:
    count = int(mask.sum())
    by_exclusion = count > max(_MAX_LISTED_CATEGORIES, len(mask) // 2) and count < len(mask)
    names = [str(column.categories[code]) for code in np.flatnonzero(mask != by_exclusion).tolist()]
    if count < 2:
        return "".join(f"= {name}" for name in names)
    return f"{'not in' if by_exclusion else 'in'} {{{', '.join(names)}}}"


def _format_threshold(column: Column, threshold: float) -> str:
    """Format `threshold` in full precision, so that the printed rule equals the applied rule."""
    value = column.decode_value(threshold)
    if column.ordered:
        return str(value)
    return format_datetime(value) if isinstance(value, np.datetime64) else repr(value).removesuffix(".0")


def _format_prediction(schema: Schema, values: Floats, n_rows: int, is_truncated: bool) -> str:
    details = [f"{n_rows:,} row{'s' * (n_rows != 1)}", *["split further"] * is_truncated]
    if not schema.classes:
        return f"{', '.join(f'{value:.6g}' for value in values)} ({', '.join(details)})"
    outputs = np.split(values, np.cumsum([len(labels) for labels in schema.classes])[:-1])
    predicted_labels = [
        format_label(labels[proba.argmax()]) for labels, proba in zip(schema.classes, outputs, strict=True)
    ]
    confidence = "/".join(f"{proba.max():.0%}" for proba in outputs)
    return f"{', '.join(predicted_labels)} ({confidence} of {', '.join(details)})"
