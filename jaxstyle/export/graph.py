"""An ONNX graph under construction. It folds constants, and computes nothing twice."""

import hashlib
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np
import onnx
from jax.typing import DTypeLike
from onnx import NodeProto, TypeProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

type Tensor = str | np.ndarray  # a name in the graph, or a constant

_OPSET, _IR_VERSION = 18, 8
_MAX_FOLDED_SIZE = 2**16  # elements, beyond those that the size of a node's inputs allows


def to_int64(values: object) -> np.ndarray:
    return np.array(values, np.int64)


def get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def create_type(dtype: DTypeLike, shape: Iterable[object]) -> TypeProto:
    sizes = [int(size) if isinstance(size, int | np.integer) else str(size) for size in shape]
    return helper.make_tensor_type_proto(get_element_type(dtype), sizes)


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[str, NodeProto] = {}  # by the name of each output, in topological order
        self._constants: dict[str, np.ndarray] = {}
        self._results: dict[str, Tensor] = {}
        self._captures: dict[str, set[str]] = {}  # the outer tensors that each loop's body reads
        self._loop_outputs: list[ValueInfoProto] = []  # ONNX does not infer their shapes

    def _get_name(self, tensor: Tensor) -> str:
        if isinstance(tensor, str):
            return tensor
        name = hashlib.blake2b(f"{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes(), digest_size=8).hexdigest()
        self._constants[name] = tensor
        return name

    def add(self, op_type: str, *inputs: Tensor, **attributes: object) -> Tensor:
        """Returns the output of a node, which is added unless it is constant or already there."""
        names = list(map(self._get_name, inputs))
        key = repr((op_type, names, attributes))
        if key not in self._results:
            output = f"{op_type}_{len(self._results)}"
            node = helper.make_node(op_type, names, [output], output, **attributes)  # type: ignore[arg-type]
            if (folded := self._fold(node)) is None:
                self._nodes[output] = node
            self._results[key] = output if folded is None else folded
        return self._results[key]

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        return self.add("Cast", tensor, to=get_element_type(dtype))

    def _fold(self, node: NodeProto) -> np.ndarray | None:
        """Returns the node's value, if it is known and not much larger than its inputs."""
        if not all(name in self._constants for name in node.input):
            return None
        inputs = {name: self._constants[name] for name in node.input}
        with np.errstate(all="ignore"):  # both sides of a `where` are computed
            result = np.asarray(next(iter(ReferenceEvaluator(node, opsets={"": _OPSET}).run(None, inputs))))
        is_small = result.size <= _MAX_FOLDED_SIZE + 4 * sum(x.size for x in inputs.values())
        return result if is_small or result.dtype == np.uint32 else None  # few runtimes could compute the noise's hash

    def get_inputs(self, tensor: Tensor, op_type: str) -> list[Tensor]:
        """Returns the inputs of the node that produces `tensor`, if that node is an `op_type`."""
        node = self._nodes.get(tensor) if isinstance(tensor, str) else None
        return [self._constants.get(name, name) for name in node.input] if node and node.op_type == op_type else []

    def _get_dependencies(self, node: NodeProto) -> set[str]:
        return {*node.input, *self._captures.get(node.name, ())}

    def add_loop(
        self, initial: Sequence[Tensor], types: Sequence[TypeProto], build_body: Callable[[list[str]], list[Tensor]]
    ) -> list[str]:
        """Adds a Loop, and returns its final state. Nodes that do not depend on the state stay outside it.

        Args:
            initial: whether to run the first iteration, and then the state.
            types: of the state.
            build_body: maps the state to whether to continue and the next state.
        """
        name = f"Loop_{len(self._results)}"
        types = [create_type(np.int64, ()), create_type(bool, ()), *types]
        inputs, results, outputs = (
            [helper.make_value_info(f"{name}_{role}_{index}", x) for index, x in enumerate(types)]
            for role in ("input", "result", "output")
        )
        tensors, varying = build_body([x.name for x in inputs[2:]]), {x.name for x in inputs}
        for output, node in self._nodes.items():
            if varying & self._get_dependencies(node):
                varying.add(output)
        body, self._captures[name] = self._extract(name, inputs, results[1:], tensors, varying)
        names = [x.name for x in outputs[2:]]
        loop = helper.make_node("Loop", ["", *map(self._get_name, initial)], names, name, body=body)
        self._nodes |= dict.fromkeys(names, loop)
        self._loop_outputs += outputs[2:]
        return names

    def _extract(
        self,
        name: str,
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[ValueInfoProto],
        tensors: Sequence[Tensor],
        scope: Container[str],
    ) -> tuple[onnx.GraphProto, set[str]]:
        """Returns a graph of the nodes in `scope` that `tensors` need, and the names that it reads outside `scope`."""
        pairs = zip(tensors, outputs, strict=True)
        nodes = [helper.make_node("Identity", [self._get_name(x)], [output.name], output.name) for x, output in pairs]
        needed = {node.input[0] for node in nodes}
        for output, node in reversed(self._nodes.items()):
            if output in needed and output in scope and node is not nodes[-1]:
                nodes.append(node)
                needed |= self._get_dependencies(node)
        # Each graph has its own constants, since ONNX Runtime does not prepack those of an outer graph.
        weights = [numpy_helper.from_array(x, f"{name}_{key}") for key, x in self._constants.items() if key in needed]
        produced = {output for node in nodes for output in node.output}
        shapes = [x for x in self._loop_outputs if x.name in produced]
        graph = helper.make_graph(nodes[::-1], name, inputs, outputs, weights, value_info=shapes)
        for node in graph.node:
            node.input[:] = [f"{name}_{key}" if key in self._constants else key for key in node.input]
        return graph, {key for key in needed - self._constants.keys() if key not in scope}

    def build_model(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto], tensors: Sequence[Tensor]
    ) -> onnx.ModelProto:
        graph, _ = self._extract("render", inputs, outputs, tensors, self._nodes)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
