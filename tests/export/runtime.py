import jax
import onnx
import onnxruntime

from jaxstyle.export.graph import create_type
from jaxstyle.export.rules import translate
from jaxstyle.export.values import Builder, Value
from jaxstyle.ops.backend import plain

onnxruntime.disable_telemetry_events()


def create_session(model):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def run_model(model, **inputs):
    return create_session(model).run(None, inputs)[0]


def run_function(function, *arrays):
    """Returns the flat results of a JAX function, translated and run in ONNX Runtime."""

    def declare(prefix, values):
        types = (create_type(x.dtype, x.shape) for x in values)
        return [onnx.helper.make_value_info(f"{prefix}{index}", x) for index, x in enumerate(types)]

    with plain():
        jaxpr = jax.make_jaxpr(function)(*arrays)
    graph, inputs = Builder(), declare("input", arrays)
    feeds = {x.name: array for x, array in zip(inputs, arrays, strict=True)}
    results = translate(graph, jaxpr, *(Value.create_dense(name, x.ndim) for name, x in feeds.items()))
    model = graph.build_model(inputs, declare("output", jaxpr.out_avals), list(map(graph.materialize, results)))
    return create_session(model).run(None, feeds)
