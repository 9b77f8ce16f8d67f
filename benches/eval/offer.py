"""Measures which share of the tools that a question needs are in the first offer, by words and with embeddings."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy  # type: ignore[import-not-found]
import onnxruntime  # type: ignore[import-not-found]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from loops import fetch, running_bridge
from peer import serving
from server import Json, answer_request
from tokenizers import Tokenizer  # type: ignore[import-not-found]

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"


class Peers:
    """The set's servers, an embedding model, and a chat model that only notes what it is offered."""

    def __init__(self, servers: Json) -> None:
        self.servers = list(servers.values())
        self.offered: list[str] = []
        self.tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.network = onnxruntime.InferenceSession(hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx"))

    def embed(self, text: str) -> list[float]:
        ids = numpy.array([self.tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return list(self.network.run(None, inputs)[0][0].mean(axis=0).tolist())

    def answer(self, path: str, request: Json) -> Json:
        if path.startswith("/mcp/"):
            return answer_request(request, self.servers[int(path.removeprefix("/mcp/"))], lambda *_: {})
        if path.endswith("/embeddings"):
            return {"data": [{"embedding": self.embed(text)} for text in request["input"]]}
        self.offered = [tool["function"]["name"] for tool in request["tools"]]
        return {"choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]}


def plain(name: str) -> str:
    """Without the server's name, which a clash puts before it, and without what providers refuse."""
    return "".join(filter(str.isalnum, name.rpartition("__")[2]))


def measure(tool_set: Json, questions: list[Json], embedding_model: str) -> str:
    peers = Peers(tool_set["servers"])
    found = needed = offered = 0
    with serving(peers.answer) as url, tempfile.TemporaryDirectory() as directory:
        servers = {name: {"url": f"{url}/mcp/{index}"} for index, name in enumerate(tool_set["servers"])}
        settings = {"MODEL_API_BASE": f"{url}/v1", "MODEL_CONTEXT": "16384", "EMBEDDING_MODEL": embedding_model}
        with running_bridge(Path(directory), {"mcpServers": servers}, settings) as base:
            count = fetch(f"{base}/status")["tools_count"]
            deadline = time.monotonic() + 300
            while embedding_model != "none" and embedded_tools(Path(directory, "log")) < count:
                assert time.monotonic() < deadline, "the tools were not embedded"
                time.sleep(0.2)
            for question in questions:
                fetch(f"{base}/v1/chat/completions", {"messages": [{"role": "user", "content": question["question"]}]})
                wanted = set(map(plain, question["tools"]))
                found += len(wanted & set(map(plain, peers.offered)))
                needed += len(wanted)
                offered += len(peers.offered) - 1
    return f"{found / needed:.0%} of {needed}, in {offered / len(questions):.0f} tools"


def embedded_tools(log: Path) -> int:
    return sum(int(line.split()[2]) for line in log.read_text().splitlines() if "found by meaning" in line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="a directory of JSON files, each with `servers` and `questions`")
    parser.add_argument("--half", choices=("seen", "unseen"), default="unseen", help="default: %(default)s")
    args = parser.parse_args()
    print("| set | by words | with embeddings |\n|---|---|---|")
    for file in sorted(args.sets.glob("*.json")):
        tool_set = json.loads(file.read_text())
        questions = tool_set["questions"][args.half == "unseen" :: 2]
        shares = [measure(tool_set, questions, model) for model in ("none", EMBEDDING_MODEL)]
        print(f"| {file.stem} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
