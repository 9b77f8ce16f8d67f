"""Starts the model servers of scripts/local-models, and parses the options that choose one."""

import argparse
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from loops import fetch

ROOT = Path(__file__).resolve().parents[2]

# The action of scripts/local-models, the name of its process, and the model.
LOCAL_SERVERS = {
    "ollama": ("up", "ollama", "tools"),
    "llama-server": ("native", "native-tools", "tools"),
    "smollm3": ("smollm3", "native-smollm3", "smollm3"),
}


def run_script(*arguments: str) -> str:
    return subprocess.check_output([ROOT / "scripts/local-models", *arguments], text=True)


@contextmanager
def open_local_server(name: str, context_length: int) -> Iterator[tuple[str, str]]:
    """Yields a URL without /v1, and a model name. A server that was running before is left running."""
    action, process_name, model = LOCAL_SERVERS[name]
    was_stopped = f"{process_name}: stopped" in run_script("status").splitlines()
    try:
        url = re.findall(r"http://[\d.:]+", run_script(action))[0]
        if name == "ollama":
            with copy_ollama_model(url, model, context_length) as copy:
                yield copy
        else:
            yield url, model
    finally:
        if was_stopped:
            run_script("down", "", process_name)


@contextmanager
def copy_ollama_model(url: str, model: str, context_length: int) -> Iterator[tuple[str, str]]:
    """Yields `url` and a temporary copy of `model` with that context length, for which /v1 has no parameter."""
    name = f"flybridge-eval-{os.getpid()}"
    fetch(
        f"{url}/api/create", {"model": name, "from": model, "parameters": {"num_ctx": context_length}, "stream": False}
    )
    try:
        yield url, name
    finally:
        fetch(f"{url}/api/generate", {"model": name, "keep_alive": 0})
        fetch(f"{url}/api/delete", {"model": name}, "DELETE")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", choices=LOCAL_SERVERS, default="ollama", help="default: %(default)s")
    parser.add_argument("--ollama", metavar="URL", help="your own Ollama instead, without /v1")
    parser.add_argument("--model", help="the model of --ollama")


def open_model(args: argparse.Namespace, context_length: int) -> AbstractContextManager[tuple[str, str]]:
    if args.ollama:
        return copy_ollama_model(args.ollama, args.model, context_length)
    return open_local_server(args.server, context_length)
