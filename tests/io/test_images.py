import io
import re
import struct
import time
import tracemalloc
import zlib

import numpy as np
import pillow_heif
import png as pypng
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageCms

from jaxstyle import InputError, read_image, write_image
from jaxstyle.io.images import SAVE_OPTIONS, get_image_dpi, get_image_size, load_image, load_mask
from tests.helpers import DATA, abs_diff

# By EXIF orientation: maps the upright image to the stored pixels.
STORED_ORIENTATIONS = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def write_png(path, samples, color_type, depth, size=None, **chunks):
    """Pillow writes only some of PNG's colour types and depths."""
    bits = samples.reshape(len(samples), -1, 1) >> np.arange(depth)[::-1] & 1
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in bits.reshape(len(samples), -1))
    header = struct.pack(">IIBBBBB", *(size or samples.shape[1::-1]), depth, color_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    named = [name.encode() + data for name, data in parts.items()]
    framed = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in named)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_every_exif_orientation_is_applied(tmp_path, content_image, suffix):
    for orientation, stored in STORED_ORIENTATIONS.items():
        exif, path = Image.Exif(), tmp_path / f"{orientation}{suffix}"
        exif[ExifTags.Base.Orientation] = orientation
        options = {} if suffix == ".tif" else {"quality": 95, "speed": 10}
        Image.fromarray(stored(content_image)).save(path, exif=exif, **options)
        assert abs_diff(read_image(path), content_image).mean() < 4, orientation
        assert get_image_size(path) == content_image.shape[:2], orientation


@pytest.mark.parametrize(
    ("color_type", "depth"),
    [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (4, 8), (4, 16), (6, 8), (6, 16)],
)
def test_every_png_colour_type_and_depth(tmp_path, rng, color_type, depth):
    channels = {0: [0, 0, 0], 2: [0, 1, 2], 4: [0, 0, 0, 1], 6: [0, 1, 2, 3]}[color_type]
    samples = rng.integers(2**depth, size=(5, 7, max(channels) + 1))
    expected = samples[..., channels] * 255 / (2**depth - 1)
    assert abs_diff(read_image(write_png(tmp_path / "a.png", samples, color_type, depth)), expected).max() <= 1
    if color_type in (0, 2):
        keyed = read_image(
            write_png(tmp_path / "b.png", samples, color_type, depth, tRNS=samples[0, 0].astype(">u2").tobytes())
        )
        assert_array_equal(keyed[..., 3] == 0, (samples == samples[0, 0]).all(-1))


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_png_palettes(tmp_path, rng, depth):
    palette, indices = rng.integers(255, size=(2**depth, 4), dtype="u1"), rng.integers(2**depth, size=(5, 7))
    path = write_png(tmp_path / "a.png", indices, 3, depth, PLTE=palette[:, :3].tobytes(), tRNS=palette[:, 3].tobytes())
    assert_array_equal(read_image(path), palette[indices])


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f4", 255), ("u2", 65535), (">u2", 65535)])
def test_16_bit_and_float_grey_tiffs_are_scaled(tmp_path, content_image, dtype, white):
    Image.fromarray((content_image[..., 0] / 255 * white).astype(dtype)).save(tmp_path / "a.tif")
    assert abs_diff(read_image(tmp_path / "a.tif"), content_image[..., [0, 0, 0]]).max() <= 1


@pytest.mark.parametrize(
    ("name", "mode", "kind"), [("print.jpg", "CMYK", "JPEG"), ("a.gif", "RGB", "GIF"), ("été (1).jpg", "RGB", "PNG")]
)
def test_cmyk_gif_and_misnamed_files_are_read(tmp_path, content_image, name, mode, kind):
    Image.fromarray(content_image).convert(mode).save(tmp_path / name, kind, quality=95)
    assert abs_diff(read_image(tmp_path / name), content_image).mean() < 4


def test_heic_is_read(content_image):
    assert abs_diff(read_image(DATA / "astronaut.heic"), content_image).mean() < 4


def test_icc_profile_is_applied(tmp_path, content_image):
    write_image(tmp_path / "a.png", content_image)
    profile = Image.open(tmp_path / "a.png").info["icc_profile"]
    swapped = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    Image.fromarray(content_image[..., ::-1]).save(tmp_path / "bgr.png", icc_profile=swapped)
    assert abs_diff(read_image(tmp_path / "bgr.png"), content_image).max() <= 1


@pytest.mark.parametrize("suffix", SAVE_OPTIONS)
def test_every_writable_format_reads_back(tmp_path, content_image, suffix):
    write_image(tmp_path / f"a{suffix}", content_image / 255)
    assert abs_diff(read_image(tmp_path / f"a{suffix}"), content_image).mean() < 4


def test_jpeg_is_composited_over_white(tmp_path):
    write_image(tmp_path / "a.jpg", np.zeros((8, 8, 4), "u1"))
    assert read_image(tmp_path / "a.jpg").min() == 255


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.webp").write_text("old")
    with pytest.raises(InputError, match="cannot write"):
        write_image(tmp_path / "a.webp", np.zeros((1, 20000, 3), "u1"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_error_names_the_invalid_file_and_the_cause(tmp_path, content_image):
    write_image(tmp_path / "short.jpg", content_image)
    (tmp_path / "short.jpg").write_bytes((tmp_path / "short.jpg").read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("hello")
    write_png(tmp_path / "huge.png", np.zeros((1, 1), int), 0, 8, size=(16000, 16000))
    causes = {"short.jpg": "truncated", "text.jpg": "not an image", "huge.png": "250 megapixels", "no.png": "No such"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


def test_every_source_type_gives_the_same_pixels(tmp_path, content_image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(content_image)).quantize().save(path := tmp_path / "a.png", exif=exif)
    expected, image = read_image(path), Image.open(path)
    assert abs_diff(expected, content_image).mean() < 4
    for form in (str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), image, image):
        assert_array_equal(load_image(form), expected)
    assert (image.mode, image.size, dict(image.getexif())) == ("P", (125, 158), dict(exif))
    assert abs_diff(load_image(Image.fromarray(content_image).convert("CMYK")), content_image).max() <= 1
    assert load_image(content_image / 255).dtype == np.float32
    with pytest.raises(InputError, match="the style: not an image"):
        load_image(b"hello", "the style")


def test_file_object_is_written_with_the_dpi(content_image):
    write_image(png := io.BytesIO(), content_image)
    write_image(jpeg := io.BytesIO(), content_image, format="jpg", dpi=(300, 150))
    assert_array_equal(Image.open(png), content_image)
    assert (Image.open(jpeg).format, get_image_dpi(jpeg), get_image_dpi(png)) == ("JPEG", (300, 150), None)


@pytest.mark.parametrize(("suffix", "size"), [(".avif", 32769), (".gif", 65536), (".jpg", 65501)])
def test_size_above_the_format_limit_is_refused(tmp_path, suffix, size):
    with pytest.raises(InputError, match=rf"a\{suffix}: cannot write .*at most {size - 1}"):
        write_image(tmp_path / f"a{suffix}", np.zeros((1, size, 3), "u1"))


def test_an_exif_tag_of_the_wrong_type_changes_nothing(tmp_path, content_image):
    entries = struct.pack("<HHII", 0x112, 3, 1, 6) + struct.pack("<HHI4s", 0x11A, 2, 3, b"72")  # text for a fraction
    Image.fromarray(np.rot90(content_image)).save(
        tmp_path / "a.jpg", quality=95, exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4)
    )
    assert abs_diff(read_image(tmp_path / "a.jpg"), content_image).mean() < 4


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(content_image, progressive):
    Image.fromarray(content_image).save(file := io.BytesIO(), "JPEG", progressive=progressive)
    assert_array_equal(read_image(file.getvalue()[:-2]), read_image(file))
    for missing in (40, 400, 2000):
        with pytest.raises(InputError, match="cannot read the image"):
            read_image(file.getvalue()[:-missing])


def test_large_compressed_png_text_is_ignored(tmp_path, content_image):
    history = b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b"<step/>" * 10**6)
    assert_array_equal(read_image(write_png(tmp_path / "a.png", content_image, 2, 8, iTXt=history)), content_image)


def test_float_highlight_is_clipped_and_white_is_zero_is_inverted(tmp_path, content_image):
    grey = content_image[..., 0] / np.float32(255)
    grey[0, 0] = 30
    Image.fromarray(grey).save(tmp_path / "a.tif")
    assert abs_diff(read_image(tmp_path / "a.tif")[..., 0], grey.clip(0, 1) * 255).max() <= 1
    Image.fromarray(65535 - content_image[..., 0].astype("u2") * 257).save(file := io.BytesIO(), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    assert_array_equal(read_image(file.getvalue().replace(black_is_zero, white_is_zero))[..., 0], content_image[..., 0])


def test_raw_files_and_several_pages_are_refused(tmp_path, content_image):
    image = Image.fromarray(content_image)
    image.save(tmp_path / "dng.tif", tiffinfo={50706: b"\1\4\0\0"})
    image.save(tmp_path / "pages.tif", save_all=True, append_images=[image])
    (tmp_path / "a.cr3").write_bytes(b"\0\0\0\x18ftypcrx " + bytes(99))
    for name, cause in {"dng.tif": "camera raw", "a.cr3": "camera raw", "pages.tif": "several pages"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("kind", ["png", "avif", "heif"])
def test_code_points_are_applied(tmp_path, kind):
    def create_tagged_file(primaries, transfer):
        red, file = np.full((16, 16, 3), (200, 40, 40), "u1"), io.BytesIO()
        if kind == "png":
            return write_png(tmp_path / "a.png", red, 2, 8, cICP=bytes([primaries, transfer, 0, 1]))
        if kind == "heif":
            tags = {"color_primaries": primaries, "transfer_characteristics": transfer}
            pillow_heif.from_pillow(Image.fromarray(red)).save(file, quality=95, **tags)
            return file
        Image.fromarray(red).save(file, "AVIF", quality=100)
        return re.sub(rb"(?s)colrnclx....", lambda _: b"colrnclx" + bytes([0, primaries, 0, transfer]), file.getvalue())

    assert abs_diff(read_image(create_tagged_file(1, 13)), (200, 40, 40)).max() <= 3
    assert abs_diff(read_image(create_tagged_file(12, 13)), (218, 0, 26)).max() <= 3  # from Display P3's chromaticities
    with pytest.raises(InputError, match="HDR"):
        read_image(create_tagged_file(9, 16))


def test_label_grey_and_alpha_masks_are_equivalent():
    left = np.tile(np.arange(64) < 32, (40, 1))
    white = left * np.uint8(255)
    stray, margin = np.full_like(white, 255), np.full_like(white, 255)
    stray[0, 40], margin[:, 56:] = 0, 0
    labels = Image.fromarray(left.astype("u1"))
    labels.putpalette([0, 0, 0, 128, 0, 0])
    plain = [left, left.astype("u1"), left.astype("u2"), white, np.dstack([white * 0, white])]
    for mask in (labels, *map(Image.fromarray, [*plain, np.dstack([white, stray]), np.dstack([white, margin])])):
        mask.save(file := io.BytesIO(), "PNG")
        assert_array_equal(load_mask(file)[..., 0], white)
    assert load_mask(Image.fromarray(white // 2)).max() == 127


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_array_and_image_masks_are_equivalent(convert):
    labels = np.tile(np.arange(8) < 4, (4, 1)).astype("u1")
    for mask in (labels, np.dstack([labels] * 3), np.dstack([labels] * 3 + [np.full_like(labels, 255)])):
        assert_array_equal(load_mask(convert(mask))[..., 0], labels * 255)
    with pytest.raises(InputError, match="labels"):
        load_mask(convert(labels * 3))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_with_an_end_marker_but_without_its_last_rows_is_refused(content_image, mode, options):
    ends_in_grey = Image.fromarray(content_image).convert(mode)
    ends_in_grey.paste((128,) * len(mode), (100, 90, 158, 125))
    ends_in_grey.save(file := io.BytesIO(), "JPEG", comment=b"\xff\xd9", **options)
    data = file.getvalue()
    assert abs_diff(read_image(data + b"a trailer"), Image.open(file).convert("RGB")).max() == 0
    with pytest.raises(InputError, match="truncated"):
        read_image(data[: len(data) * 2 // 3] + b"\xff\xd9")


@pytest.mark.parametrize(("color_type", "depth", "channel_count"), [(0, 1, 1), (2, 8, 3), (6, 16, 4)])
def test_a_png_without_its_last_row_is_refused_and_a_black_one_is_not(tmp_path, color_type, depth, channel_count):
    samples = np.zeros((5, 7, channel_count), int)
    assert not read_image(write_png(tmp_path / "a.png", samples, color_type, depth)).any()
    with pytest.raises(InputError, match="truncated"):
        read_image(write_png(tmp_path / "a.png", samples + 1, color_type, depth, size=(7, 6)))


@pytest.mark.parametrize(("white", "expected"), [(65535, 1), (1023, 50)])
def test_a_dark_pgm_is_scaled_by_its_header(white, expected):
    assert (read_image(b"P5 2 2 %d\n" % white + b"\0\xc8" * 4) == expected).all()


def test_an_avif_is_read_up_to_pillows_general_limit(content_image, monkeypatch):
    Image.fromarray(content_image).save(file := io.BytesIO(), "AVIF", speed=10, quality=95)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 125 * 158)
    assert abs_diff(read_image(file), content_image).mean() < 4


def test_hdr_is_refused_beside_an_icc_profile():
    profile, red = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.new("RGB", (16, 16), "red")
    red.save(avif := io.BytesIO(), "AVIF", icc_profile=profile)
    red.save(jpeg := io.BytesIO(), "JPEG", icc_profile=profile + b"cicp\0\0\0\0\x09\x10\0\1")
    chromaticities = {"display_primaries_x": (1, 2, 3), "display_primaries_y": (1, 2, 3), "white_point_x": 1}
    luminances = {"max_display_mastering_luminance": 2, "min_display_mastering_luminance": 1, "white_point_y": 1}
    metadata = {"icc_profile": profile, "mastering_display_colour_volume": chromaticities | luminances}
    pillow_heif.from_pillow(red).save(heif := io.BytesIO(), **metadata)  # the encoder writes only one colr box
    for file, box in ((avif, b"colrnclx...."), (heif, b"mdcv........")):
        assert abs_diff(read_image(file), red).max() <= 3
        with pytest.raises(InputError, match="HDR"):
            read_image(re.sub(b"(?s)" + box, b"colrnclx\0\x09\0\x10", file.getvalue()))
    with pytest.raises(InputError, match="HDR"):
        read_image(jpeg)


@pytest.mark.parametrize(("transfer", "expected"), [(13, (200, 40, 10)), (8, (229, 110, 56))])
def test_png_code_points_take_precedence_over_the_icc_profile(tmp_path, transfer, expected):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    chunks = {"cICP": bytes([1, transfer, 0, 1]), "iCCP": b"BGR\0\0" + zlib.compress(swapped)}
    path = write_png(tmp_path / "a.png", np.full((4, 4, 3), (200, 40, 10)), 2, 8, **chunks)
    assert abs_diff(read_image(path), expected).max() <= 1


def test_a_written_profile_does_not_hold_the_current_date(content_image):
    write_image(file := io.BytesIO(), content_image)
    assert struct.unpack_from(">H", Image.open(file).info["icc_profile"], 24)[0] < time.gmtime().tm_year


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_max_size_gives_the_resized_image(tmp_path, content_image, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = Image.fromarray(content_image).resize((1001, 803))
    large.rotate(90, expand=True).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert abs_diff(read_image(path, max_size=100), large.resize((100, 80))).mean() < 2
    assert read_image(path, max_size=2000).shape == (803, 1001, 3)


@pytest.mark.parametrize("max_size", [64, 3000])
def test_max_size_never_converts_the_whole_image(max_size):
    Image.new("1", (5000, 2000), 1).save(file := io.BytesIO(), "PNG")
    tracemalloc.start()
    pixels, (_, peak_bytes) = read_image(file, max_size=max_size), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pixels.shape[1] == max_size and pixels.min() == 255 and peak_bytes < pixels.nbytes + 5000 * 2000


@pytest.mark.parametrize(("max_size", "reduction"), [(157, 1), (100, 1), (37, 2), (20, 3)])
def test_resampling_in_bands_equals_resampling_at_once(content_image, monkeypatch, max_size, reduction):
    monkeypatch.setattr("jaxstyle.io.decoding._BAND_PIXELS", 1)
    image = Image.fromarray(64 + content_image // 2)  # clipping would depend on the order of Pillow's two passes
    pixels, box = read_image(image, max_size=max_size), np.divide((0, 0, 158, 125), reduction)
    expected = image.reduce(reduction).resize((max_size, round(125 * max_size / 158)), box=tuple(box))
    assert abs_diff(pixels, expected).max() <= 1


@pytest.mark.parametrize("channel_count", [3, 4])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bits_keep_the_precision_of_floats_with_the_profile_and_dpi(tmp_path, rng, suffix, channel_count):
    samples = rng.integers(2**16, size=(5, 7, channel_count))
    write_image(path := tmp_path / f"a{suffix}", samples / 65535, dpi=(300, 150), bit_depth=16)
    stored = tifffile.imread(path) if suffix == ".tif" else list(pypng.Reader(bytes=path.read_bytes()).read()[2])
    assert_array_equal(np.reshape(stored, samples.shape), samples)
    assert_array_equal(read_image(path), samples >> 8)
    assert get_image_dpi(path) == pytest.approx((300, 150), abs=0.02)
    with Image.open(path) as image:
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))
    with pytest.raises(InputError, match="only PNG and TIFF"):
        write_image(tmp_path / "a.jpg", samples / 65535, bit_depth=16)
