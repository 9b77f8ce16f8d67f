"""Times each feature that the load generator cannot drive, at a usual size and at ten times that."""

import base64
import hashlib
import http.client
import itertools
import json
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

from processes import ROOT, Json, Launcher, Server, stdio

sys.path.append(str(ROOT / "tests/interop"))
from text_pdf import text_pdf  # type: ignore[import-not-found]

CHAT = "/v1/chat/completions"
RUNS = 41
PDF_RUNS = 5
Job = Callable[[], object]
serial = itertools.count()


class Client:
    def __init__(self, server: Server, key: str = "rig", tls: ssl.SSLContext | None = None) -> None:
        address = ("127.0.0.1", server.port)
        self.connection = (
            http.client.HTTPSConnection(*address, context=tls) if tls else http.client.HTTPConnection(*address)
        )
        self.headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def post(self, path: str, body: Json, expected: str = "RIG") -> Json:
        self.connection.request("POST", path, json.dumps({"model": "rig"} | body).encode(), self.headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200 or expected not in text:
            raise SystemExit(f"a wrong answer: {text:.500}")
        answer: Json = json.loads(text)
        return answer

    def chat(self, content: object, expected: str = "RIG") -> Json:
        return self.post(CHAT, {"messages": [{"role": "user", "content": content}]}, expected)


def second_key(launcher: Launcher, model: Server, count: int) -> Job:
    keys = {f"k{n}": {"key": f"the-key-number-{n:06}", "servers": ["s0"]} for n in range(count)}
    client = Client(launcher.bridge(model, config={"keys": keys}))

    def send_as_next_key() -> None:
        client.headers["Authorization"] = f"Bearer the-key-number-{next(serial) % count:06}"
        client.chat("Say hello.")

    for _ in range(count):
        send_as_next_key()
    return send_as_next_key


def token_budget(launcher: Launcher, model: Server, count: int) -> Job:
    keys = {f"k{n}": {"key": f"the-key-number-{n:06}", "tokensPerDay": 10**9} for n in range(count)}
    client = Client(launcher.bridge(model, config={"keys": keys}), "the-key-number-000000")
    return lambda: client.chat("Say hello.")


def https(launcher: Launcher, model: Server, kilobytes: int) -> Job:
    certificate = str(launcher.certificate())
    bridge = launcher.bridge(model, [], TLS_CERT_FILE=certificate, TLS_KEY_FILE=certificate)
    client = Client(bridge, tls=ssl.create_default_context(cafile=certificate))
    return lambda: client.chat("Say hello. " * (kilobytes * 90))


def question(launcher: Launcher, model: Server, earlier: int) -> Job:
    client = Client(launcher.bridge(model, config={"askFirst": True}))
    history = [
        {"role": ("user", "assistant")[n % 2], "content": f"Turn {n} had a line.\n" * 20} for n in range(earlier)
    ]

    def ask_and_agree() -> None:
        messages = [*history, {"role": "user", "content": f"RIG-TOOL {next(serial)}"}]
        messages.append(client.post(CHAT, {"messages": messages}, "approval")["choices"][0]["message"])
        client.post(CHAT, {"messages": [*messages, {"role": "user", "content": "yes"}]}, '"tool_used":true')

    return ask_and_agree


def stored_responses(launcher: Launcher, model: Server, length: int) -> Job:
    client, latest = Client(launcher.bridge(model)), None
    for _ in range(length):
        latest = client.post("/v1/responses", {"input": "Say hello.", "previous_response_id": latest})["id"]
    return lambda: client.post("/v1/responses", {"input": "And again.", "previous_response_id": latest})


def embeddings(launcher: Launcher, model: Server, tools: int) -> Job:
    client = Client(launcher.bridge(model, [stdio("--tools", tools)], EMBEDDING_MODEL="rig"))
    client.chat("Say hello.")
    # The tools are embedded in the background.
    time.sleep(2)
    return lambda: client.chat(f"Say hello, number {next(serial)}.")


def oauth(launcher: Launcher, _: Server, rounds: int) -> Job:
    url, data = f"http://127.0.0.1:{launcher.rig('mcp').port}/mcp", launcher.create_directory()
    name = hashlib.sha256(f"s0\0{url}".encode()).hexdigest()[:16]
    (data / "oauth").mkdir()
    (data / f"oauth/{name}.json").write_text(json.dumps({"version": 1, "access_token": "a-token-of-the-rig"}))
    client = Client(launcher.bridge(launcher.rig("model", "--rounds", rounds), [{"url": url}], DATA_DIR=str(data)))
    return lambda: client.chat("RIG-TOOL", '"tool_used":true')


def pdf_job(launcher: Launcher, model: Server, files: Iterator[bytes]) -> Job:
    client = Client(launcher.bridge(model, MODEL_VISION="no", MODEL_CONTEXT="16384"))

    def ask() -> None:
        file = {"filename": "a.pdf", "file_data": base64.b64encode(next(files)).decode()}
        client.chat([{"type": "file", "file": file}, {"type": "text", "text": "What is the rent?"}])

    return ask


def lease(pages: int) -> bytes:
    page = f"Lease {next(serial)}.\n" + "This clause says what each party owes to the other one.\n" * 45
    return bytes(text_pdf(*[page] * pages))


def new_pdf(launcher: Launcher, model: Server, pages: int) -> Job:
    return pdf_job(launcher, model, iter([lease(pages) for _ in range(RUNS)]))


def same_pdf(launcher: Launcher, model: Server, pages: int) -> Job:
    return pdf_job(launcher, model, itertools.repeat(lease(pages)))


FEATURES: list[tuple[str, Callable[[Launcher, Server, int], Job], int, str]] = [
    ("a chat, under each key in turn", second_key, 50, "keys"),
    ("a chat with `tokensPerDay`", token_budget, 5, "keys"),
    ("a chat over HTTPS, on an open connection", https, 10, "KB"),
    ("an approval request and its `yes`", question, 10, "earlier messages"),
    ("a stored response, continued", stored_responses, 10, "turns"),
    ("a chat with embeddings", embeddings, 500, "tools"),
    ("calls with OAuth", oauth, 1, "calls"),
    ("a new PDF", new_pdf, 10, "pages"),
    ("the same PDF again", same_pdf, 10, "pages"),
]


def milliseconds(jobs: list[Job], run_count: int = RUNS) -> list[float]:
    """The median of each. They take turns."""

    def timed(job: Job) -> float:
        began = time.perf_counter()
        job()
        return (time.perf_counter() - began) * 1000

    rounds = [[timed(job) for job in jobs] for _ in range(run_count)]
    return [median(times) for times in zip(*rounds, strict=True)]


def measure_features(launcher: Launcher) -> Iterator[list[str]]:
    model = launcher.rig("model")
    smg = launcher.smg(model)
    for label, prepare, size, unit in FEATURES:
        with Launcher() as own:
            jobs = [prepare(own, model, size), prepare(own, model, 10 * size)]
            peer = Client(smg)
            usual, tenfold, plain = milliseconds([*jobs, lambda: peer.chat("Say hello.")])  # noqa: B023
        figures = [f"{usual:.1f} ms", f"{usual / plain:.1f}", f"{tenfold:.1f} ms"]
        yield [label, f"{size} {unit.removesuffix('s') if size == 1 else unit}", *figures]


def measure_pdf(launcher: Launcher, page_count: int) -> list[str]:
    """Times a chat with a new PDF, in turns with bare pdftotext on the same files."""
    files = [lease(page_count) for _ in range(PDF_RUNS)]
    remaining = iter(files)

    def run_pdftotext() -> None:
        subprocess.run(["pdftotext", "-", "-"], input=next(remaining), capture_output=True, check=True)

    ours, bare = milliseconds([pdf_job(launcher, launcher.rig("model"), iter(files)), run_pdftotext], PDF_RUNS)
    return [f"{page_count:,}", f"{ours:,.0f} ms", f"{bare:,.0f} ms", f"{ours / bare:.2f}"]
