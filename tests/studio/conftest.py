import pytest

from tests.studio.browser import Page, launch_browser
from tests.studio.server import Server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def server(shared_server):
    if shared_server.process.poll() is not None:
        shared_server.start()
    shared_server.reset_state()
    yield shared_server
    shared_server.reset_state()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def shared_page(request, shared_server, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("downloads")
    with launch_browser(request.param, download_directory) as driver:
        yield Page(driver, shared_server.url, download_directory)


@pytest.fixture
def page(server, shared_page, tmp_path, monkeypatch):
    """The page, as a new user sees it. An uncaught JavaScript error fails the test."""
    monkeypatch.chdir(tmp_path)
    errors, script = [], shared_page.driver.script
    shared_page.clear_storage()
    handler = script.add_javascript_error_handler(lambda entry: errors.append(entry.text))
    shared_page.load_page()
    yield shared_page
    script.remove_javascript_error_handler(handler)
    assert not errors
