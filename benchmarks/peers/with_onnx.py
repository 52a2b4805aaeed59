"""ONNX Runtime, with a session made beforehand for each problem's exact shapes."""

from functools import partial
from operator import itemgetter

import onnxruntime
from onnx import NodeProto, helper, numpy_helper

from benchmarks.peers import as_stored
from rankone.bench.cases import Array, Contender

# Older than onnx's own defaults, which are often ahead of what the runtime reads.
_OPSET, _IR_VERSION = 21, 10
_options = onnxruntime.SessionOptions()


def limit_threads(threads: int) -> None:
    _options.intra_op_num_threads, _options.inter_op_num_threads = threads, 1


def _session(
    nodes: list[NodeProto], inputs: dict[str, Array], constants: dict[str, Array]
) -> Contender:
    element = helper.np_dtype_to_tensor_dtype(next(iter(inputs.values())).dtype)
    graph = helper.make_graph(
        nodes,
        "problem",
        [helper.make_tensor_value_info(name, element, x.shape) for name, x in inputs.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], element, None)],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), _options, ["CPUExecutionProvider"]
    )
    return Contender(partial(session.run, list(nodes[-1].output), inputs), itemgetter(0))


def matmul(a: Array, b: Array, dtype: type | None = None) -> Contender | None:
    if dtype or a.dtype.name not in ("float32", "float64"):
        return None
    if a.ndim == 2 and b.ndim == 1 and not a.flags.c_contiguous and a.flags.f_contiguous:
        a, b = b, a.T  # the runtime's fused Transpose and MatMul is wrong on a vector
    (a, a_axes), (b, b_axes) = as_stored(a), as_stored(b)
    if a.ndim == b.ndim == 2:
        nodes = [helper.make_node("Gemm", ["a", "b"], ["c"], transA=a_axes[0], transB=b_axes[0])]
    else:  # the runtime drops a Transpose that does nothing, and fuses those that it can
        nodes = [
            helper.make_node("Transpose", ["a"], ["left"], perm=a_axes),
            helper.make_node("Transpose", ["b"], ["right"], perm=b_axes),
            helper.make_node("MatMul", ["left", "right"], ["c"]),
        ]
    return _session(nodes, {"a": a, "b": b}, {})


def packed(x: Array, weights: Array) -> Contender:
    """The runtime packs constant weights once."""
    return _session([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, {"w": weights})


def mlp(x: Array, layers: list[tuple[Array, Array, str | None]]) -> Contender:
    nodes: list[NodeProto] = []
    constants: dict[str, Array] = {}

    def apply(operator: str, *inputs: str) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"y{len(nodes)}"]))
        return str(nodes[-1].output[0])

    y = "x"
    for index, (weights, bias, activation) in enumerate(layers):
        constants |= {f"w{index}": weights, f"b{index}": bias}
        y = apply("Gemm", y, f"w{index}", f"b{index}")
        if activation == "silu":
            y = apply("Mul", y, apply("Sigmoid", y))
        elif activation:
            y = apply(activation.title(), y)
    return _session(nodes, {"x": x}, constants)
