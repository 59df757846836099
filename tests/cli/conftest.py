import pytest

from jaxstyle import write_image


@pytest.fixture
def working_directory(tmp_path, monkeypatch, content_image, style_image):
    monkeypatch.chdir(tmp_path)
    write_image("content.png", content_image)
    write_image("style.png", style_image)
    return tmp_path
