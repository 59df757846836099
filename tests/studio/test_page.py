"""The page in Chromium and in Firefox, against a server in its own process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from selenium.webdriver import Keys

from jaxstyle import read_image
from jaxstyle.assets import find_bundled_models
from jaxstyle.cli.infer import main
from tests.helpers import DATA, compute_psnr
from tests.studio.server import encode_png, wait_until

MASK_TOOL = "[data-mask=mask] [data-action={}]".format


def upload_content(page, name, image):
    Path(name).write_bytes(encode_png(image))
    page.upload_file("photo", Path(name).resolve())


def find_masked_rows(page):
    """Returns which of the heights 0.2, 0.5 and 0.8 `draw_stroke` has masked."""
    mask = page.save_mask()
    return [y for y in (0.2, 0.5, 0.8) if mask[int(y * len(mask)), mask.shape[1] // 4] < 50]


def do_boxes_overlap(page, *selectors):
    first, second = map(page.get_box, selectors)
    sides = ("left", "right"), ("top", "bottom")
    return all(first[low] < second[high] - 0.5 and second[low] < first[high] - 0.5 for low, high in sides)


def skip_unless_chromium(page, reason):
    if page.driver.name != "chrome":
        pytest.skip(reason)


def test_reset_clears_only_the_current_contents_masks_and_can_be_undone(page):
    page.draw_stroke(0.2)
    page.click_element("[title='chelsea.jpg']")
    page.wait_for_preview()
    page.draw_stroke(0.5)
    page.draw_stroke(0.8, "detail_mask")
    page.click_element("#quarter")
    command = page.get_command()
    page.click_element("#reset")
    assert "mask" not in page.get_command() and "--rotate 0" not in command and "--rotate" not in page.get_command()
    page.load_page()
    page.click_element("#undo")
    assert page.get_command() == command and find_masked_rows(page) == [0.5]
    page.click_element("#redo")
    page.click_element("[title='astronaut.jpg']")
    assert find_masked_rows(page) == [0.2]


def test_an_older_tab_keeps_a_newer_tabs_strokes(page):
    older_tab = page.driver.current_window_handle
    page.draw_stroke(0.2)
    page.open_tab()
    page.draw_stroke(0.5)
    page.driver.switch_to.window(older_tab)
    page.click_element("#undo")
    page.click_element("#reseed")
    page.draw_stroke(0.8)
    assert find_masked_rows(page) == [0.5, 0.8]
    page.open_tab()
    assert find_masked_rows(page) == [0.5, 0.8]


def test_masks_and_uploads_in_the_former_storage_format_open_whole(page):
    """The data is commit 39becaf's localStorage and IndexedDB after brushing, and the masks that it exported."""
    directory = DATA / "studio-39becaf"
    saved = json.loads((directory / "storage.json").read_text())
    page.clear_storage()
    script = """const [{ settings, upload }] = arguments, request = indexedDB.open("jaxstyle");
        sessionStorage.settings = settings;
        const { masks: { astronaut }, ...rest } = JSON.parse(settings);  // what an older tab would have left
        localStorage.settings = JSON.stringify({ ...rest, masks: { astronaut } });
        request.onupgradeneeded = () => request.result.createObjectStore("pictures", { keyPath: "id" })
            .put({ ...upload, blob: new Blob([Uint8Array.fromBase64(upload.blob)]) });
        return new Promise((resolve) => request.onsuccess = () => resolve(request.result.close()));"""
    page.run_script(script, saved)
    page.load_page()
    page.open_tab()
    assert "--rotate 90" in page.get_command() and page.get_text("#photo-name") == "mine.png"
    for name in ("mine.png", "astronaut.jpg"):
        page.click_element(f"[title='{name}']")
        assert compute_psnr(page.save_mask(), read_image(directory / f"mask-{Path(name).stem}.png")[..., 0]) > 38


def test_a_restart_of_the_server_keeps_the_page_its_history_and_its_download(page, server, content_image, tmp_path):
    upload_content(page, "mine.png", content_image)
    page.wait_for_preview()
    page.draw_stroke(0.5)
    page.run_script("window.isSameDocument = true")
    server.set_flag("block")
    page.click_element("#download")
    wait_until(lambda: server.find_events("start", stage="full"))
    server.kill()
    wait_until(lambda: "not answering" in page.get_text("#notice"))

    page.click_element("#reseed")
    page.click_element("#copy")
    command = page.read_clipboard()
    assert command == page.get_command() and "--content mine.png" in command and "--seed 1" in command

    server.reset_state()
    server.start("--model", shutil.copy(find_bundled_models()["lite"], tmp_path / "other.safetensors"))
    name, data = page.wait_for_download()
    assert name == "mine-cafe_terrace.png" and server.find_events("end", stage="full", seed=0)
    assert_array_equal(read_image(data)[62, 20:60], content_image[62, 20:60])
    assert_array_equal(read_image(data)[:, 100:], 255 - content_image[:, 100:])
    wait_until(lambda: server.find_events("end", stage="refinement", seed=1))
    wait_until(lambda: "other.safetensors" in page.get_text("[name=model]"))
    assert page.run_script("return window.isSameDocument") and not page.is_visible("#notice")
    assert page.get_command() == command
    for _ in range(3):
        page.click_element("#undo")
    assert page.get_text("#photo-name") == "astronaut.jpg"
    server.kill()  # the next test needs the default model first


def test_a_reload_keeps_a_running_download_and_cancel_stops_it(page, server):
    server.set_flag("block")
    page.click_element("#download")
    wait_until(lambda: server.find_events("start", stage="full"))
    page.click_element("[title='chelsea.jpg']")
    page.load_page()
    wait_until(lambda: page.get_property("#saving progress", "value") == 0.5)
    server.set_flag("block", False)
    assert page.wait_for_download()[0] == "astronaut-cafe_terrace.jpg"
    assert len(server.find_events("start", stage="full")) == 1
    page.click_element("#inspect")
    wait_until(lambda: page.get_box("#inspector img")["width"] == 512)

    page.load_page()
    assert not page.is_visible("#saving")
    server.set_flag("block")
    page.click_element("#download")
    wait_until(lambda: len(server.find_events("start", stage="full")) == 2)
    page.click_element("#saving button")
    wait_until(lambda: server.find_events("cancel", stage="full"), timeout=60)  # less than the grace period


def test_the_divider_stays_during_a_refinement_which_a_gesture_cancels(page, server):
    page.wait_for_preview()
    server.set_flag("block")
    center = page.get_point("#painting")
    page.drag_pointer(center, center + 30, release=False)
    wait_until(lambda: "Let go" in page.get_text("#work"))
    assert "--translate 0.1" in page.get_command()
    page.release_mouse()
    wait_until(lambda: page.is_visible("#developing"))
    page.drag_pointer(center, center - 50)
    assert wait_until(lambda: server.find_events("cancel"))[0]["translate"][0] > 0

    page.drag_pointer(page.get_point("#stage", 0.1), page.get_point("#stage", 0.9))
    server.set_flag("block", False)
    page.wait_for_preview()
    assert page.get_property("#compare", "ariaValueNow") == "90"
    for _ in range(2):  # a whole drag is one step
        page.find_element("body").send_keys(Keys.CONTROL, "z")
    assert "--translate" not in page.get_command() and page.get_property("#compare", "ariaValueNow") == "0"


def test_the_mask_hints_describe_each_tool(page):
    for is_inverted in (False, True):
        assert ("only what you brush is painted" in page.get_text("[data-mask=mask] .hint")) == is_inverted
        for tool in ("brush", "erase"):
            page.draw_stroke(0.5, tool=tool)
            hint, is_stylized = page.get_text("#masking span"), page.save_mask()[256, 128] > 127
            assert hint.lower().startswith(tool) and ("be painted" if is_stylized else "stay a photo") in hint
        page.click_element(MASK_TOOL("toggle"))


def test_the_detail_brush_adds_to_the_detected_faces(page, server):
    assert "--detail-mask" not in page.get_command()
    page.click_element("[data-mask=detail_mask] [data-action=toggle]")
    assert "--detail-mask none" in page.get_command()
    page.click_element("#undo")
    page.draw_stroke(0.8, "detail_mask")
    mask = page.save_mask("detail_mask")
    assert mask[120, 225] > 200 and mask[410, 128] == 255 and mask[410, 400] == 0  # face, stroke, background
    assert "--detail-mask detail-" in page.get_command()
    wait_until(lambda: server.find_events("end", stage="refinement", detail_mask="ndarray"))
    page.select_option("model", "ctdp-udnie")
    assert "--detail-mask" not in page.get_command() and not page.is_visible("#masking")


def test_a_selected_variant_is_not_computed_again(page, server):
    page.click_element("#variant-options [data-option=abstraction]")
    wait_until(lambda: not page.run_script("return document.querySelector('#variant-strip [aria-busy=true]')"))
    assert sorted(event["abstraction"] for event in server.find_events("end")) == [0, 0.5, 0.75, 1]
    page.click_element("#variant-strip button:last-child")
    page.wait_for_preview()
    assert "--abstraction 1" in page.get_command() and len(server.find_events("end")) == 4


def test_at_phone_width_nothing_covers_the_result_or_the_add_button(page, server):
    for width, height in [(667, 375), (1024, 768), (768, 1024), (375, 667)]:
        page.set_viewport(width, height)
        page.run_script("scrollTo(0, 1e4)")
        box = page.get_box("#stage")
        assert box["top"] >= 0 and box["bottom"] <= height and page.get_property("html", "scrollWidth") <= width
    server.set_flag("block")
    page.click_element(MASK_TOOL("brush"))
    page.click_element("#download")
    page.dispatch_file("drop", "#wall", "notes.jpg", b"text")
    wait_until(lambda: page.is_visible("#notice"))
    page.run_script("scrollTo(0, 0)")
    for overlay in ("#notice", "#masking", "#saving"):
        assert page.is_visible(overlay) and page.get_box(overlay)["right"] <= 375
        assert not do_boxes_overlap(page, overlay, "#stage") and not do_boxes_overlap(page, overlay, ".pick")
    page.click_element("#saving button")


def test_errors_omit_exception_text_and_clear_after_a_success(page, server, content_image):
    page.dispatch_file("drop", "#wall", "cut.png", encode_png(content_image)[:2000])
    assert wait_until(lambda: page.get_text("#notice")) == "cut.png: cannot read the image"
    page.click_element("[title='chelsea.jpg']")
    page.wait_for_preview()
    assert not page.is_visible("#notice")

    server.set_flag("fail")
    page.click_element("#reseed")
    page.click_element("#download")
    page.wait_for_preview()
    wait_until(lambda: not page.is_visible("#saving"))
    assert page.get_text("#notice") == "Something went wrong in the studio. Its terminal has the details."
    assert "exception text" in server.read_log()
    server.set_flag("fail", False)
    page.click_element("#reseed")
    page.wait_for_preview()
    assert not page.is_visible("#notice")


def test_an_invalid_seed_is_reported_and_blocks_the_download(page):
    for text in ("-3", "1.5", "2147483648", ""):
        page.type_value("seed", text)
        assert page.get_text("[data-option=seed] .invalid") == "Seed must be a whole number from 0 to 2147483647."
    page.click_element("#download")
    assert not page.is_visible("#saving") and not page.is_visible("#saved")
    page.type_value("seed", "7")
    assert "--seed 7" in page.get_command() and not page.get_text("[data-option=seed] .invalid")


def test_the_command_has_no_control_characters_and_names_files_that_can_be_saved(page, content_image):
    files = {"photo": encode_png(content_image[:9, :9]), "painting": encode_png(content_image[9:20, :9])}
    for role, data in files.items():
        page.dispatch_file("drop", f"#{role}-section", "-a\x1b[2J\nb\x9b\u202e.png", data)
        wait_until(lambda role=role: page.get_text(f"#{role}-name").startswith("-a"))
    assert page.get_arguments()[:4] == ["--content", "./-a_[2J_b__.png", "--style", "painting--a_[2J_b__.png"]
    page.click_element("#command-files button:last-child")
    assert page.wait_for_download() == ("painting--a_[2J_b__.png", files["painting"])

    page.dispatch_file("paste", "#wall", "image.png", files["photo"])
    wait_until(lambda: page.get_text("#photo-name").startswith("pasted-"))
    page.click_element("#photo-remove")
    page.click_element("#painting-remove")
    page.click_element("#undo")
    page.load_page()
    assert page.get_text("#photo-name") == "astronaut.jpg" and page.get_text("#painting-name").startswith("-a")
    assert "pasted-" not in page.get_property("#photo-gallery", "innerHTML")


def download_and_run_command(page):
    """Saves the command's files, and checks that it writes the download's name and bytes."""
    for index in range(page.get_property("#command-files", "childElementCount")):
        page.click_element(f"#command-files button:nth-of-type({index + 1})")
        name, data = page.wait_for_download()
        Path(name).write_bytes(data)
    page.click_element("#download")
    name, data = page.wait_for_download()
    main(page.get_arguments())
    assert Path(name).read_bytes() == data
    return Path(name)


def test_content_without_an_extension_downloads_as_the_command_writes_it(page, server, content_image):
    upload_content(page, "it's b$me", content_image)
    Path("it's b$me").unlink()
    assert not page.get_property("#photo-file", "accept")  # a file dialog would hide the file
    page.select_option("model", "ctdp-udnie")
    page.wait_for_preview()
    server.set_flag("real")
    page.draw_stroke(0.5)
    preview, path = page.wait_for_preview(), download_and_run_command(page)
    assert path.name == "it's b$me-ctdp-udnie.jpg" and compute_psnr(read_image(path), preview) > 35


def test_the_refined_download_is_the_preview_and_the_commands_file(page, server, content_image, style_image):
    skip_unless_chromium(page, "what the server computes does not depend on the browser")
    upload_content(page, "mine.png", content_image)
    page.dispatch_file("drop", "#frame", "theirs.png", encode_png(style_image))
    wait_until(lambda: page.get_text("#painting-name") == "theirs.png")
    page.type_value("dpi", "300")
    page.wait_for_preview()
    server.set_flag("real")
    page.click_element("#quarter")
    preview, path = page.wait_for_preview(), download_and_run_command(page)
    assert compute_psnr(read_image(path), preview) > 36  # the preview is a JPEG of the same pixels
    assert np.allclose(Image.open(path).info["dpi"], 300, atol=0.1)


def test_gestures_and_fields_set_what_they_show(page):
    page.wait_for_preview()
    first_command, center = page.get_command(), page.get_point("#painting")
    page.drag_pointer(center, center - [400, 0], center)
    assert page.get_command() == first_command
    page.find_element("[name=rotate]").send_keys(Keys.END)
    page.find_element("#painting").send_keys(Keys.DOWN, "+")
    assert "--rotate 180 --zoom 0.05 --translate 0 0.05" in page.get_command()
    page.drag_pointer(page.get_point("[name=strength]", 0.97), page.get_point("#stage"))
    assert "--strength 0" in page.get_command()
    page.find_element("[name=stroke]").send_keys(Keys.HOME)
    page.click_element("[name=tileable]")
    assert page.get_command().endswith("--stroke 0.25 --tileable")
    page.select_option("bit_depth", "16")
    assert page.get_command().endswith("--bit-depth 16")
    page.click_element("[name=branch][value=color]")
    assert "--branch color" in page.get_command() and "--stroke" not in page.get_command()
    page.select_option("model", "ctdp-udnie")
    page.find_element("[name=noise]").send_keys(Keys.END)
    assert "--noise 2" in page.get_command()
    page.click_element("[name=branch][value=texture]")
    assert not page.is_visible("[name=noise]") and "--noise" not in page.get_command()
    page.click_element("#reset")
    assert page.get_command() == first_command
    script = "return [...document.querySelectorAll('input, select')].filter((e) => !e.labels.length && !e.ariaLabel)"
    assert not page.run_script(script)


def test_touch_scrolling_changes_no_control(page):
    skip_unless_chromium(page, "Firefox's driver does not scroll by touch")
    page.set_viewport(375, 667)
    first_command = page.get_command()

    def swipe_from(selector, x_fraction, offset):
        page.scroll_to(selector)
        start, scroll_position = page.get_point(selector, x_fraction), page.run_script("return scrollY")
        page.drag_pointer(*np.linspace(start, start + offset, 6), kind="touch")
        return page.run_script("return scrollY") - scroll_position

    for selector in ("[name=blend]", "#stage"):
        assert swipe_from(selector, 0.7, (5, -80)) > 30 and page.get_command() == first_command
    swipe_from("[name=blend]", 0.3, (170, 5))
    assert "--blend 1" in page.get_command()
    swipe_from("#painting", 0.5, (0, -40))
    assert "--translate 0 -0.2" in page.get_command()
