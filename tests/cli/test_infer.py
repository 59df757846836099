import io
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import jaxstyle
from jaxstyle import Stylizer, read_image, stylize, write_image
from jaxstyle.assets import EXAMPLE_PHOTO
from jaxstyle.cli.infer import _build_parser, main
from jaxstyle.cli.request import parse_request
from jaxstyle.cli.sweeps import expand_sweeps
from jaxstyle.io.clips import open_clip
from tests.helpers import ROOT, abs_diff, build_environment, build_python_command, run_python

pytestmark = pytest.mark.usefixtures("working_directory")
INPUT_FILES = ["content.png", "style.png"]


def run_draft(*flags, content="content.png", style="style.png"):
    main(["--quality", "draft", "--content", content, *(["--style", style] if style else []), *flags])


def test_the_defaults_refine_the_example():
    done = run_python(ROOT / "infer.py", "--size", 128, cwd=".")
    assert (done.returncode, done.stdout) == (0, "astronaut-cafe_terrace.jpg\n")
    assert re.fullmatch(r"device: .+\n(an NVIDIA GPU is unused.+\n)?", done.stderr)
    assert abs_diff(read_image(done.stdout.strip()), read_image(EXAMPLE_PHOTO, max_size=128)).mean() > 20


def test_flags_are_the_controls_and_default_names_never_overwrite(capsys, content_image, style_image):
    run_draft()
    run_draft("--grid", "3", "2", "--translate", "-0.5", "0.1", "--rotate", "-40")
    assert capsys.readouterr().out.split() == ["content-style.png", "content-style-2.png"]
    expected = stylize(content_image, style_image, grid=(3, 2), translate=(-0.5, 0.1), rotate=-40)
    assert_array_equal(read_image("content-style-2.png"), expected)


def test_a_result_is_upright_and_has_no_gps_position(content_image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 0.0)
    Image.fromarray(content_image).rotate(90, expand=True).save("phone.JPG", exif=exif)
    run_draft("--output", "result.jpg", content="phone.JPG")
    with Image.open("result.jpg") as result:
        assert result.size == (158, 125) and not result.getexif() and result.info["icc_profile"]


def test_bit_depth_16_writes_unquantized_values_with_the_dpi(capsys, content_image, style_image):
    run_draft("--bit-depth", "16", "--dpi", "300", "--output", "a.tif")
    samples = tifffile.imread("a.tif")
    assert len(np.unique(samples)) > 10_000 and abs_diff(samples / 257, stylize(content_image, style_image)).max() <= 1
    with Image.open("a.tif") as result:
        assert result.info["dpi"] == (300, 300)
    write_image("b.jpg", content_image)
    run_draft("--bit-depth", "16", content="b.jpg")
    assert capsys.readouterr().out.split() == ["a.tif", "b-style.png"]


def test_two_sweeps_give_a_grid_of_results(capsys, content_image, style_image):
    run_draft("--sweep", "grid=1x1,2x2", "--sweep", "strength=0,0.5,1", "--sheet", "sheet.png")
    *paths, sheet_path = capsys.readouterr().out.split()
    sheet = read_image(sheet_path)
    assert paths[1] == "content-style/content-grid=1x1-strength=0.5.png"
    for path, (row, column) in zip(paths, itertools.product(range(2), range(3)), strict=True):
        expected = stylize(content_image, style_image, grid=(row + 1, row + 1), strength=column / 2)
        cell = sheet[153 * row :, 3 + 168 * column :]
        assert_array_equal(read_image(path), expected), assert_array_equal(cell[:125, :158], expected)
        assert cell[125:149, :158].min() < 100  # the label


def test_a_sweep_tags_the_name_of_an_output_file(capsys):
    run_draft("--sweep", "blend=0,1", "--output", "a.jpg")
    assert capsys.readouterr().out.split() == ["a-blend=0.jpg", "a-blend=1.jpg"]


def test_a_sweep_parses_every_type_of_control():
    assert list(expand_sweeps(["preserve-color=false,true", "flip=none", "translate=-1 0.5"], ()).values()) == [
        {"preserve_color": value, "flip": None, "translate": (-1, 0.5)} for value in (False, True)
    ]


def test_ctdp_writes_every_branch_and_feature_sheets(capsys):
    run_draft("--model", "ctdp-great_wave", "--branch", "all", "--output", "a.png", style=None)
    run_draft("--model", "ctdp-great_wave", "--features", "shallow_encoder.conv0", "--output", "maps.png", style=None)
    assert capsys.readouterr().out.split() == ["a-color.png", "a-texture.png", "a-fusion.png", "maps.png"]
    assert read_image("maps.png").shape == (4 * 125 + 12, 4 * 158 + 12, 3)


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--style missing.jpg", "missing.jpg: no such file"),
        ("--detail-mask missing.jpg", "missing.jpg: no such file"),
        ("--detail-mask style.png --quality draft", "--detail-mask needs --quality"),
        ("--blend 1.5", "--blend must be .*1.5"),
        pytest.param("--tile " + "9" * 400, "--tile must be", id="overflow"),
        ("--rotate 1e999", "--rotate must be"),
        ("--bland", "--bland"),
        ("--output content.png", "is an input"),
        ("--output missing/../style.png --style style.png", "is an input"),
        ("--output content.png/a.png", "not a writable directory"),
        ("--sheet content.png", "is an input"),
        ("--style content.png style.png --output -", "takes one result"),
        ("--style content.png style.png --output a.png", "several results need a directory"),
        ("--style - --mask -", "- can appear only once"),
        ("--style-mask content.png style.png", "--style-mask .* for each"),
        ("--output a.xyz", "must end in"),
        ("--output a.jpg --bit-depth 16", "only PNG and TIFF"),
        ("--output a.webp --dpi 300", "--dpi cannot be stored"),
        ("--model content.png", "content.png: not a readable weights file"),
        ("--model ctdp-udnie --content-zoom 0.1 --rotate 3", "--rotate does not apply"),
        ("--style a\nb\x1b.jpg", r"a\\nb\\x1b.jpg"),
        ("--sweep bland=1", "--sweep takes a control"),
        ("--sweep transform=a/b", "--sweep takes a control"),
        ("--model ctdp-udnie --features shallow_encoder.conv0 --sheet a.png", "no --branch, --sweep or --sheet"),
        ("--sweep blend=0,2", "--blend must be"),
        ("--sweep preserve-color=maybe", "--preserve-color cannot be 'maybe'"),
        ("--sweep blend=0,1 --blend 1", "--blend is swept"),
        ("--fps 30", "--fps applies only"),
        ("--content frames/%04d.png", "no such file"),
        ("--distributed", "needs --output"),
        ("--distributed 127.0.0.1:1 2 --output out", "--distributed takes"),
    ],
)
def test_bad_input_gets_one_line_before_jax_loads(flags, pattern, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(SystemExit, match="2"):
        main(["--content", "content.png", *flags.split(" ")])
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(pattern, line) and sorted(os.listdir()) == INPUT_FILES


def test_validation_does_not_import_jax():
    done = run_python("-X", "importtime", ROOT / "infer.py", "--content", "content.png", "--sheet", "a.xyz", cwd=".")
    assert done.returncode == 2 and "jaxlib" not in done.stderr


def test_pipes_keep_the_dpi(monkeypatch, capsysbinary, content_image, style_image):
    write_image(file := io.BytesIO(), content_image, dpi=(300, 300))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.getvalue())))
    run_draft("--output", "-", content="-")
    with Image.open(io.BytesIO(capsysbinary.readouterr().out)) as result:
        assert_array_equal(result, stylize(content_image, style_image))
        assert round(result.info["dpi"][0]) == 300 and sorted(os.listdir()) == INPUT_FILES


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that allows invalid Unicode names")
def test_long_and_latin_1_names(capsysbinary):
    content, style = os.fsdecode(b"caf\xe9") + "写" * 70 + ".png", "絵" * 70 + ".png"
    os.rename("content.png", content), os.rename("style.png", style)
    run_draft("--sheet", "sheet.png", content=content, style=style)
    result, _ = capsysbinary.readouterr().out.splitlines()
    assert result.startswith(b"caf\xe9") and os.path.exists(result)


def test_a_style_mask_selects_a_part_of_the_style(content_image, style_image):
    write_image("top.png", top := np.repeat([1.0, 0], 128)[:, None] * np.ones(256))
    run_draft("--style-mask", "top.png", "--output", "a.png")
    assert_array_equal(read_image("a.png"), stylize(content_image, style_image, style_mask=top))


def test_images_and_videos_are_refined_by_default(content_image):
    def get_qualities(*arguments):
        request = parse_request(_build_parser().parse_args(["--content", "content.png", "clip.gif", *arguments]))
        return [job.variant.controls.quality for job in request.jobs]

    Image.fromarray(content_image).save("clip.gif", save_all=True, append_images=[Image.fromarray(content_image[::-1])])
    assert get_qualities() == ["good", "good"] and get_qualities("--model", "ctdp-udnie") == ["draft", "draft"]


def test_a_terminal_shows_the_remaining_time_and_ctrl_c_leaves_no_file(monkeypatch, capsys):
    def interrupt_and_wait(self, content, progress):
        for done in range(3):
            progress(done, 100)
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)  # once in each run: the other jobs wait for the device, and are cancelled
        while True:  # until the callback raises
            progress(2, 100)
            time.sleep(0.02)

    monkeypatch.setattr(Stylizer, "__call__", interrupt_and_wait)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for flags in ([], ["--output", "new/a.png"], ["--content", "style.png"]):
        with pytest.raises(SystemExit, match="130"):
            run_draft(*flags)
        assert re.search(r"(?s)stylizing.*2%.*0:00:\d\d", capsys.readouterr().err)
        assert sorted(os.listdir()) == INPUT_FILES


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"jaxstyle {jaxstyle.__version__}\n"


def test_list_models(capsys):
    main(["--list-models"])
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names[:2] == ["lite", "vgg"] and "ctdp-udnie" in names


def test_an_image_sequence_is_read_and_written(capsys, content_image):
    os.mkdir("shot")
    for number in (7, 8, 9):
        write_image(f"shot/{number:03}.png", np.dstack([content_image, np.full((125, 158), 28 * number, np.uint8)]))
    run_draft("--fps", "30000/1001", content="shot/%03d.png")
    run_draft("--output", "out/%d.png", content="shot-style.mov")
    run_draft("--output", "directory", content="shot/%03d.png")
    run_draft("--output", "directory", content="shot/%03d.png")
    assert capsys.readouterr().out.split() == ["shot-style.mov", "out/%d.png", "directory/shot.mov"]
    assert open_clip(Path("shot-style.mov")).rate == Fraction(30000, 1001)
    alphas = [read_image(f"out/{name}")[0, 0, 3] for name in sorted(os.listdir("out"))]
    assert abs_diff(alphas, [196, 224, 252]).max() <= 1
    with pytest.raises(SystemExit, match="2"):
        run_draft("--output", "shot/%03d.png", content="shot/%03d.png")


def test_a_video_takes_a_sequence_as_its_mask(content_image):
    for index in range(2):
        write_image(f"frame{index}.png", content_image)
        write_image(f"mask{index}.png", np.tile((np.arange(158) < 79) ^ index, (125, 1)).astype(float))
    run_draft("--mask", "mask%d.png", "--output", "out/%d.png", content="frame%d.png")
    first, second = (abs_diff(read_image(f"out/{name}"), content_image) for name in sorted(os.listdir("out")))
    assert first[:, 79:].max() == second[:, :79].max() == 0
    assert min(first[:, :79].mean(), second[:, 79:].mean()) > 10


@pytest.mark.slow
def test_ctrl_c_leaves_no_partial_video(working_directory, content_image):
    frames = [Image.fromarray(content_image).convert("P").rotate(angle) for angle in range(360)]
    frames[0].save("clip.gif", save_all=True, append_images=frames[1:])
    command = build_python_command(
        ROOT / "infer.py", "--content", "clip.gif", "--quality", "draft", "--output", "out/a.mp4"
    )
    with subprocess.Popen(command, env=build_environment(), stderr=subprocess.PIPE, text=True) as child:
        while child.poll() is None and not list(working_directory.glob("out/.*.part/new/*")):
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1].endswith("interrupted\n")
    assert child.returncode == 130 and not os.listdir("out")
