"""Build an ONNX graph from array expressions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from tanoak._utils.arrays import Array
from tanoak.export._common import ExportError

ML_DOMAIN = "ai.onnx.ml"
#: The size limit of a Protocol Buffers message, and therefore of an ONNX model.
MAX_BYTES = 2**31

#: A Python float is a float64 constant, and an int an int64 one. ONNX converts no types implicitly.
type Operand = Tensor | Array | np.generic | float | str


def get_element_type(dtype: DTypeLike) -> int:
    """Return the ONNX element type of a NumPy dtype. Strings have the dtype `object`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class GraphBuilder:
    """Collects operators and constants, and gives each result a unique name."""

    def __init__(self, input_names: Iterable[str]) -> None:
        self.proto = onnx.GraphProto(name="tanoak")
        #: The graph or loop body that receives new operators.
        self._scope = self.proto
        self._used_names = set(input_names)
        self._counter = itertools.count()
        self._byte_count = 0

    def reserve_name(self, preferred_name: str = "") -> str:
        name = preferred_name or f"t{next(self._counter)}"
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def reserve_bytes(self, byte_count: int) -> None:
        """Add to the estimated size of the model, and raise ExportError if that exceeds the limit."""
        self._byte_count += byte_count
        if self._byte_count > MAX_BYTES:
            raise ExportError(
                f"model would take at least {self._byte_count / 1e9:.1f} GB, but an ONNX model can be at "
                "most 2 GB. Lower n_estimators, or raise min_samples_leaf."
            )

    def add_constant(self, value: ArrayLike) -> Tensor:
        array, name = np.asarray(value, object if isinstance(value, str) else None), self.reserve_name()
        self.reserve_bytes(array.nbytes)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(self, name)

    def add_node(
        self, operator: str, operands: Sequence[Operand], output_count: int = 1, **attributes: object
    ) -> onnx.NodeProto:
        """Add an operator. `name` and `domain` are fields of the node; other keywords are its attributes."""
        inputs = [(item if isinstance(item, Tensor) else self.add_constant(item)).name for item in operands]
        outputs = [self.reserve_name() for _ in range(output_count)]
        self._scope.node.append(helper.make_node(operator, inputs, outputs, **attributes))  # type: ignore[arg-type]
        node: onnx.NodeProto = self._scope.node[-1]
        return node

    def add_output(self, preferred_name: str, matrix: Tensor, dtype: DTypeLike, width: int | None) -> None:
        """Add a matrix as an output, or its only column as a vector if `width` is None."""
        name, source = self.reserve_name(preferred_name), matrix if width else matrix.take(0)
        self.proto.node.append(helper.make_node("Identity", [source.name], [name]))
        shape: list[str | int] = ["rows", width] if width else ["rows"]
        self.proto.output.append(helper.make_tensor_value_info(name, get_element_type(dtype), shape))

    def remove_unused_nodes(self) -> None:
        """Remove the operators and constants that no output depends on."""
        required = {output.name for output in self.proto.output}
        for index in reversed(range(len(self.proto.node))):
            node = self.proto.node[index]
            if required.isdisjoint(node.output):
                del self.proto.node[index]
            else:
                body = [inner for attribute in node.attribute for inner in attribute.g.node]
                required.update(name for operator in (node, *body) for name in operator.input)
        for index in reversed(range(len(self.proto.initializer))):
            if self.proto.initializer[index].name not in required:
                del self.proto.initializer[index]

    def add_loop(self, count: int, matrix: Tensor, update: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply `update` to a float64 matrix `count` times. The graph stores its operators once."""
        counter, condition, state = (Tensor(self, self.reserve_name()) for _ in range(3))
        body = self._scope = onnx.GraphProto(name=self.reserve_name())
        outputs = condition.apply("Identity"), update(state).apply("Identity")
        self._scope = self.proto
        types = {counter: (np.int64, []), condition: (np.bool_, []), state: (np.float64, [None, None])}
        types |= {outputs[0]: types[condition], outputs[1]: types[state]}
        for tensor, (dtype, shape) in types.items():
            declaration = helper.make_tensor_value_info(tensor.name, get_element_type(dtype), shape)
            (body.output if tensor in outputs else body.input).append(declaration)
        return self.add_constant(count).apply("Loop", True, matrix, body=body)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph, usually a matrix with one row per sample. Each operation adds an operator."""

    graph: GraphBuilder
    name: str

    def apply(self, operator: str, *operands: Operand, **attributes: object) -> Tensor:
        """Return the result of an operator whose first input is this tensor."""
        return Tensor(self.graph, self.graph.add_node(operator, [self, *operands], 1, **attributes).output[0])

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", other)

    def __mod__(self, other: int) -> Tensor:
        return self.apply("Mod", other)

    def __floordiv__(self, other: int) -> Tensor:
        # Div truncates integers toward zero.
        return (self - self % other) / other

    def __matmul__(self, other: Array) -> Tensor:
        return self.apply("MatMul", other.astype(np.float64))

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply("Less", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.apply("Greater", other)

    def __and__(self, other: Operand) -> Tensor:
        return self.apply("And", other)

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def equals(self, other: Operand) -> Tensor:
        return self.apply("Equal", other)

    def is_nan(self) -> Tensor:
        return self.apply("IsNaN")

    def where(self, if_true: Operand, if_false: Operand) -> Tensor:
        """Select elementwise by this boolean tensor."""
        return self.apply("Where", if_true, if_false)

    def fill_nan(self, value: Operand) -> Tensor:
        return self.is_nan().where(value, self)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        """Clip to bounds that may differ by column. Unlike Min and Max in some runtimes, this keeps NaN."""
        return (self < low).where(low, (self > high).where(high, self))

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self.apply("Cast", to=get_element_type(dtype))

    def round_to_float32(self) -> Tensor:
        """Return the nearest float32 values, as float64."""
        return self.cast(np.float32).cast(np.float64)

    def take(self, indices: ArrayLike) -> Tensor:
        """Return ``self[:, indices]``."""
        return self.apply("Gather", np.asarray(indices, np.int64), axis=1)

    def look_up(self, table: Array) -> Tensor:
        """Return ``table[self]``."""
        return self.graph.add_constant(table).apply("Gather", self)

    def sum_last_axis(self) -> Tensor:
        """Sum over the last axis, which keeps the length 1."""
        return self.apply("ReduceSum", np.array([-1]))

    def sort_last_axis(self, length: Operand) -> tuple[Tensor, Tensor]:
        """Return the stably sorted values and their indices. `length` is a vector of one element."""
        values, indices = self.graph.add_node("TopK", [self, length], 2, largest=0).output
        return Tensor(self.graph, values), Tensor(self.graph, indices)


def concatenate_columns(matrices: Sequence[Tensor]) -> Tensor:
    """Return ``np.hstack(matrices)``."""
    return matrices[0].apply("Concat", *matrices[1:], axis=1) if len(matrices) > 1 else matrices[0]
