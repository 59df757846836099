import numpy as np
import pytest

from jaxstyle import InputError
from jaxstyle.controls import Controls


def test_array_values_become_built_in_types():
    controls = Controls(grid=np.array([3, 1]), blend=np.array(0.25, "f4"), tileable=np.True_)
    assert repr((controls.grid, controls.blend, controls.tileable)) == "((3, 1), 0.25, True)"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("translate", np.array(0.5), "translate takes 2 values, got 0.5"),
        ("weights", [], "weights takes one or more values, got []"),
        ("blend", 1.5, "blend must be in [0, 1], got 1.5"),
        ("rotate", float("nan"), "rotate must be a finite number, got nan"),
        ("size", 1.5, "size must be an integer, got 1.5"),
        ("seams", "none", "seams must be one of soft, hard, got 'none'"),
    ],
)
def test_error_names_the_parameter_and_its_value(name, value, message):
    with pytest.raises(InputError) as raised:
        Controls(**{name: value})
    assert (str(raised.value), raised.value.parameter) == (message, name)
