"""Batch runs through the command and `stylize_files`, with the real network."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxstyle import Stylizer, read_image, stylize, stylize_files, write_image
from jaxstyle.cli.infer import main
from tests.helpers import DATA, abs_diff, build_environment, build_python_command, run_python

pytestmark = pytest.mark.usefixtures("working_directory")
FLAGS = ["--content", "in", "--style", "style.png", "--output", "out", "--quality", "draft"]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file systems and signals")


def write_images(directory, images):
    for name, image in images.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        write_image(Path(directory, name), image)


def list_results(directory="out"):
    paths = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if path.name not in (".jaxstyle.jsonl", ".jaxstyle.lock"))


def test_the_tree_is_mirrored_for_each_style_past_a_broken_file(content_image, style_image):
    write_images("in", {"a.jpg": content_image, "day 2/b.png": content_image[::-1]})
    Path("in/broken.jpg").write_text("oops"), Path("in/notes.txt").touch()
    calls, styles = [], {"up": style_image, "down": style_image[::-1]}
    report = stylize_files("in", "out", styles, progress=lambda *counts: calls.append(counts))
    assert list_results() == ["down/a.jpg", "down/day 2/b.png", "up/a.jpg", "up/day 2/b.png"]
    assert len(report.written) == 4 and list(report.failed) == [Path("in/broken.jpg")]
    assert calls == [(done, 6) for done in range(7)]
    assert_array_equal(read_image("out/down/day 2/b.png"), stylize(content_image[::-1], style_image[::-1]))


def test_a_reused_name_gets_a_number_unless_overwrite_is_given(content_image, style_image):
    def replace_source(image):
        write_images("in", {"IMG_0001.bmp": image})
        os.utime("in/IMG_0001.bmp", ns=(10**18, 10**18))  # and a BMP's size depends only on its dimensions

    for image in (content_image, content_image[::-1]):
        replace_source(image)
        main(FLAGS)
    assert list_results() == ["IMG_0001-2.bmp", "IMG_0001.bmp"]
    replace_source(255 - content_image)
    main([*FLAGS, "--overwrite"])
    for name, image in zip(list_results(), (255 - content_image, content_image), strict=True):
        assert_array_equal(read_image(f"out/{name}"), stylize(image, style_image))


def test_the_manifest_holds_only_digests(content_image):
    write_images("in", {"client/a.png": content_image})
    main(FLAGS)
    assert re.fullmatch(r'\n\{("\w+": "[0-9a-f]{32}"(, )?)+\}', Path("out/.jaxstyle.jsonl").read_text())


def test_a_manifest_of_commit_39becaf_keeps_its_entries_and_loses_its_paths(capsys):
    shutil.copytree(DATA / "released/batch", ".", dirs_exist_ok=True)
    old_result, flags = Path("out/b.bmp").read_bytes(), ["--content", "private/a.bmp", *FLAGS[2:]]
    main(flags)  # the same bytes, but older code
    assert not re.search(r"private|bmp", Path("out/.jaxstyle.jsonl").read_text())
    assert Path("out/b.bmp").read_bytes() == old_result
    shutil.copy("private/a.bmp", "private/b.bmp")
    main([*flags, "--content", "private/b.bmp", "--overwrite"])
    assert capsys.readouterr().out.split() == ["out/a.bmp", "out/b.bmp"]


@pytest.mark.parametrize("is_earlier_result", [False, True])
def test_the_sheet_never_replaces_a_numbered_result(is_earlier_result, content_image, style_image):
    write_images(".", {"in/a.png": content_image, "other/a.png": content_image[::-1]})
    main(FLAGS)
    other_flags = ["--content", "other", *FLAGS[2:]]
    if is_earlier_result:
        main(other_flags)
    main([*(FLAGS if is_earlier_result else other_flags), "--sheet", "out/a-2.png"])
    assert_array_equal(read_image("out/a-2.png"), stylize(content_image[::-1], style_image))
    assert list_results() == ["a-2-2.png", "a-2.png", "a.png"]


@needs_posix
def test_the_sheet_labels_a_name_with_a_newline(content_image):
    write_images("in", {"a\nb.png": content_image, "c.png": content_image})
    main([*FLAGS, "--sheet", "sheet.png"])
    assert read_image("sheet.png")[130:, :160].min() < 100


@needs_posix
def test_a_fifo_is_ignored_in_a_directory_and_refused_by_name(content_image):
    write_images("in", {"day/a.png": content_image})
    os.mkfifo("in/pipe.jpg"), os.mkfifo("in/day/.jaxstyle.jsonl")
    for flags, status, message in ((FLAGS, 0, "1 written"), (["--content", "in/pipe.jpg"], 2, "not a regular file")):
        done = subprocess.run(
            build_python_command("-m", "jaxstyle", *flags), env=build_environment(), capture_output=True, timeout=120
        )
        assert done.returncode == status and message in done.stderr.decode()


@pytest.mark.skipif(not os.path.exists("/proc"), reason="needs Linux's path length limit of 4,096 bytes")
def test_1100_nested_directories_are_mirrored():
    os.mkdir(directory := "in")
    for _ in range(1100):
        os.mkdir(directory := f"{directory}/d")
    shutil.copy("content.png", directory)
    main(FLAGS)
    assert os.path.isfile(f"out{'/d' * 1100}/content.png")


def test_mask_directories_are_matched_by_stem(capsys, content_image, style_image):
    left = np.broadcast_to(np.arange(158) < 79, (125, 158)).astype(np.float32)
    names = ["a.bmp", "day/a.bmp", "day/b.bmp", "night/a.bmp"]
    write_images("in", dict.fromkeys(names, content_image))
    write_images("in/masks", {"a.png": left, "day/a.png": 1 - left, "b.png": left})

    def run_with_masks():
        with pytest.raises(SystemExit, match="1"):
            main([*FLAGS, "--mask", "in/masks"])
        captured = capsys.readouterr()
        assert "expected one mask named in/masks/night/a.*, found 0" in captured.err
        return captured.out.split()

    assert run_with_masks() == [f"out/{name}" for name in names[:3]]
    for name, mask in zip(names, (left, 1 - left, left), strict=False):
        assert_array_equal(read_image(f"out/{name}"), stylize(content_image, style_image, mask=mask))
    write_image("in/masks/b.png", 1 - left)
    assert run_with_masks() == ["out/day/b.bmp"]


def test_each_source_gets_its_own_detail_mask(monkeypatch, content_image):
    def return_detail_mask(stylizer, image, progress):
        return (
            np.full((1, 1, 3), stylizer.detects_faces, "u1") if stylizer.detail_mask is None else stylizer.detail_mask
        )

    monkeypatch.setattr(Stylizer, "__call__", return_detail_mask)
    write_images(
        ".",
        {"in/a.bmp": content_image, "in/b.bmp": content_image, "masks/a.png": np.eye(4), "masks/b.png": 1 - np.eye(4)},
    )
    for value, expected in (("masks", [255, 0]), ("auto", [1, 1]), ("none", [0, 0])):
        main([*FLAGS, "--quality", "good", "--detail-mask", value])
        assert [read_image(f"out/{name}.bmp")[0, 0, 0] for name in "ab"] == expected


def test_a_directory_of_styles_and_its_sheet(capsys, content_image, style_image):
    write_images("art", {"down.png": style_image[::-1], "up.png": style_image})
    Path("art/broken.jpg").write_text("oops")
    for summary in ("2 written, 0 already done, 1 failed", "0 written, 2 already done, 1 failed"):
        with pytest.raises(SystemExit, match="1"):
            main(["--content", "content.png", "--style", "art", "--sheet", "sheet.png", "--quality", "draft"])
        assert summary in capsys.readouterr().err
        down, up = (read_image(f"content-art/{name}/content.png") for name in ("down", "up"))
        assert_array_equal(up, stylize(content_image, style_image))
        sheet = read_image("sheet.png")
        assert_array_equal(sheet[:125, 3:161], down), assert_array_equal(sheet[:125, 171:329], up)


def test_each_source_directory_and_setting_has_its_own_default_directory(capsys, content_image):
    write_images(".", {"2025/in/a.png": content_image, "2026/in/a.png": content_image})
    for flags in (["2025/in"], ["2026/in"], ["2025/in"], ["2025/in", "--blend", "0"]):
        main(["--quality", "draft", "--style", "style.png", "--content", *flags])
    assert capsys.readouterr().out.split() == [f"in-style{number}/a.png" for number in ("", "-2", "-3")]


# Runs the command and logs each job's device. It is killed within the write whose index is the first argument.
_KILLED_COMMAND = """
import itertools, os, signal, sys, jax
from jaxstyle import Stylizer
from jaxstyle.batch import targets
from jaxstyle.cli.infer import main
kill_index, counter = int(sys.argv.pop(1)), itertools.count()
write_image, stylize = targets.write_image, Stylizer.__call__

def write_or_kill(path, *arguments, **options):
    write_image(path, *arguments, **options)
    if next(counter) == kill_index:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

def log_device(*arguments, **options):
    os.write(2, f"on device {jax.numpy.zeros(1).device.id}\\n".encode())
    return stylize(*arguments, **options)

targets.write_image, Stylizer.__call__ = write_or_kill, log_device
main()
"""


@pytest.fixture
def sources(content_image):
    images = {f"{index:02}.png": np.roll(content_image, 9 * index, 1) for index in range(16)}
    write_images("in", images)
    return images


def check_rerun_finishes(sources, style, capsys):
    finished_count = len(list(Path("out").glob("*.png")))
    assert 0 < finished_count < len(sources)
    main(FLAGS)
    assert f"{len(sources) - finished_count} written, {finished_count} already done" in capsys.readouterr().err
    assert list_results() == list(sources)
    for name, image in sources.items():
        assert abs_diff(read_image(f"out/{name}"), stylize(image, style)).mean() < 1


@needs_posix
def test_two_processes_divide_the_files_and_a_rerun_finishes_for_a_killed_one(sources, style_image, capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    options = {
        "env": build_environment(JAX_COORDINATOR_BIND_ADDRESS=address, JAX_PLATFORMS="cpu"),
        "stdout": subprocess.PIPE,
        "text": True,
    }
    coordinator, survivor = (
        subprocess.Popen(
            build_python_command("-c", _KILLED_COMMAND, kill_index, *FLAGS, "--distributed", address, 2, index),
            **options,
        )
        for index, kill_index in enumerate((4, -1))
    )
    with coordinator, survivor:
        assert re.findall(r"out/(\S+)", survivor.stdout.read()) == list(sources)[1::2]
    assert (coordinator.returncode, survivor.returncode) == (-signal.SIGKILL, 0)
    check_rerun_finishes(sources, style_image, capsys)


@needs_posix
def test_every_local_device_is_used_and_a_rerun_finishes_after_a_kill(sources, style_image, capsys):
    done = run_python("-c", _KILLED_COMMAND, 9, *FLAGS, cwd=".", JAX_NUM_CPU_DEVICES="3")
    assert done.returncode == -signal.SIGKILL and set(re.findall(r"on device (\d)", done.stderr)) == set("012")
    check_rerun_finishes(sources, style_image, capsys)
