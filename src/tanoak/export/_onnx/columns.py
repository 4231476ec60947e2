"""The tables that pass between the steps of a model, and the graph inputs from which they start.

An input has no type until a step reads it, because a step such as `ColumnTransformer` records none.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import helper

from tanoak._model.schema import Column, Schema
from tanoak.export._common import ExportError
from tanoak.export._onnx.graph import GraphBuilder, Tensor, concatenate_columns, get_element_type
from tanoak.export._onnx.session_inputs import INPUT_DTYPES, InputType, format_input_metadata, get_input_type


class GraphColumn(NamedTuple):
    """One column of a matrix in the graph, or one of the model's inputs."""

    #: None for an input.
    matrix: Tensor | None
    position: int
    #: The type of the elements of `matrix`.
    type: InputType = "number"
    #: The format in which the next step would receive the values. scikit-learn's rounding depends on it.
    is_float32: bool = False
    is_sparse: bool = False


type GraphTable = list[GraphColumn]


def split_columns(
    matrix: Tensor, width: int, is_float32: bool = False, is_sparse: bool = False
) -> GraphTable:
    """Return the columns of a float64 matrix."""
    return [GraphColumn(matrix, index, "number", is_float32, is_sparse) for index in range(width)]


class TableReader:
    """Reads columns as tensors, and records how each input was read."""

    def __init__(self, schema: Schema, input_names: list[str], dtype: np.dtype) -> None:
        self._schema, self._dtype = schema, dtype
        self.input_names = input_names
        self.graph = GraphBuilder([*self.input_names, "X"])
        self.inputs = [self._create_input(index) for index in range(len(self.input_names))]
        #: The encoding of each input that a step has read, by position.
        self._declared: dict[int, Column] = {}
        #: Tensors that `finish_graph` defines, each as the float64 matrix of the inputs at these positions.
        self._matrices: dict[tuple[int, ...], Tensor] = {}
        #: The positions of inputs that are parsed by a step's `read_config`, and that configuration.
        self.parsers: list[tuple[list[int], dict[str, object]]] = []

    def declare_schema(self, table: GraphTable, schema: Schema) -> None:
        """Give each input in `table` that has no type yet the type of its column in `schema`."""
        for source, column in zip(table, schema.columns, strict=True):
            self.declare_column(source, column)

    def add_input(self, preferred_name: str) -> GraphColumn:
        """Return a new input."""
        self.input_names.append(self.graph.reserve_name(preferred_name))
        return self._create_input(len(self.input_names) - 1)

    def declare_column(self, source: GraphColumn, column: Column) -> InputType:
        """Return the type of `source`. An input that no step has read gets the type that `column` needs."""
        if source.matrix is not None:
            return source.type
        name = self.input_names[source.position]
        if source.position not in self._declared:
            self._declared[source.position] = column if column.name == name else replace(column, name=name)
        return get_input_type(self._declared[source.position])

    def read_column(self, source: GraphColumn, column: Column) -> Tensor:
        """Return `source` as a matrix of one column, in the type that `column` needs."""
        if (input_type := get_input_type(column)) == "number":
            self.declare_column(source, column)
            return self.read_numbers([source])
        self._require_type(source, column, input_type)
        return source.matrix or Tensor(self.graph, self.input_names[source.position])

    def read_numbers(self, table: GraphTable) -> Tensor:
        """Return numeric columns as a float64 matrix."""
        positions_by_matrix: dict[Tensor | None, list[int]] = {}
        for source in table:
            self._require_type(source, Column(self.get_input_name(source)), "number")
        # Each run of columns from one matrix costs one operator, so interleaved columns are grouped first.
        for index, source in enumerate(table):
            positions_by_matrix.setdefault(source.matrix, []).append(index)
        blocks = [
            self._read_block(matrix, tuple(table[index].position for index in indices))
            for matrix, indices in positions_by_matrix.items()
        ]
        order = np.concatenate(list(positions_by_matrix.values()))
        matrix = concatenate_columns(blocks)
        return matrix if (np.diff(order) > 0).all() else matrix.take(np.argsort(order))

    def finish_graph(self) -> str:
        """Add the inputs to the graph, and return their description for `build_onnx_inputs`."""
        names, has_names = self.input_names, self._schema.has_names
        types = {position: get_input_type(column) for position, column in sorted(self._declared.items())}
        # A named input that no step reads may have any type, so it cannot be part of a numeric matrix.
        is_matrix = set(types.values()) == {"number"} and (len(types) == len(names) or not has_names)
        if is_matrix:
            self._add_graph_input("X", "number", len(names))
        else:
            for position, input_type in types.items():
                self._add_graph_input(names[position], input_type, 1)
        self._define_matrices(is_matrix)
        # Columns without names are matched by position, so all of them are described.
        positions = tuple(types if has_names else range(len(names)))
        columns = {i: self._declared.get(i) or Column(names[i], source_type="empty") for i in positions}
        return format_input_metadata(self._schema, columns, self.parsers)

    def _add_graph_input(self, name: str, input_type: InputType, width: int) -> None:
        if not name:
            raise ExportError(
                f"Column {self.input_names.index('')} has an empty name, but an ONNX input requires one. "
                "Rename it and refit."
            )
        element_type = get_element_type(self._dtype if input_type == "number" else INPUT_DTYPES[input_type])
        self.graph.proto.input.append(helper.make_tensor_value_info(name, element_type, ["rows", width]))

    def _define_matrices(self, is_matrix: bool) -> None:
        nodes, names = self.graph.proto.node, self.input_names
        first_node = len(nodes)
        for positions, matrix in self._matrices.items():
            if not is_matrix:
                values = concatenate_columns([Tensor(self.graph, names[position]) for position in positions])
            elif positions == tuple(range(len(names))):
                values = Tensor(self.graph, "X")
            else:
                values = Tensor(self.graph, "X").take(positions)
            values.cast(np.float64)
            nodes[-1].output[0] = matrix.name
        # An operator must follow those that compute its inputs.
        for index in range(len(nodes) - first_node):
            nodes.insert(index, nodes.pop(first_node + index))

    def _create_input(self, position: int) -> GraphColumn:
        return GraphColumn(None, position, is_float32=self._dtype == np.float32)

    def get_input_name(self, source: GraphColumn) -> str:
        return self.input_names[source.position] if source.matrix is None else ""

    def _require_type(self, source: GraphColumn, column: Column, expected: InputType) -> None:
        if (actual := self.declare_column(source, column)) != expected:
            raise ExportError(
                f"Column {self.get_input_name(source) or column.name!r} has the type {actual} in one step of "
                f"model and {expected} in another, but an ONNX tensor has one type. Convert it and refit."
            )

    def _read_block(self, matrix: Tensor | None, positions: tuple[int, ...]) -> Tensor:
        if matrix is not None:
            return matrix.take(positions)
        if positions not in self._matrices:
            self._matrices[positions] = Tensor(self.graph, self.graph.reserve_name())
        return self._matrices[positions]
