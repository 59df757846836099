import json

import pytest

from jaxstyle import write_image
from jaxstyle.cli.evaluate import main
from tests.helpers import make_quadrants


@pytest.fixture
def evaluate(tmp_path, monkeypatch, content_image, vgg_file):
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", content_image)
    write_image("painting.png", make_quadrants([[200, 50, 50], [60, 170, 70], [50, 70, 190], [220, 200, 70]]))

    def run(*flags):
        main(["--content", "photo.png", "--style", "painting.png", "--size", "128", "--vgg-weights", vgg_file, *flags])
        report = json.loads((tmp_path / "evaluation/report.json").read_text())
        for name in report:
            assert (tmp_path / f"evaluation/{name}.png").exists() and (
                tmp_path / f"evaluation/{name}-plot.png"
            ).exists()
            assert f"## {name}" in (tmp_path / "evaluation/report.md").read_text()
        return report

    return run


def test_the_experiments_of_patchified_adain_and_another_tools_results(evaluate):
    report = evaluate("--model", "lite", "--results", "photo.png")
    assert list(report) == "scores statistics transforms seams levels plugin refinement timing results".split()  # noqa: SIM905
    assert report["refinement"]["good"]["SSIM"] < report["refinement"]["draft"]["SSIM"]
    plain, patchified = (report["transforms"][f"rotate 180, {method}"] for method in ("plain", "blend 0"))
    assert patchified["patch mean"] < plain["patch mean"] / 4 and patchified["JSD"] < plain["JSD"]
    untouched = report["results"]["results"]
    assert (untouched["SSIM"], untouched["content"]) == pytest.approx((1, 1), abs=1e-3)
    assert report["scores"]["lite"]["style"] < untouched["style"]


def test_the_experiments_of_ctdp(evaluate):
    report = evaluate("--model", "ctdp-starry_night")
    color, fusion = (report["branches"][f"ctdp-starry_night, {branch}"] for branch in ("color", "fusion"))
    assert color["SSIM"] > fusion["SSIM"] + 0.1 and len(report["texture"]) == 4
