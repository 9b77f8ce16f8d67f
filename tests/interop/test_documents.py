"""Tests PDF, SVG and AVIF conversion with the system's real converters."""

import base64
import io

import pytest
from harness import FLYBRIDGE, build_environment, draw_circles, run_command
from PIL import Image, ImageOps
from text_pdf import text_pdf

ENCRYPTION_TRAILER = f"/ID [<01> <01>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >>"


@pytest.fixture
def run_see(model, tmp_path):
    """Runs `flybridge see`. Returns the image that the model received, or stderr if `status` is nonzero."""

    def run_on_content(content, *options, status=0):
        (tmp_path / "file").write_bytes(content)
        (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
        env = build_environment(VISION_API_BASE_URL=model.url, TMPDIR=scratch, MEMORY_LIMIT=200)
        result = run_command(FLYBRIDGE, "see", "file", *options, env=env, cwd=tmp_path, status=status)
        assert not list(scratch.iterdir())
        if status:
            return result.stderr
        url = model.requests[-1]["messages"][-1]["content"][-1]["image_url"]["url"]
        return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB")

    return run_on_content


def build_svg(content):
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="20" height="10">{content}</svg>'.encode()


@pytest.mark.parametrize(("cicp", "expected"), [("1/13/6", (200, 80, 80)), ("12/13/6", (216, 69, 75))])
def test_avif_with_wide_gamut_becomes_srgb(run_see, tmp_path, cicp, expected):
    Image.new("RGB", (64, 64), (200, 80, 80)).save(tmp_path / "in.png")
    run_command("avifenc", "--cicp", cicp, "--min", "0", "--max", "0", "in.png", "out.avif", cwd=tmp_path)
    assert run_see((tmp_path / "out.avif").read_bytes()).getpixel((32, 32)) == pytest.approx(expected, abs=4)


def test_pdf_page_is_selected_and_its_crop_is_rendered_at_a_higher_scale(run_see):
    pdf = text_pdf("", "Second")
    assert run_see(pdf).convert("L").getextrema() == (255, 255)
    full_page, corner = run_see(pdf, "--page", "2"), run_see(pdf, "--page", "2", "--crop", "0,0,0.5,0.25")
    assert full_page.height == 2048
    full_bbox, corner_bbox = (ImageOps.invert(page).getbbox() for page in (full_page, corner))
    assert corner_bbox[2] == pytest.approx(full_bbox[2] * 2, rel=0.03)


def test_pdf_page_is_rendered_with_its_crop_box(run_see):
    cropped = text_pdf("Top").replace(b"/MediaBox", b"/CropBox [0 0 400 100] /MediaBox")
    assert run_see(cropped).size == (2048, 512)


def test_crop_of_a_tall_svg_is_rendered_at_a_higher_scale(run_see):
    tall_svg = b"<!--" + b" " * 9000 + b'--><svg xmlns="http://www.w3.org/2000/svg" width="1000" height="20000"/>'
    assert run_see(tall_svg, "--crop", "0,0,1,0.05").width > 700


def test_invalid_pdf_error_reports_the_cause(run_see):
    assert "locked with a password" in run_see(text_pdf("Secret", trailer=ENCRYPTION_TRAILER), status=1)
    assert "damaged or cut off" in run_see(text_pdf("Half")[:90], status=1)
    assert "ends with page 1" in run_see(text_pdf("One"), "--page", "9", status=1)


def test_svg_external_references_are_not_loaded(run_see, model, tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(draw_circles("red"))
    links = "".join(f'<image href="{link}" width="10" height="10"/>' for link in (secret, secret.as_uri(), model.url))
    image = run_see(build_svg(f'{links}<rect x="10" width="10" height="10" fill="blue"/>'))
    assert image.size == (2048, 1024)
    assert [image.getpixel((x, 512)) for x in (512, 1536)] == [(255, 255, 255), (0, 0, 255)]


def test_svg_rendering_is_memory_limited(run_see):
    layers = '<g opacity="0.9"><rect width="20" height="10"/>' * 100 + "</g>" * 100
    assert "SVG" in run_see(build_svg(layers), "--crop", "0,0,0.5,0.5", status=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avif_orientation_is_applied(run_see, orientation):
    stored = Image.open(io.BytesIO(draw_circles("red", "blue"))).crop((0, 40, 256, 128))
    stored.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(stored)
    stored.save(file := io.BytesIO(), "AVIF", exif=stored.getexif())
    actual = run_see(file.getvalue())
    assert actual.size == expected.size
    assert list(actual.resize((2, 2)).tobytes()) == pytest.approx(list(expected.resize((2, 2)).tobytes()), abs=8)
