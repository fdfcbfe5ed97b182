"""picture.c prepares a picture exactly as predict.py does."""

from ctypes import CDLL, Structure, byref, c_bool, c_double, c_float, c_int, c_size_t, c_void_p

import numpy as np
from PIL import Image

from edgeship.targets import predict
from edgeship.targets.c.sources import TEMPLATES
from support.system import need, shell

CHOICES = {  # in the order of edgeship.h
    "channels": ["rgb", "bgr", "grey"],
    "layout": ["nchw", "nhwc"],
    "resize": [None, "stretch", "crop", "letterbox"],
    "interpolation": ["nearest", "bilinear", "bicubic"],
    "pad_at": ["corner", "centre"],
}


def structure(*types):
    return type("Plain", (Structure,), {"_fields_": [(f"field{n}", kind) for n, kind in enumerate(types)]})


RECIPE = structure(*[c_int] * 4, c_bool, c_int, c_int, c_double, c_int, c_bool, c_float * 3, c_float * 3)
PICTURE = structure(c_void_p, c_int, c_int, c_size_t)


def test_every_value_is_the_same(tmp_path):
    shell(tmp_path, need("gcc"), "-shared", "-fPIC", "-o", "picture.so", TEMPLATES / "picture.c", "-lm")
    c, random = CDLL(str(tmp_path / "picture.so")), np.random.default_rng(0)
    c.es_place.restype = structure(*[c_int] * 8)
    for _ in range(600):
        n = {key: int(random.integers(len(choices))) for key, choices in CHOICES.items()}
        width, height, pad = random.integers(1, 40, 3).tolist()
        mean, scale = tuple(random.uniform(0, 128, 3)), tuple(random.uniform(0.01, 0.1, 3))
        recipe = {key: CHOICES[key][place] for key, place in n.items()} | {"folded": False, "pad_value": pad}
        recipe |= {"width": width, "height": height, "mean": mean, "scale": scale, "crop_fraction": 0.875}
        size = tuple(random.integers(1, 90, 2).tolist()) if recipe["resize"] else (width, height)
        pixels = random.integers(0, 256, (*size[::-1], 3), np.uint8)
        planes = predict.planes_for(recipe)
        expected = predict.preprocess(Image.fromarray(pixels), predict.place(size, recipe), recipe, planes)

        fitting = n["channels"], n["layout"], n["resize"], n["interpolation"], 0.875, pad, n["pad_at"]
        given, frame = byref(RECIPE(0, width, height, *fitting, mean, scale)), np.zeros(expected.shape, np.float32)
        picture = PICTURE(pixels.ctypes.data, *size, 3 * size[0])
        c.es_preprocess(given, picture, c.es_place(given, *size), c_void_p(frame.ctypes.data))
        np.testing.assert_array_equal(frame, expected, err_msg=f"{size} {recipe}")
