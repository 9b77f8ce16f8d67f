"""The chat client of `make demo`: `demo_client.py URL`. It knows nothing of MCP, and sends plain OpenAI requests."""

import base64
import json
import math
import struct
import sys
import urllib.error
import urllib.request
import zlib


def red_circle() -> str:
    """A data URL of a PNG: a red disc on white."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    def pixel(x: int, y: int) -> bytes:
        return b"\xff\0\0" if math.hypot(x - 64, y - 64) < 44 else b"\xff\xff\xff"

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(128)) for y in range(128))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 128, 128, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))).decode()


def user(content: object) -> object:
    return {"role": "user", "content": content}


def ask(url: str, *messages: object, model: str = "Seraphina") -> tuple[str, bool]:
    """Shows the answer as it streams. Returns it, and whether a tool was used."""
    body = {"model": model, "messages": messages}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body | {"stream": True, "temperature": 0, "max_tokens": 200}).encode(),
        {"Content-Type": "application/json"},
    )
    answer, tool_used = "", False
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as stream:
        for event in (json.loads(line[6:]) for line in stream if line.startswith(b"data: {")):
            if "error" in event:
                sys.exit(event["error"]["message"])
            delta = event["choices"][0]["delta"]
            print(delta.get("reasoning_content") or delta.get("content") or "", end="", flush=True)
            answer += delta.get("content") or ""
            tool_used |= bool(event.get("tool_used"))
    print()
    return answer, tool_used


def main(url: str) -> None:
    question = "What is the current time in Asia/Tokyo?"
    print(f"\n== A question that needs a tool\n> {question}", flush=True)
    if not ask(url, user(question))[1]:
        sys.exit("The model answered without its tool.")

    print(f"\n== The same for `careful`, which asks first as any model does before harm\n> {question}", flush=True)
    request, tool_used = ask(url, user(question), model="careful")
    if tool_used or "approval" not in request:
        sys.exit("The bridge did not ask.")
    print("> yes", flush=True)
    if not ask(url, user(question), {"role": "assistant", "content": request}, user("yes"), model="careful")[1]:
        sys.exit("The tool did not run after the yes.")

    question = "What color is the circle?"
    print(f"\n== A question that needs eyes (about a minute on a small CPU)\n> [a red circle] {question}", flush=True)
    parts = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": red_circle()}}]
    if "red" not in ask(url, user(parts))[0].lower():
        sys.exit("The model did not get the colour right.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode())
