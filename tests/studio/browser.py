"""The studio's page in a browser, through WebDriver."""

import base64
import shlex
import shutil

import numpy as np
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from jaxstyle import read_image
from tests.helpers import skip_unless_ci
from tests.studio.server import wait_until

DESKTOP_SIZE = (1280, 1200)


def find_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or skip_unless_ci(f"{names[0]} is not installed")


def launch_browser(name, download_directory):
    if name == "chromium":
        options, service = webdriver.ChromeOptions(), webdriver.ChromeService(find_program("chromedriver"))
        options.binary_location, options.enable_bidi = find_program("chromium"), True
        options.arguments.extend(["--headless", "--no-sandbox", "--disable-gpu", "--disable-smooth-scrolling"])
        downloads = {"download.default_directory": str(download_directory)}
        downloads["profile.default_content_setting_values.automatic_downloads"] = 1
        options.add_experimental_option("prefs", downloads)
        return webdriver.Chrome(options, service)
    options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(find_program("geckodriver"))
    options.binary_location, options.enable_bidi = find_program("firefox-esr", "firefox"), True
    options.add_argument("--headless")
    options.preferences.update({"browser.download.folderList": 2, "browser.download.dir": str(download_directory)})
    options.preferences["browser.download.alwaysOpenPanel"] = False
    return webdriver.Firefox(options, service)


class Page:
    """Methods take CSS selectors."""

    def __init__(self, driver, url, download_directory):
        self.driver, self.url, self.download_directory = driver, url, download_directory
        self.run_script = driver.execute_script

    def clear_storage(self):
        """Leaves one tab, on a document of the studio's origin that runs no script."""
        for handle in self.driver.window_handles[1:]:
            self.driver.switch_to.window(handle)
            self.driver.close()
        self.driver.switch_to.window(self.driver.window_handles[0])
        self.driver.get(self.url + "icon.svg")
        self.run_script("""localStorage.clear(); sessionStorage.clear();
            return new Promise((resolve) => indexedDB.deleteDatabase("jaxstyle").onsuccess = () => resolve())""")
        for path in self.download_directory.iterdir():
            path.unlink()

    def set_viewport(self, width, height):
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport={"width": width, "height": height})

    def load_page(self):
        self.set_viewport(*DESKTOP_SIZE)
        self.driver.get(self.url)
        wait_until(lambda: not self.get_property("body", "className"))

    def open_tab(self):
        self.driver.switch_to.new_window("tab")
        self.load_page()
        return self.driver.current_window_handle

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_property(self, selector, name):
        return self.run_script("return document.querySelector(arguments[0])[arguments[1]]", selector, name)

    def is_visible(self, selector):
        return self.run_script("return document.querySelector(arguments[0]).checkVisibility()", selector)

    def get_text(self, selector):
        """Returns "" for a hidden element."""
        return self.get_property(selector, "textContent") if self.is_visible(selector) else ""

    def get_box(self, selector):
        return self.run_script("return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector)

    def get_point(self, selector, x_fraction=0.5, y_fraction=0.5):
        box = self.get_box(selector)
        return np.array([box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]])

    def scroll_to(self, selector):
        self.run_script("document.querySelector(arguments[0]).scrollIntoView({block: 'nearest'})", selector)
        return self.find_element(selector)

    def click_element(self, selector):
        self.scroll_to(selector).click()

    def select_option(self, name, value):
        Select(self.scroll_to(f"[name={name}]")).select_by_value(value)

    def type_value(self, name, text):
        field = self.scroll_to(f"[name={name}]")
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(Keys.DELETE, text, Keys.TAB)

    def drag_pointer(self, *points, kind="mouse", release=True):
        actions = ActionBuilder(self.driver, PointerInput(kind, kind), duration=30)
        actions.pointer_action.move_to_location(*points[0].astype(int).tolist()).pointer_down()
        for point in points[1:]:
            actions.pointer_action.move_to_location(*point.astype(int).tolist())
        if release:
            actions.pointer_action.pause(0.15 * (kind == "touch")).pointer_up()  # a finger that rests does not fling
        actions.perform()

    def release_mouse(self):
        ActionChains(self.driver).release().perform()

    def draw_stroke(self, y_fraction, kind="mask", tool="brush"):
        """Brushes across the left half of the result."""
        if self.get_property(selector := f"[data-mask={kind}] [data-action={tool}]", "ariaPressed") != "true":
            self.click_element(selector)
        self.drag_pointer(self.get_point("#mask", 0.1, y_fraction), self.get_point("#mask", 0.4, y_fraction))

    def upload_file(self, role, path):
        self.find_element(f"#{role}-file").send_keys(str(path))
        wait_until(lambda: self.get_text(f"#{role}-name") == path.name)

    def dispatch_file(self, event, selector, name, data):
        """`event` is "drop" or "paste"."""
        script = """const [type, selector, name, bytes] = arguments, data = new DataTransfer();
            data.items.add(new File([Uint8Array.fromBase64(bytes)], name));
            const event = Object.assign(new Event(type, {bubbles: true}), {dataTransfer: data, clipboardData: data});
            document.querySelector(selector).dispatchEvent(event);"""
        self.run_script(script, event, selector, name, base64.b64encode(data).decode())

    def get_command(self):
        return self.get_property("#command", "textContent")

    def get_arguments(self):
        return shlex.split(self.get_command())[1:]

    def read_clipboard(self):
        field = self.run_script("return document.body.appendChild(document.createElement('textarea'))")
        field.send_keys(Keys.CONTROL, "v")
        return self.run_script("arguments[0].remove(); return arguments[0].value", field)

    def wait_for_preview(self):
        wait_until(lambda: self.get_property("#stage", "ariaBusy") == "false")
        return read_image(base64.b64decode(self.get_property("#result", "src").split(",")[1]))

    def wait_for_download(self):
        """Returns the name and the bytes of the one saved file, and deletes it."""

        def find_finished_file():
            paths = list(self.download_directory.iterdir())
            is_finished = len(paths) == 1 and paths[0].suffix not in (".part", ".crdownload")
            return is_finished and not paths[0].name.startswith(".") and paths[0].stat().st_size and paths[0]

        path = wait_until(find_finished_file)
        data = path.read_bytes()
        path.unlink()
        return path.name, data

    def save_mask(self, kind="mask"):
        self.click_element(f"[data-mask={kind}] [data-action=save]")
        return read_image(self.wait_for_download()[1])[..., 0]
