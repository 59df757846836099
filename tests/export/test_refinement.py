import numpy as np
import onnx

import jaxstyle
from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO
from jaxstyle.export.faces import compute_face_mask
from jaxstyle.inference.faces import detect_faces, draw_face_mask
from jaxstyle.io.arrays import resize
from jaxstyle.runtime.rasters import to_raster
from tests.export.runtime import create_session, run_function, run_model
from tests.helpers import abs_diff


def test_refined_file_has_one_input_and_loops(refined):
    model = onnx.load(refined.path)
    inputs = [(x.name, x.shape, x.type) for x in create_session(model).get_inputs()]
    assert inputs == [("content", [1, *refined.content.shape], "tensor(uint8)")]
    assert [node.op_type for node in model.graph.node].count("Loop") == 3  # the faces, and two levels


def test_refined_file_matches_stylize(refined):
    (result,) = run_model(onnx.load(refined.path), content=refined.content[None])
    assert abs_diff(result, refined.expected).mean() < 1
    assert abs_diff(result, jaxstyle.stylize(refined.content, EXAMPLE_PAINTING)).mean() > 5


def test_face_mask_matches_that_of_stylizer():
    portrait = resize(jaxstyle.read_image(EXAMPLE_PHOTO), (256, 256))[:150]
    image = np.hstack([portrait, portrait[:, ::-1]])
    boxes = detect_faces(image)
    (mask,) = run_function(lambda x: compute_face_mask(to_raster(x)).pixels, image)
    assert len(boxes) == 2 and abs_diff(mask, draw_face_mask(boxes, image.shape[:2])).max() < 0.1
