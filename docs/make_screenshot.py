"""Takes the screenshot of the studio for the README: `python docs/make_screenshot.py`. It needs Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

command = [sys.executable, "-c", "from jaxstyle.cli.studio import main; main()", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
    try:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1340, "height": 704})
        page.goto(server.stdout.readline().strip())
        page.get_by_role("button", name="starry_night.jpg").click()
        expect(page.locator("#stage")).to_have_attribute("aria-busy", "false", timeout=300_000)
        for _ in range(5):
            page.locator("#compare").press("ArrowRight")
        page.locator("#compare").blur()
        page.locator("#command").evaluate("code => code.hidden = true")  # it holds this machine's paths
        page.screenshot(path=Path(__file__).with_name("studio.jpg"), quality=88)
    finally:
        server.terminate()
