"""An Ollama with one cache slot, which counts the prompt tokens that a real one would compute.

It renders Granite's template and uses its tokenizer. Its model follows a script of turns.
"""

import json
import os.path
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from server import Json
from tokenizers import Tokenizer  # type: ignore[import-not-found]

MODEL_NAME = "scripted:latest"
FINDER = "bridge_find_tools"

# As measured for the 350M model on one core.
NANOSECONDS_PER_TOKEN = 13_000_000

# The number of tokens that the template puts before and after the definitions.
TOOL_HEADER_TOKENS, TOOL_FOOTER_TOKENS = 45, 85


@dataclass(frozen=True)
class Turn:
    user_text: str
    response_text: str
    call: tuple[str, Json] | None = None


@cache
def load_tokenizer() -> Any:
    return Tokenizer.from_file(hf_hub_download("ibm-granite/granite-4.0-350m", "tokenizer.json")).compile()


def reduce_schema(schema: Json) -> Json:
    """Returns the keywords of `schema` that Ollama passes to the template."""
    keywords = ["type", "items", "description", "enum", "required"]
    reduced: Json = {name: schema[name] for name in keywords if name in schema}
    if "properties" in schema:
        reduced["properties"] = {name: reduce_schema(value) for name, value in schema["properties"].items()}
    if "anyOf" in schema:
        reduced["anyOf"] = list(map(reduce_schema, schema["anyOf"]))
    return reduced


def format_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def render_message(message: Json) -> str:
    role, text = message["role"], message.get("content") or ""
    if role == "tool":
        role, text = "user", f"\n<tool_response>\n{text}\n</tool_response>"
    for call in message.get("tool_calls") or []:
        name, arguments = call["function"]["name"], format_json(call["function"]["arguments"])
        text += f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
    return f"<|start_of_role|>{role}<|end_of_role|>{text}<|end_of_text|>\n"


def render_prompt(request: Json) -> str:
    messages = list(request["messages"])
    system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
    if request.get("tools"):
        functions = [tool["function"] for tool in request["tools"]]
        reduced = [function | {"parameters": reduce_schema(function["parameters"])} for function in functions]
        lines = [format_json({"type": "function", "function": function}) for function in reduced]
        system += "\n".join([" a" * TOOL_HEADER_TOKENS, *lines, " b" * TOOL_FOOTER_TOKENS])
    return "".join(map(render_message, [{"role": "system", "content": system}, *messages]))


@dataclass
class ScriptedOllama:
    default_context: int
    turn: Turn | None = None
    """The turn in progress, or `None` for a background request."""
    loaded_context: int | None = None
    cached_tokens: list[int] = field(default_factory=list)
    requests: list[tuple[int, int]] = field(default_factory=list)
    """The length of each prompt, and its computed tokens."""
    reload_count: int = 0

    def __post_init__(self) -> None:
        self.tokenizer = load_tokenizer()

    def unload_model(self) -> None:
        self.loaded_context, self.cached_tokens = None, []

    def handle_request(self, path: str, request: Json) -> Json:
        model = {"name": MODEL_NAME, "model": MODEL_NAME, "size": 1}
        match path:
            case "/api/tags":
                return {"models": [model]}
            case "/api/ps":
                return {"models": [model | {"context_length": self.loaded_context}] if self.loaded_context else []}
            case "/api/show":
                return {"capabilities": ["completion", "tools"], "model_info": {"granite.context_length": 32768}}
            case "/api/generate":
                self.load_model(request)
                return {"done": True}
            case "/api/chat":
                return self.complete_chat(request)
            case _:
                return {"version": "0.24.0"}

    def load_model(self, request: Json) -> None:
        context = request.get("options", {}).get("num_ctx", self.default_context)
        if context != self.loaded_context:
            self.reload_count += bool(self.cached_tokens)
            self.loaded_context, self.cached_tokens = context, []

    def complete_chat(self, request: Json) -> Json:
        self.load_model(request)
        message: Json = {"role": "assistant", "content": ""} | self.choose_response(request)
        prompt = render_prompt(request)
        tokens = self.tokenizer.encode(prompt + "<|start_of_role|>assistant<|end_of_role|>").ids
        assert self.loaded_context and len(tokens) < self.loaded_context, "the prompt exceeds the context"
        computed_count = max(1, len(tokens) - len(os.path.commonprefix([tokens, self.cached_tokens])))
        self.requests.append((len(tokens), computed_count))
        self.cached_tokens = self.tokenizer.encode(prompt + render_message(message)).ids
        raw_text = render_message(message).split("<|end_of_role|>")[1].removesuffix("<|end_of_text|>\n")
        listed_names = [tool["function"]["name"] for tool in request.get("tools") or []]
        calls = [call for call in message.get("tool_calls", []) if call["function"]["name"] in listed_names]
        return {
            "model": MODEL_NAME,
            # Ollama drops the call of an unlisted tool.
            "message": message | {"tool_calls": calls},
            "logprobs": [{"token": raw_text}] if request.get("logprobs") else None,
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": len(tokens),
            "prompt_eval_duration": computed_count * NANOSECONDS_PER_TOKEN,
            "eval_count": len(self.cached_tokens) - len(tokens),
        }

    def choose_response(self, request: Json) -> Json:
        """Makes the turn's call in whichever way the prompt allows, and searches if it allows none."""
        if self.turn is None:
            return {"content": '{"title": "Household", "follow_ups": ["What else is there?"]}'}
        messages = request["messages"]
        has_result = messages[-1]["role"] == "tool" and messages[-1].get("tool_name") != FINDER
        if self.turn.call is None or has_result:
            return {"content": self.turn.response_text}
        name, arguments = self.turn.call
        # The peer puts the server's name before each tool's.
        listed = {tool["function"]["name"].split(".")[-1]: tool["function"]["name"] for tool in request["tools"]}
        if name in listed:
            function = {"name": listed[name], "arguments": arguments}
        elif any(f'{{"name":"{name}"' in (message.get("content") or "") for message in messages):
            function = {"name": name, "arguments": arguments}
        else:
            assert messages[-1]["role"] != "tool", f"the search did not find {name}"
            function = {"name": FINDER, "arguments": {"query": name.replace("_", " ")}}
        return {"tool_calls": [{"function": function}]}
