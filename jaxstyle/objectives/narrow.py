"""The narrow VGG: VGG-16 up to relu4_1, distilled to an eighth of its products. It is bundled."""

import functools

import safetensors.numpy

from jaxstyle.assets import NARROW_VGG
from jaxstyle.models.tensors import with_tensors
from jaxstyle.models.vgg import VGGEncoder

NARROW_WIDTHS = (16, 48, 96, 192)


@functools.cache
def load_narrow_vgg() -> VGGEncoder:
    return with_tensors(VGGEncoder(None, widths=NARROW_WIDTHS), safetensors.numpy.load_file(NARROW_VGG), NARROW_VGG)
