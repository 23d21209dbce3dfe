import pickle

import numpy as np
import pytest
from PIL import Image

from cfvision.data.inputs import images
from cfvision.data.inputs.images import open_image, square
from cfvision.data.inputs.sources import Files
from cfvision.errors import UserError


@pytest.mark.parametrize(
    ("mode", "colour", "name", "seen"),
    [
        ("L", 90, "grey.png", [90, 90, 90]),
        ("I;16", 90 * 256, "deep.png", [90, 90, 90]),
        ("RGBA", (0, 0, 255, 0), "clear.png", [255, 255, 255]),
        ("RGBA", (0, 0, 255, 255), "solid.png", [0, 0, 255]),
        ("CMYK", (0, 255, 255, 0), "print.jpg", [255, 0, 0]),
    ],
)
def test_modes_read_as_a_viewer_shows_them(tmp_path, mode, colour, name, seen):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name))[4, 4].tolist() == pytest.approx(seen, abs=1)


def test_exif_rotation(tmp_path):
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[274] = 6  # Turn clockwise, which brings the left side to the top.
    image.save(tmp_path / "turned.jpg", exif=exif)
    upright = np.asarray(open_image(tmp_path / "turned.jpg"))
    assert upright.shape == (32, 16, 3)
    assert upright[4, 8, 0] > 250 > 5 > upright[28, 8, 0]


def test_the_square_is_the_centre():
    image = Image.new("RGB", (20, 60))
    image.paste("white", (0, 10, 20, 50))
    assert np.asarray(square(image, 10)).min() == 255


def test_an_image_over_the_limit_is_refused(tmp_path, paint, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UserError, match="over the limit"):
        open_image(paint(tmp_path / "large.png"))


@pytest.mark.parametrize("limit", ["16", "0"])
def test_corrupt_images_are_counted_before_training(tmp_path, paint, monkeypatch, limit):
    monkeypatch.setenv("CFVISION_CACHE_GB", limit)
    paths = [paint(tmp_path / f"{number}.jpg", size=(64, 64)) for number in range(3)]
    paths[0].write_bytes(b"text")
    paths[2].write_bytes(paths[2].read_bytes()[:-30])
    with pytest.raises(UserError, match=r"2 of 3 images cannot be read: .*0\.jpg.*2\.jpg"):
        Files(paths).reader(8)


def test_the_cache_follows_content(tmp_path, paint, levels, monkeypatch):
    assert levels(Files([paint(tmp_path / "a.png", 1)])) == [1]
    assert levels(Files([paint(tmp_path / "a.png", 2)])) == [2]
    monkeypatch.setattr(Files, "image", None)  # The same bytes under another name are not decoded again.
    assert levels(Files([paint(tmp_path / "moved.png", 2)])) == [2]


def test_a_cached_reader_equals_decoding_and_pickles_without_its_pixels(load, monkeypatch):
    source, rows = load("portraits", samples=40).inputs, np.array([5, 0, 5, 39])
    cached = source.reader(64)
    monkeypatch.setenv("CFVISION_CACHE_GB", "0")
    assert np.array_equal(cached(rows), source.reader(64)(rows))
    assert len(pickle.dumps(cached)) < 1000


def test_float_grey_is_scaled_or_refused(tmp_path):
    Image.new("F", (8, 8), 0.4).save(tmp_path / "scan.tif")
    assert np.asarray(open_image(tmp_path / "scan.tif"))[4, 4].tolist() == [102] * 3
    for mode, level in ("F", 900.0), ("I", 70_000), ("I", -1000):
        Image.new(mode, (8, 8), level).save(tmp_path / "scan.tif")
        with pytest.raises(UserError, match="Give the level of white"):
            open_image(tmp_path / "scan.tif")


def test_copies_in_hidden_folders_are_not_listed(tmp_path, paint):
    kept = paint(tmp_path / ".data" / "a.png")
    paint(tmp_path / ".data" / ".ipynb_checkpoints" / "a-checkpoint.png")
    assert images.image_files(tmp_path / ".data") == [kept]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 4095), (np.uint16, 255), (np.int32, 255), (np.float32, 255)])
def test_deep_grey_that_fills_little_of_its_range_needs_its_white(tmp_path, dtype, white):
    Image.fromarray(np.array([[0, white // 5, white]], dtype)).save(tmp_path / "scan.tif")
    with pytest.raises(UserError, match=r"--data\.white"):
        open_image(tmp_path / "scan.tif")
    assert np.asarray(open_image(tmp_path / "scan.tif", white))[0, :, 0].tolist() == [0, 51, 255]


def test_an_image_as_thin_as_a_line_is_refused(tmp_path, paint):
    assert open_image(paint(tmp_path / "panorama.png", size=(1000, 10))).size == (1000, 10)
    with pytest.raises(UserError, match="limit of 100 to 1"):
        open_image(paint(tmp_path / "line.png", size=(1, 2000)))
