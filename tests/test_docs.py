import re

import pytest

from docs.generate_api import PAGE, generate_page
from jaxstyle import stylize
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_guides_model_and_transform_stylize(content_image):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.S):
        exec(code, names := {})
    result = stylize(content_image, content_image[::-1], model=names["Tiny"](None), transform="max")
    assert result.shape == content_image.shape and result.std() > 5


def test_the_api_reference_matches_the_docstrings():
    assert PAGE.read_text(encoding="utf-8") == generate_page(), "run python docs/generate_api.py"
