import json
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from jaxstyle import InputError, write_image
from jaxstyle.training.config import load_config
from jaxstyle.training.loop import Observer, train
from jaxstyle.training.step import compute_schedule
from tests.helpers import ROOT, build_environment, build_python_command, run_python
from tests.training.toy import ToyTask

SETTINGS = {"steps": 12, "batch_size": 4, "checkpoint_every": 4, "warmup_steps": 2, "learning_rate": 0.03}


def build_command(directory, **changes):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (SETTINGS | changes).items()]
    return ROOT / "tests/training/toy.py", "--config", "ctdp", "--workdir", directory, *flags


def train_toy(directory, observer=None, **changes):
    config = load_config("ctdp")(workdir=str(directory), **SETTINGS | changes)
    return train(config, observer, ToyTask(config))


class MessageRecorder(Observer):
    def __init__(self):
        self.messages = []
        self.on_message = self.messages.append


def read_weights(directory):
    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def read_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    train_toy(directory)
    return directory


@pytest.fixture
def finished(uninterrupted, tmp_path):
    return shutil.copytree(uninterrupted, tmp_path / "run")


def test_a_run_learns_and_fills_its_directory(uninterrupted):
    names = {"checkpoints", "config.json", "loss.png", "metrics.jsonl", "model.safetensors", "previews"}
    assert {path.name for path in uninterrupted.glob("[!.]*")} == names
    assert [row["step"] for row in read_metrics(uninterrupted)] == list(range(1, 13))
    assert read_metrics(uninterrupted)[-1]["loss"] < read_metrics(uninterrupted)[0]["loss"] / 2


def test_sigkill_in_the_middle_of_a_checkpoint(uninterrupted, tmp_path):
    assert run_python(*build_command(tmp_path), TOY_FAULT="kill").returncode == -signal.SIGKILL
    assert len(read_metrics(tmp_path)) == 8
    stderr = run_python(*build_command(tmp_path)).stderr
    assert "resuming at step 4" in stderr and re.search(r"\d ms a step, [\d.]+% of it waiting for data", stderr)
    np.testing.assert_array_equal(read_weights(tmp_path), read_weights(uninterrupted))
    assert read_metrics(tmp_path) == read_metrics(uninterrupted)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(tmp_path, number):
    arguments = build_command(tmp_path, steps=10**6, checkpoint_every=10**6)
    with subprocess.Popen(
        build_python_command(*arguments), env=build_environment(), stderr=subprocess.PIPE, text=True
    ) as child:
        while child.poll() is None and not any(log.stat().st_size for log in tmp_path.glob("metrics.jsonl")):
            time.sleep(0.01)
        with pytest.raises(InputError, match="another run"):
            train_toy(tmp_path)
        child.send_signal(number)
        stderr = child.communicate()[1]
    step = len(read_metrics(tmp_path))
    assert f"saved at step {step}" in stderr and (tmp_path / "checkpoints" / str(step)).is_dir()
    assert "--config ctdp_quick" in stderr


def test_a_changed_field_is_named_and_more_steps_resume(finished):
    with pytest.raises(InputError, match=r"--seed 0, not 1"):
        train_toy(finished, seed=1)
    before = read_metrics(finished)
    assert train_toy(finished, steps=16) == 16 and read_metrics(finished)[:12] == before


def test_the_schedule_warms_up_and_decays():
    factors = compute_schedule(load_config("ctdp")(steps=100, warmup_steps=10), np.array([0, 9, 40, 70, 99]))
    np.testing.assert_allclose(factors, [0.1, 1, 1, 0.5, 1 / 60], 1e-6)


def test_a_full_disk_leaves_the_last_checkpoint_readable(tmp_path):
    train_toy(tmp_path, steps=4)
    before, done = read_weights(tmp_path), run_python(*build_command(tmp_path), TOY_FAULT="full disk")
    assert done.returncode == 2 and "earlier checkpoints are intact" in done.stderr and "Traceback" not in done.stderr
    (tmp_path / "model.safetensors").unlink()
    train_toy(tmp_path, steps=4)
    np.testing.assert_array_equal(read_weights(tmp_path), before)


def test_steps_that_are_not_finite(tmp_path, monkeypatch):
    observer = MessageRecorder()
    monkeypatch.setenv("TOY_FAULT", "some nan")
    train_toy(tmp_path / "some", observer)
    assert len(observer.messages) == sum(not row["finite"] for row in read_metrics(tmp_path / "some")) > 0
    assert np.isfinite(read_weights(tmp_path / "some")).all()
    monkeypatch.setenv("TOY_FAULT", "all nan")
    with pytest.raises(InputError, match="10 steps in a row"):
        train_toy(tmp_path / "all")
    assert np.isfinite(read_weights(tmp_path / "all")).all()


def test_two_devices_give_the_same_result(uninterrupted, tmp_path):
    assert "cpu x2" in run_python(*build_command(tmp_path), JAX_NUM_CPU_DEVICES="2").stderr
    np.testing.assert_allclose(read_weights(tmp_path), read_weights(uninterrupted), atol=1e-4)


def test_two_processes_give_the_same_result(uninterrupted, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cache = tmp_path / ".cache"
    hosts = [
        subprocess.Popen(
            build_python_command(*build_command(tmp_path), "--distributed", address, 2, index),
            env=build_environment(JAXSTYLE_CACHE=str(cache)),
        )
        for index in range(2)
    ]
    try:
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    np.testing.assert_allclose(read_weights(tmp_path), read_weights(uninterrupted), atol=1e-4)
    assert not list(cache.rglob("jit*"))  # one host would resume ahead of the others


def test_a_directory_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match="not a run directory"):
        train_toy(tmp_path)


def test_a_model_without_its_checkpoints_is_left_alone(finished):
    shutil.rmtree(finished / "checkpoints")
    before = {path: path.read_bytes() for path in finished.glob("*.*")}
    for changes in ({}, {"seed": 1}):
        with pytest.raises(InputError, match="trained model but no checkpoint"):
            train_toy(finished, **changes)
    assert before == {path: path.read_bytes() for path in finished.glob("*.*")}


def test_resuming_on_changed_photos_says_so(tmp_path, content_image):
    (photos := tmp_path / "photos").mkdir()
    write_image(photos / "a.png", content_image)
    observer = MessageRecorder()
    for _ in range(2):
        train_toy(tmp_path / "run", observer, steps=1, content=str(photos))
    assert not observer.messages
    write_image(photos / "a.png", content_image // 2)
    train_toy(tmp_path / "run", observer, steps=1, content=str(photos))
    assert len(observer.messages) == 1 and "images of --content have changed" in observer.messages[0]


def test_damaged_lines_of_the_metrics_are_dropped(finished):
    before, lines = read_metrics(finished), (finished / "metrics.jsonl").read_bytes().splitlines()
    damaged = [b'{"step": 1, "lo', b"\xff\0", b"[]", b'{"step": "4"}', b'{"step": 5, "loss": []}', b"[" * 10**5]
    (finished / "metrics.jsonl").write_bytes(b"\n".join(damaged + lines[6:]))
    train_toy(finished, observer := MessageRecorder())
    assert read_metrics(finished) == before[6:] and "dropped 6 damaged lines" in observer.messages[0]


@pytest.mark.parametrize(
    "damage", [b"", b"\xff", b"[1]", b"null", b"{}", {"format_version": "1"}, {"config": []}, {"fingerprints": None}]
)
def test_a_damaged_config_is_named(finished, damage):
    path = finished / "config.json"
    path.write_bytes(json.dumps(json.loads(path.read_text()) | damage).encode() if isinstance(damage, dict) else damage)
    with pytest.raises(InputError, match=r"config.json: damaged .* --start"):
        train_toy(finished)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("pattern", ["*", "default/**/d/*", "default/_METADATA"])
def test_a_truncated_checkpoint_is_moved_and_the_previous_one_resumes(finished, uninterrupted, pattern):
    checkpoint = finished / "checkpoints" / "12"
    for path in filter(Path.is_file, checkpoint.rglob(pattern)):
        truncate(path)
    damaged = {path.relative_to(checkpoint): path.read_bytes() for path in checkpoint.rglob("*") if path.is_file()}
    (finished / "model.safetensors").unlink()
    assert train_toy(finished, observer := MessageRecorder()) == 12
    destination = finished / "damaged-checkpoints" / "12-1"
    assert observer.messages == [f"the checkpoint of step 12 is damaged, and was moved to {destination}"]
    assert all((destination / name).read_bytes() == data for name, data in damaged.items())
    np.testing.assert_array_equal(read_weights(finished), read_weights(uninterrupted))
    assert read_metrics(finished) == read_metrics(uninterrupted)


def test_nothing_moves_if_no_checkpoint_is_readable(finished):
    for path in finished.glob("checkpoints/*/default/manifest.ocdbt"):
        truncate(path)
    with pytest.raises(InputError, match=r"no checkpoint is readable .* --start"):
        train_toy(finished)
    assert {path.name for path in (finished / "checkpoints").iterdir()} == {"8", "12"}


def test_damaged_metadata_of_a_readable_checkpoint_does_not_block_the_next_one(finished):
    for path in finished.glob("checkpoints/*/_CHECKPOINT_METADATA"):
        truncate(path)
    assert train_toy(finished, steps=13) == 13
    assert {path.name for path in (finished / "checkpoints").iterdir()} == {"12", "13"}


@pytest.mark.parametrize("name", ["toy", "toy-39becaf"])
def test_a_released_run_ends_as_an_uninterrupted_one(released, uninterrupted, name):
    assert len(read_metrics(released / name)) == 5
    fields = json.loads((released / name / "config.json").read_text())["config"]
    config = load_config("ctdp")(**fields | {"workdir": str(released / name)})
    train(config, observer := MessageRecorder(), ToyTask(config))
    np.testing.assert_allclose(read_weights(released / name), read_weights(uninterrupted), atol=1e-4)
    assert not observer.messages
