import io
import struct
import zlib

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeship.errors import UserError
from edgeship.files import read_json
from edgeship.frames import pictures
from edgeship.frames.settings import PRESETS, Preprocess
from support.system import ROOT

PIXELS = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def preset(name):
    values = yaml.safe_load((ROOT / "conf" / "preprocess" / f"{name}.yaml").read_text())
    return {key: value for key, value in values.items() if key != "defaults"}


def prepared(pixels, shape, **settings):
    recipe = Preprocess(**settings).recipe("x", shape)
    return pictures.normalise(pictures.fit(Image.fromarray(pixels), recipe, "picture"), recipe)


def test_imagenet_is_the_usual_arithmetic_to_the_last_bit():
    pixels = np.random.default_rng(1).integers(256, size=(256, 341, 3), dtype=np.uint8)
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    expected = (pixels[16:240, 58:282].astype(np.float32) / 255 - mean) / std
    assert np.array_equal(prepared(pixels, [1, 3, 224, 224], **preset("imagenet")), expected.transpose(2, 0, 1))


def test_crop_is_a_resize_of_the_short_side_and_a_centre_cut():
    picture = Image.fromarray(PIXELS).resize((500, 375), Image.Resampling.BICUBIC)
    expected = np.asarray(picture.resize((341, 256), Image.Resampling.BICUBIC))[16:240, 58:282]
    settings = {"resize": "crop", "crop_fraction": 0.875, "interpolation": "bicubic", "channels": "rgb", "scale": 1}
    assert np.abs(prepared(np.asarray(picture), [1, 224, 224, 3], **settings) - expected).max() <= 1


@pytest.mark.parametrize(("place", "top"), [("centre", 4), ("corner", 0)])
def test_letterbox_pads_before_the_arithmetic(place, top):
    expected = np.full((20, 20, 3), 114.0)
    expected[top : top + 12] = PIXELS[..., ::-1]
    settings = {"resize": "letterbox", "pad_value": 114, "pad_at": place, "channels": "bgr"}
    got = prepared(PIXELS, [1, 20, 20, 3], mean=[1, 2, 3], scale=0.5, **settings)
    assert np.array_equal(got, (expected - [1, 2, 3]) * 0.5)


@given(st.sampled_from(["stretch", "crop", "letterbox"]), *[st.integers(1, 300)] * 2, *[st.integers(4, 40)] * 2)
def test_any_picture_fits_any_input(resize, rows, columns, height, width):
    pixels = np.full((rows, columns, 3), 77, np.uint8)
    got = prepared(pixels, [1, 1, height, width], resize=resize, pad_value=77, scale=2)
    assert np.array_equal(got, np.full((1, height, width), 154))


def test_every_preset_is_complete_and_named_in_the_advice():
    for file in (ROOT / "conf" / "preprocess").glob("*.yaml"):
        if file.stem != "none":
            assert file.stem in PRESETS
            assert prepared(PIXELS, [1, 3, 8, 8], **preset(file.stem)).shape == (3, 8, 8)


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return Image.fromarray(np.rot90(PIXELS)), {"exif": exif}


def palette():
    picture = Image.fromarray(GREY)
    picture.putpalette([level for level in range(256) for _ in range(3)])
    return picture, {"transparency": bytes(range(256))}


@pytest.mark.parametrize(
    ("suffix", "made", "expected"),
    [
        ("BMP", (Image.fromarray(PIXELS), {}), PIXELS),
        ("tiff", (Image.fromarray(PIXELS), {}), PIXELS),
        ("webp", (Image.fromarray(PIXELS), {"lossless": True}), PIXELS),
        ("png", turned(), PIXELS),
        ("JPG", (Image.new("RGB", (4, 2), (90,) * 3), turned()[1]), np.full((4, 2, 3), 90)),
        ("jpeg", (Image.new("RGB", (4, 2), (0, 255, 255)).convert("CMYK"), {"quality": 100}), [0, 255, 255]),
        ("tif", turned(), PIXELS),
        ("png", (Image.fromarray(PIXELS).convert("RGBA"), {}), PIXELS),
        ("tif", (Image.fromarray(PIXELS).convert("CMYK"), {}), PIXELS),
        ("png", (Image.fromarray(GREY), {}), GREY[..., None]),
        ("png", (Image.fromarray(GREY).convert("LA"), {}), GREY[..., None]),
        ("png", palette(), GREY[..., None]),
        ("png", (Image.fromarray(GREY.astype(np.uint16) * 257), {}), GREY[..., None]),
        ("pgm", (Image.fromarray(GREY.astype(np.uint16) * 257), {}), GREY[..., None]),
        ("tif", (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}), GREY[..., None]),
    ],
)
def test_pictures_as_people_have_them(tmp_path, suffix, made, expected):
    made[0].save(tmp_path / f"a.{suffix}", **made[1])
    assert (np.asarray(pictures.decode(tmp_path / f"a.{suffix}")) == expected).all()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "BMP", "WEBP"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.7])
def test_a_corrupt_picture_is_named(run, photos, form, kept):
    folder, data = photos(), io.BytesIO()
    Image.fromarray(PIXELS).resize((200, 200)).save(data, form)
    (folder / "bad one.jpg").write_bytes(data.getvalue()[: int(kept * data.tell())])
    with pytest.raises(UserError, match=r"bad one\.jpg is unreadable"):
        run(folder)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9000, 11000, 60000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(file := tmp_path / "huge.png")
    data = bytearray(file.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    file.write_bytes(data)
    with pytest.raises(UserError, match="80 million pixels"):
        pictures.decode(file)


@pytest.mark.parametrize(
    ("preprocess", "shape", "message"),
    [
        ({}, [1, 3, 16, 16], "never guessed"),
        ({"resize": "crop", "channels": "rgb"}, [1, 3, 16, 16], "never guessed"),
        ({"scale": 1}, [1, 3, 16, 16], "preprocess.channels"),
        ({"scale": 1, "channels": "rgb"}, [1, 3, 8, 8], "is 16x16, and the model takes 8x8"),
        ({"scale": 1, "channels": "rgb"}, [1, 3, 16, 3], "preprocess.layout"),
        ({"scale": [1, 2], "channels": "rgb"}, [1, 3, 16, 16], "has 2 values"),
        ({"scale": 1}, [1, 40], "tensors"),
        ({"std": 0}, [1, 3, 16, 16], "other than 0"),
        ({"mean": "high"}, [1, 3, 16, 16], "preprocess.mean"),
        ({"resize": "squash"}, [1, 3, 16, 16], "stretch or crop"),
        ({"inputs": {"y": {"scale": 1}}}, [1, 3, 16, 16], "no input"),
        ({"inputs": {"x": {"sacle": 1}}}, [1, 3, 16, 16], "sacle"),
    ],
)
def test_preprocessing_is_never_guessed(run, photos, preprocess, shape, message):
    with pytest.raises(UserError, match=message):
        run(photos(), {"x": shape}, preprocess=preprocess)


def test_folded_frames_are_the_pixels_that_the_recorded_arithmetic_expects(run, photos):
    folder = photos(size=(30, 20))
    plain, folded = (run(folder, preprocess=preset("imagenet"), fold=fold) for fold in (False, True))
    recorded = read_json(folded.out / "preprocess.json")["inputs"]["x"]
    mean, scale = (np.reshape(recorded[key], (3, 1, 1)) for key in ("mean", "scale"))
    assert recorded["folded"] and folded.calibration.names == plain.calibration.names
    for name, feed in folded.by_name.items():
        assert feed["x"].dtype == np.uint8
        np.testing.assert_allclose((feed["x"] - mean) * scale, plain.by_name[name]["x"], atol=1e-5)


def test_a_uint8_model_takes_pixels_and_refuses_fractions(run, photos):
    folder = photos()
    got = run(folder, {"x": [1, 16, 16, 3]}, "uint8").by_name["0.png"]["x"]
    assert got.dtype == np.uint8 and np.array_equal(got[0], Image.open(folder / "0.png"))
    with pytest.raises(UserError, match="preprocess=raw"):
        run(folder, dtype="uint8", preprocess=preset("unit"))


def test_damaged_exif_is_named(tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 271: "maker"})
    Image.fromarray(PIXELS).save(file := tmp_path / "a.jpg", exif=exif)
    file.write_bytes(file.read_bytes().replace(b"\x01\x0f\x00\x02", b"\x01\x00\x00\x02"))  # a width that is text
    with pytest.raises(UserError, match=r"a\.jpg is unreadable"):
        pictures.decode(file)
