"""Generates PNG files without an imaging library."""

import base64
import random
import struct
import zlib
from functools import cache

RGB, PALETTE = 2, 3


def encode_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def encode_png(width: int, height: int, rows: bytes, depth: int = 8, color: int = RGB, palette: bytes = b"") -> bytes:
    head = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + head
        + palette
        + encode_chunk(b"IDAT", zlib.compress(rows, 1))
        + encode_chunk(b"IEND", b"")
    )


def make_noise_image(width: int, height: int) -> bytes:
    return encode_png(width, height, b"".join(b"\0" + random.randbytes(3 * width) for _ in range(height)))


@cache
def make_large_image(gray_level: int) -> bytes:
    return encode_png(4000, 3000, (b"\0" + bytes([gray_level]) * 12000) * 3000)


def make_palette_image(side: int) -> bytes:
    """Returns a PNG that uses one bit per pixel in the file, and four bytes per pixel when decoded."""
    palette = encode_chunk(b"PLTE", bytes(6)) + encode_chunk(b"tRNS", b"\x80")
    return encode_png(side, side, bytes((1 + (side + 7) // 8) * side), 1, PALETTE, palette)


def encode_data_url(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode()
