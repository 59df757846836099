import json
import re
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from jaxstyle import InputError, stylize, write_image
from jaxstyle.cli.train import main
from jaxstyle.training.config import load_config
from jaxstyle.training.loop import train
from tests.helpers import ROOT, abs_diff, make_quadrants


def read_scalars(path, tag):
    """A record is its length, a checksum, the event and another checksum."""
    data, found = path.read_bytes(), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        found.update((event.step, value.simple_value) for value in event.summary.value if value.tag == tag)
    return found


def test_the_example_trains_its_own_network_and_reports(tmp_path, content_image, capsys):
    write_image(style := tmp_path / ".blue.png", make_quadrants([expected := (40, 90, 200)] * 4))
    main([f"--config={ROOT}/examples/own_task.py", "--steps=40", f"--style={style}", f"--workdir={tmp_path}"])
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert re.findall(r"step (\d+): palette", capsys.readouterr().out) == ["20", "40"]
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert read_scalars(events, "palette") == pytest.approx({row["step"]: row["palette"] for row in rows})
    result = stylize(content_image, model=tmp_path)
    assert abs_diff(result.mean((0, 1)), expected).max() < abs_diff(content_image.mean((0, 1)), expected).max() / 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [("pass", "not None"), ("task = 'ctpd'", "not 'ctpd'"), ("task = int", "subclass"), ("task: type = int", "flag")],
)
def test_a_wrong_task_is_named(tmp_path, line, reason):
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\nimport dataclasses\nfrom jaxstyle.training import config\n"
        f"@dataclasses.dataclass(frozen=True)\nclass Config(config.TrainConfig):\n    {line}\n"
    )
    with pytest.raises(InputError, match=reason):
        train(load_config(str(tmp_path / "mine.py"))(workdir=str(tmp_path / "run")))
