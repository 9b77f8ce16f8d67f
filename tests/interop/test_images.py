"""Compares the image that `flybridge see` sends with Pillow's decoding, for each file in $IMAGES."""

import base64
import io
import json
import math
import os
import re
import subprocess
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image, ImageChops, ImageCms, ImageOps, ImageStat

pillow_heif.register_heif_opener()

IMAGE_DIRECTORY = os.environ.get("IMAGES")
FILES = sorted(Path(IMAGE_DIRECTORY).iterdir()) if IMAGE_DIRECTORY else []
FILES = [file for file in FILES if file.is_file() and file.suffix not in (".md", ".pdf", ".svg")]
pytestmark = pytest.mark.skipif(not IMAGE_DIRECTORY, reason="IMAGES is not set to an image directory")

Crop = tuple[float, float, float, float]
# Off center, so that an incorrect rotation or flip is detected.
CROP: Crop = (0.13, 0.21, 0.55, 0.6)
MIN_SIDE, MAX_SIDE = 32, 2048
# The maximum mean error per channel, on a scale of 0 to 255.
TOLERANCE = {"PNG": 1.5, "JPEG": 4.5}


class Model(HTTPServer):
    """A mock vision model that records the data URLs that it receives."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.urls: list[str] = []


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        if len(body) > 4_000_000:
            self.send_error(413)
            return
        for part in json.loads(body)["messages"][-1]["content"]:
            if part["type"] == "image_url":
                self.server.urls.append(part["image_url"]["url"])
        message = {"role": "assistant", "content": "An image."}
        response = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(response)))
        self.end_headers()
        self.wfile.write(response.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def model() -> Iterator[Model]:
    with Model() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_see(model: Model, file: Path, crop: Crop | None, cwd: Path) -> tuple[int, str]:
    """Runs `flybridge see`, and returns its exit status and its combined stdout and stderr."""
    command = [str(Path(os.environ["FLYBRIDGE"]).resolve()), "see", str(file.resolve())]
    if crop:
        command += ["--crop", ",".join(map(str, crop))]
    env = {"VISION_API_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1"}
    result = subprocess.run(
        command,
        env=env,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    return result.returncode, result.stdout + result.stderr


def find_unsupported_feature(file: Path) -> str | None:
    """Returns the feature name that the error must contain if `file` is unsupported, or else None."""
    with Image.open(file) as image:
        tags = getattr(image, "tag_v2", {})
        kinds = {(259, 2): "Group 3", (259, 3): "Group 3", (262, 3): "palette"}
        kinds |= {(262, 6): "YCbCr", (266, 2): "FillOrder"}
        return next(
            (kind for (tag, value), kind in kinds.items() if tags.get(tag) == value),
            None,
        )


def decode_reference(file: Path) -> Image.Image:
    """Decodes the first frame of `file`, with its orientation applied, in sRGB with alpha."""
    image = ImageOps.exif_transpose(Image.open(file))
    icc = image.info.get("icc_profile")
    if image.mode.startswith("I"):
        image = convert_16_bit_gray(image)
    image = image.convert("RGBA")
    if icc and icc[16:20] == b"RGB ":
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), inPlace=True)
    return image


def convert_16_bit_gray(image: Image.Image) -> Image.Image:
    """Scales 16-bit gray samples to 8 bits. Pillow's conversion clamps them instead."""
    transparent_level = image.info.get("transparency")
    levels = memoryview(image.convert("I").tobytes()).cast("i")
    pairs = ((round(level / 257), 0 if level == transparent_level else 255) for level in levels)
    return Image.frombytes("LA", image.size, bytes(byte for pair in pairs for byte in pair))


def crop_image(image: Image.Image, crop: Crop) -> Image.Image:
    x, y, width, height = (
        math.floor(fraction * side + 0.5) for fraction, side in zip(crop, image.size * 2, strict=True)
    )
    return image.crop((x, y, min(x + width, image.width), min(y + height, image.height)))


def composite_on_background(image: Image.Image, level: int) -> Image.Image:
    background = Image.new("RGBA", image.size, (level, level, level, 255))
    return Image.alpha_composite(background, image).convert("RGB")


def compute_mean_error(actual: Image.Image, expected: Image.Image) -> float:
    expected = expected.resize(actual.size, Image.Resampling.LANCZOS)
    pair = [actual.convert("RGB"), expected]
    if actual.format == "JPEG":
        # Downsampling averages out compression noise, and preserves color and position errors.
        pair = [image.reduce(4) for image in pair]
    return max(ImageStat.Stat(ImageChops.difference(*pair)).mean)


def compute_contrast(image: Image.Image) -> float:
    return max(ImageStat.Stat(image.convert("RGB")).stddev)


@pytest.mark.parametrize("crop", [None, CROP], ids=["full", "cropped"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_image_matches_pillow(model: Model, file: Path, crop: Crop | None, tmp_path: Path) -> None:
    status, output = run_see(model, file, crop, tmp_path)
    if kind := find_unsupported_feature(file):
        assert status != 0
        assert kind in output
        assert re.search(r"convert it first: magick ", output)
        assert not model.urls
        return

    assert status == 0, output
    assert ("only the first" in output) == (getattr(Image.open(file), "n_frames", 1) > 1)
    (url,) = model.urls
    head, data = url.split(",")
    actual = Image.open(io.BytesIO(base64.b64decode(data)))
    assert actual.format in TOLERANCE
    assert head == f"data:{Image.MIME[actual.format]};base64"
    assert actual.mode in ("L", "LA", "P", "RGB", "RGBA")
    assert actual.convert("RGBA").getchannel("A").getextrema() == (255, 255)
    assert not {"exif", "xmp", "comment", "photoshop"} & actual.info.keys()

    expected = crop_image(decode_reference(file), crop) if crop else decode_reference(file)
    if max(expected.size) <= MAX_SIDE:
        assert actual.size == tuple(max(side, MIN_SIDE) for side in expected.size)
        unpadded = actual.crop((0, 0, *expected.size))
        unpadded.format, actual = actual.format, unpadded
    else:
        assert 0.95 * MAX_SIDE <= max(actual.size) <= MAX_SIDE
        scale = max(actual.size) / max(expected.size)
        assert actual.size == pytest.approx((expected.width * scale, expected.height * scale), abs=1)

    backgrounds = (255, 0, 128) if expected.getchannel("A").getextrema()[0] != 255 else (255,)
    candidates = [composite_on_background(expected, level) for level in backgrounds]
    assert min(compute_mean_error(actual, candidate) for candidate in candidates) <= TOLERANCE[actual.format]
    assert compute_contrast(actual) >= max(map(compute_contrast, candidates)) / 4, "the background hides the content"
