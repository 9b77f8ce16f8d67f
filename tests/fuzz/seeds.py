"""Write each target's seeds to DIRECTORY/corpus/TARGET, and its dictionary to DIRECTORY/dictionaries/TARGET."""

import json
import re
import struct
import sys
import zlib
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"
SEPARATOR = b"\xff"  # as in targets/lib.rs
SECRET = "k7Qz9-x2Vw4"  # as in targets/result.rs
SOURCE_PATTERNS = {
    "framing": ["http/server/head.rs", "http/server/body.rs"],
    "codec": ["codec/**/*.rs"],
    "mcp": ["codec/jsonrpc.rs", "mcp/*.rs", "mcp/server/compat.rs", "mcp/client/dispatcher.rs"],
    "provider": ["provider/ollama/*.rs", "provider/openai/*.rs", "provider/errors.rs", "protocol/*.rs"],
    "api_formats": ["http/api/**/*.rs", "types/*.rs", "protocol/*.rs"],
    "inline_calls": ["tool_parser/inline/*.rs"],
    "prompted_calls": ["tool_parser/prompted/reader.rs", "tool_parser/prompted/object.rs"],
    "tool": ["tool/schema/*.rs", "tool/arguments.rs"],
    "result": ["tool/result/*.rs"],
    "url": ["codec/url.rs"],
    "image": ["image/*.rs"],
}
SYNTAX = ["\r\n", "\n\n", "null", "true", "{}", "[]", '""', "1e999", "-1.0", "\\ud83d", "\\ude00", "天", "\ufeff"]


def encode_json(**members: object) -> bytes:
    return json.dumps(members, separators=(",", ":")).encode()


def encode_stream(*deltas: object) -> bytes:
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
    events = [encode_json(choices=[{"delta": delta}]) for delta in deltas]
    events += [encode_json(choices=[{"finish_reason": "stop", "x": 1}], usage=usage, model="m", y=[1]), b"[DONE]"]
    return b"".join(b"data: " + event + b"\n\n" for event in events)


def build_image_seeds() -> list[bytes]:
    def encode_chunk(name: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    def encode_png(depth: int, color: int, row: int, extra: bytes) -> bytes:
        head = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, depth, color, 0, 0, 0))
        rows = encode_chunk(b"IDAT", zlib.compress(bytes(2 + 2 * row)))
        return b"\x89PNG\r\n\x1a\n" + head + extra + rows + encode_chunk(b"IEND", b"")

    def encode_segment(code: int, body: bytes) -> bytes:
        return struct.pack(">BBH", 0xFF, code, len(body) + 2) + body

    def encode_jpeg(channels: int, extra: bytes) -> bytes:
        ids = range(1, channels + 1)
        tables = encode_segment(0xDB, b"\0" + b"\1" * 64)
        tables += b"".join(encode_segment(0xC4, bytes([kind, 1]) + bytes(16)) for kind in (0, 16))
        frame = encode_segment(0xC0, bytes([8, 0, 8, 0, 8, channels]) + b"".join(bytes([n, 0x11, 0]) for n in ids))
        scan = encode_segment(0xDA, bytes([channels]) + b"".join(bytes([n, 0]) for n in ids) + b"\0\x3f\0")
        return b"\xff\xd8" + extra + tables + frame + scan + b"\0\xff\xd9"

    def encode_tiff(tags: dict[int, int]) -> bytes:
        entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
        return b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)

    exif, rgba_png = encode_tiff({274: 6}), encode_png(8, 6, 8, b"")
    webp = b"WEBPVP8L\x0d\0\0\0\x2f\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0"
    return [
        rgba_png,
        encode_png(8, 2, 6, encode_chunk(b"tEXt", b"a\0b")),
        encode_png(16, 0, 4, encode_chunk(b"eXIf", exif)),
        encode_jpeg(1, encode_segment(0xFE, b"comment")),
        encode_jpeg(3, encode_segment(0xE1, b"Exif\0\0" + exif)),
        encode_jpeg(4, encode_segment(0xEE, b"Adobe\0\x64\0\0\0\0\2")),
        encode_tiff({256: 2, 257: 2, 258: 8, 259: 1, 262: 1, 273: 8, 278: 2, 279: 4}),
        b"RIFF" + struct.pack("<I", len(webp)) + webp,
        b"GIF89a\1\0\1\0\x80\0\0" + bytes(6) + b"!\xf9\4\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;",
        b"BM" + struct.pack("<IIIIiiHH", 58, 0, 54, 40, 1, 1, 1, 24) + bytes(28),
        struct.pack("<3H4B2H2I", 0, 1, 1, 2, 2, 0, 0, 1, 32, len(rgba_png), 22) + rgba_png,
        b"\0\0\0\x18ftypheic\0\0\0\0mif1heic\0\0\0\x0cmeta\0\0\0\0",
    ]


def build_seeds() -> dict[str, list[bytes]]:
    function = {"name": "f", "arguments": '{"k":1}'}
    call = {"index": 0, "id": "c", "function": function}
    text_stream = encode_stream({"reasoning": "hm", "x": [{"type": "t", "index": 0, "text": "a"}]}, {"content": "a 😀"})
    call_stream = encode_stream({"tool_calls": [call]}, {"tool_calls": [{"index": 0, "function": {"arguments": " "}}]})
    error_stream = b"data: " + encode_json(error={"message": "no", "code": 429}) + b"\n\n"
    text = {"type": "text", "text": "a"}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    header_schema = {"properties": {"k": {"type": "string", "x-mcp-header": "K"}}}
    blocks = [text, {"type": "image", "data": "A" * 20}, {"type": "resource", "resource": {"uri": "u", "blob": "AA"}}]
    schema = {
        "$defs": {"T": {"type": "array", "items": {"$ref": "#/$defs/T"}}},
        "properties": {"t": {"$ref": "#/$defs/T"}, "n": {"oneOf": [{"type": "integer"}, {"const": "A"}]}},
        "allOf": [{"required": ["n"]}],
    }
    choice = encode_json(
        anyOf=[{"properties": {"k": {"type": kind}}, "required": ["k"]} for kind in ("number", "boolean")]
    )
    inline_call = encode_json(name="f", arguments={"k": -1.5e-9})
    prompted_call = encode_json(say='a "b" 😀', use={"tool": "f", "params": {"k": [1]}})
    bodies = [
        encode_json(
            messages=[{"role": "user", "content": [text, {"image_url": {"url": "u"}}]}], stream=True, tools=[{}]
        ),
        encode_json(
            messages=[{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "images": ["AA"]}], format="json"
        ),
        encode_json(system="s", messages=[{"role": "user", "content": [{"type": "tool_result", "content": [text]}]}]),
        encode_json(messages=[{"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {}}]}]),
        encode_json(input=[{"type": "function_call", **function}, {"type": "reasoning", "summary": [text]}], text={}),
        encode_json(input="a", instructions="s", tools=[{"type": "function", "name": "f"}], tool_choice={"name": "f"}),
    ]
    return {
        "framing": [
            b"POST / HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{}GET /a HTTP/1.0\r\n\r\n",
            b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n2;a\r\n{}\r\n0\r\nA: b\r\n\r\n",
        ],
        "codec": [
            b"id: 1\r\nevent: e\rdata: a\ndata\n\n",
            prompted_call,
            b"a\\ud83d\\ude00\\n",
            b"[" * 100 + b"]" * 100,
        ],
        "mcp": [
            encode_json(id=7, result={"content": [*blocks, {"type": "audio"}], "structuredContent": 1}),
            b"["
            + encode_json(id="7", error={"code": 1, "message": "a"})
            + b","
            + encode_json(id=1, method="ping")
            + b"]",
            encode_json(method="notifications/progress", params={"progressToken": 7}),
            encode_json(id=1, method="tools/call", params={"name": "f", "_meta": meta}),
            encode_json(id=1, method="m", params={"inputSchema": header_schema, "arguments": {"k": "é"}}),
        ],
        "provider": [
            text_stream,
            call_stream,
            error_stream,
            encode_json(choices=[{"message": {"content": [text], "tool_calls": [call]}}]),
            encode_json(message={"content": "a", "tool_calls": [call]})
            + b"\n"
            + encode_json(done=True, eval_count=1)
            + b"\n",
        ],
        "api_formats": [
            body + SEPARATOR + response for body in bodies for response in (text_stream, call_stream, error_stream)
        ],
        "inline_calls": [
            b"a <tool_call>" + inline_call + b"</tool_call>",
            b"<think>a</think>[" + inline_call + b"]",
            b"```a``` [TOOL_CALLS]find[ARGS]{}",
            b"<function=f><parameter=k>\nv\n</parameter></function>",
        ],
        "prompted_calls": [
            prompted_call,
            b"<think>a</think>```json\n" + prompted_call + b"\n``` b",
            b'a {"k": 1} {"say": "b "c"", "use": null}',
        ],
        "tool": [
            encode_json(**schema) + SEPARATOR + encode_json(n="1", t="[]"),
            choice + SEPARATOR + encode_json(params={"k": "1"}),
        ],
        "result": [
            encode_json(content=blocks),
            encode_json(
                content=[{"type": "text", "text": '{"n": 1.50}'}], structuredContent={"n": 1.5, "rows": [[2], "a"]}
            ),
            encode_json(content=[{"type": "text", "text": f"key={SECRET}"}], structuredContent={SECRET: [SECRET]}),
        ],
        "url": [
            b"https://user:pw@[::1]:8/a/b?q=1#f" + SEPARATOR + b"../../c d?e",
            b"http://example.com/a/b" + SEPARATOR + b"//other.example/./%7e",
        ],
        "image": build_image_seeds(),
    }


def build_dictionary(patterns: list[str]) -> str:
    """Returns the short string literals in files matching `patterns`, bare and quoted, as a libFuzzer dictionary."""
    code = "".join(path.read_text() for pattern in patterns for path in SOURCE.glob(pattern))
    literals = set(re.findall(r'"([^"\\\s]{2,32})"', code))
    entries = sorted(
        {*SYNTAX, *literals, *(f'"{literal}"' for literal in literals), *(f'"{literal}":' for literal in literals)}
    )
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in entry.encode()) + '"\n' for entry in entries)


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


if __name__ == "__main__":
    for target, inputs in build_seeds().items():
        write_file(Path(sys.argv[1], "dictionaries", target), build_dictionary(SOURCE_PATTERNS[target]).encode())
        for number, content in enumerate(inputs):
            write_file(Path(sys.argv[1], "corpus", target, f"seed-{number}"), content)
