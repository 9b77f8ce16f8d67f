"""Runs the manual's examples that need no outside service, and checks its links."""

import json
import re

import pytest
from harness import FLYBRIDGE, KEY, ROOT, build_environment, build_mock_server_entry, draw_circles, run_command
from text_pdf import text_pdf

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def list_blocks(language):
    return [
        block for page in PAGES for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
    ]


def list_configs():
    examples = [json.loads(block) for block in list_blocks("json")]
    entries = [{"mcpServers": {"a": example}} for example in examples if {"command", "url"} & example.keys()]
    return entries + [example for example in examples if {"mcpServers", "models", "keys"} & example.keys()]


@pytest.mark.parametrize("config", list_configs(), ids=lambda config: json.dumps(config)[:60])
def test_config_example_is_accepted(bridge, tmp_path, config):
    """Each server is replaced by a mock, or by a closed port on loopback."""
    for entry in config.get("mcpServers", {}).values():
        if "url" in entry:
            entry["url"] = "http://127.0.0.1:9/mcp"
        else:
            entry |= build_mock_server_entry(tmp_path, {"echo": "Hello."}) | {"sandbox": entry.get("sandbox", True)}
            entry.pop("dependencies", None)
    for entry in config.get("models", {}).values():
        entry.pop("baseUrl", None)
    names = [
        name
        for group in ("models", "keys")
        for entry in config.get(group, {}).values()
        for name in entry.get("servers", [])
    ]
    servers = {name: build_mock_server_entry(tmp_path, {"echo": "Hello."}) for name in names} | config.get(
        "mcpServers", {}
    )
    (tmp_path / "servers_config.json").write_text(json.dumps(config | {"mcpServers": servers}))
    status = bridge(**dict.fromkeys(["ANNA_KEY", "WIKI_KEY", "SECRET"], "a-secret-of-the-manual-1")).get_status()
    assert not status.get("config_error")
    assert not status.get("config_warnings")
    assert len(status["servers"]) == len(servers)


def test_command_examples_succeed(bridge, model, tmp_path):
    instance = bridge({"files": build_mock_server_entry(tmp_path, {"echo": "Hello."})})
    for name in ("screen.png", "before.png", "after.png"):
        (tmp_path / name).write_bytes(draw_circles("red"))
    for name in ("scan.pdf", "report.pdf"):
        (tmp_path / name).write_bytes(text_pdf("One", "Two"))
    scripts = "".join(list_blocks("sh")).replace("\\\n", "").replace("http://127.0.0.1:55545", instance.url)
    commands = re.findall(r"^(?:flybridge (?:key|see|state) |curl ).*", scripts, re.M)
    assert len(commands) >= 10
    env = build_environment(KEY=KEY, API_KEY=KEY, DATA_DIR=tmp_path / "data", VISION_API_BASE_URL=model.url)
    functions = f'flybridge() {{ {FLYBRIDGE} "$@"; }}; curl() {{ command curl --fail "$@"; }}'
    run_command("bash", "-exc", "\n".join([functions, *commands]), env=env, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path
