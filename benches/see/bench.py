"""Prints the CPU time and peak memory of `see` beside sharp's. Needs Linux, Node and Pillow.

    make bench ARGS=see PHOTO=a.heic SCREENSHOT=b.png

The two are any real images, which are tiled to size. Generated ones would flatter us.

Each figure is the median of fresh processes that have seen one tiny image, so start-up is left
out of the CPU time. Ours includes the request to the model; sharp's ends with the base64 text.
"""

import ctypes
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from PIL import Image
from pillow_heif import register_heif_opener

RUNS = 7
Job = Mapping[str, object]


class Model(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        message = {"role": "assistant", "content": "An image."}
        reply = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def tiled(setting: str, size: tuple[int, int]) -> Image.Image:
    picture: Image.Image = Image.open(os.environ[setting])
    if picture.height > picture.width:
        picture = picture.transpose(Image.Transpose.ROTATE_90)
    image = Image.new(picture.mode, size)
    for x in range(0, size[0], picture.width):
        for y in range(0, size[1], picture.height):
            image.paste(picture, (x, y))
    image.info["icc_profile"] = picture.info.get("icc_profile")
    return image


def cpu_ms(pid: int) -> float:
    """Counts threads that have ended too, and is finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise RuntimeError(f"process {pid} has no CPU clock")
    return time.clock_gettime(clock.value) * 1000


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(command: Sequence[str], messages: Sequence[Job]) -> tuple[float, float]:
    """The CPU time of the last message, and the peak memory over all of them."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        before = 0.0
        for message in messages:
            before = cpu_ms(process.pid)
            print(json.dumps(message), file=process.stdin, flush=True)
            if "method" in message and "id" not in message:
                continue
            reply = json.loads(process.stdout.readline())
            if "result" not in reply or reply["result"].get("isError"):
                raise RuntimeError(f"{command[0]} failed: {reply}")
        return cpu_ms(process.pid) - before, peak_mb(process.pid)


def as_mcp(jobs: Sequence[Job]) -> list[Job]:
    client = {"name": "bench", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    messages: list[Job] = [
        {"id": 0, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
    ]
    for number, job in enumerate(jobs, 1):
        params = {"name": "see", "arguments": job}
        messages.append({"id": number, "method": "tools/call", "params": params})
    return [{"jsonrpc": "2.0", **message} for message in messages]


def compare(name: str, jobs: Sequence[Job]) -> None:
    flybridge = [os.environ["FLYBRIDGE"], "mcp"]
    sharp = ["node", str(Path(__file__).with_name("sharp.cjs"))]
    # Taking turns spreads the machine's other load over both.
    runs = [(*measure(flybridge, as_mcp(jobs)), *measure(sharp, jobs)) for _ in range(RUNS)]
    cpu, peak, sharp_cpu, sharp_peak = map(statistics.median, zip(*runs, strict=True))
    figures = f"{cpu:.0f} | {sharp_cpu:.0f} | {cpu / sharp_cpu:.2f} | {peak:.0f} | {sharp_peak:.0f}"
    print(f"| {name} | {figures} |", flush=True)


def main() -> None:
    if not {"PHOTO", "SCREENSHOT"} <= os.environ.keys():
        print("see: skipped, as PHOTO and SCREENSHOT name no images")
        return
    register_heif_opener()
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    os.environ["VISION_API_BASE_URL"] = f"http://127.0.0.1:{model.server_port}/v1"
    os.environ["LOG_LEVEL"] = "warn"
    with tempfile.TemporaryDirectory() as directory:

        def save(image: Image.Image, name: str, profile: bytes | None = None) -> Job:
            image.save(Path(directory, name), quality=90, icc_profile=profile)
            return {"source": str(Path(directory, name))}

        tiny = save(Image.new("RGB", (16, 16)), "tiny.jpg")
        photo = tiled("PHOTO", (4032, 3024))
        images = {
            "12 MP photo": save(photo, "12.jpg"),
            "the same with its color profile": save(photo, "12-profile.jpg", photo.info["icc_profile"]),
            "48 MP photo": save(tiled("PHOTO", (8064, 6048)), "48.jpg"),
            "4K screenshot": save(tiled("SCREENSHOT", (3840, 2160)), "4k.png"),
        }
        centre = {"crop": {"x": 0.375, "y": 0.375, "width": 0.25, "height": 0.25}}
        print("| job | CPU ms | sharp's | ratio | peak MB | sharp's |")
        print("|---|---|---|---|---|---|")
        for name, job in images.items():
            compare(f"{name}, to 2048 px", [tiny, job])
            compare("first crop of it", [tiny, {**job, **centre}])
        screenshot = images["4K screenshot"]
        compare("a crop after the whole of it", [tiny, screenshot, {**screenshot, **centre}])
        # Each copy differs by a pixel, so that no cache applies.
        for mode in ("RGBA", "RGB"):
            image = tiled("SCREENSHOT", (3840, 2160)).convert(mode)
            copies = []
            for index in range(5):
                image.putpixel((index, 0), (1, 2, 3, 255)[: len(mode)])
                image.save(path := Path(directory, f"4k-{index}.png"), compress_level=3, icc_profile=None)
                copies.append({"source": str(path)})
            compare(f"the fifth 4K screenshot in one process, {mode}", copies)


if __name__ == "__main__":
    main()
