"""A studio in its own process, and an HTTP client for it."""

import io
import json
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import urllib3

from jaxstyle import write_image
from tests.helpers import build_environment, build_python_command

TIMEOUT_SECONDS = 240


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return value


def encode_png(image):
    write_image(buffer := io.BytesIO(), image, format="png")
    return buffer.getvalue()


class Server:
    """See stub_server.py for the flags and the events."""

    def __init__(self, directory):
        self.directory, self.port, self.process = directory, 0, None
        self.temporary_directory = directory / "tmp"
        self.temporary_directory.mkdir()

    def start(self, *arguments):
        command = build_python_command(
            "-P", Path(__file__).with_name("stub_server.py"), "--port", self.port, *arguments
        )
        variables = build_environment(TMPDIR=str(self.temporary_directory))
        with open(self.directory / "stderr.txt", "w") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
            self.process = subprocess.Popen(command, cwd=self.directory, env=variables, **options)
        self.printed_url = self.process.stdout.readline().strip()
        assert self.printed_url, self.read_log()
        self.port = urlsplit(self.printed_url).port
        self.url = f"http://127.0.0.1:{self.port}/"

    def kill(self):
        with self.process:
            self.process.kill()

    def read_log(self):
        return (self.directory / "stderr.txt").read_text()

    def set_flag(self, name, value=True):
        path = self.directory / name
        path.touch() if value else path.unlink(missing_ok=True)

    def reset_state(self):
        for name in ("real", "block", "fail"):
            self.set_flag(name, False)
        (self.directory / "events.jsonl").write_text("")

    def find_events(self, event, **fields):
        lines = (self.directory / "events.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if ({"event": event} | fields).items() <= entry.items()]

    def send_request(self, method, path, **options):
        return urllib3.PoolManager(retries=False, timeout=TIMEOUT_SECONDS).request(method, self.url + path, **options)
