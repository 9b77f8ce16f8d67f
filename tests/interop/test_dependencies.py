"""Tests that `dependencies` are installed from the real registries into DATA_DIR, and then work offline."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BIN, FLYBRIDGE, build_environment, build_stdio_entry, get_node_settings, run_command

FILESYSTEM = "@modelcontextprotocol/server-filesystem"
TIME = "mcp-server-time==2026.10.19"
NOON_IN_JAPAN = {"source_timezone": "UTC", "time": "03:00", "target_timezone": "Japan"}
# The environment variables that installers need to reach their registries.
REGISTRY_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if re.fullmatch(r"SSL_CERT_\w+|NODE_EXTRA_CA_CERTS|(npm_config|pip|uv)_\w+|\w+_proxy", name, re.I)
}


@pytest.fixture
def call_offline(model, tmp_path):
    """Calls a tool with OFFLINE=1, no network, empty caches, and a relocated DATA_DIR."""

    def call_tool(tool, arguments, **settings):
        relocated, home = shutil.move(tmp_path / "data", tmp_path / "relocated"), tmp_path / "home"
        home.mkdir()
        env = build_environment(OFFLINE=1, DATA_DIR=relocated, HOME=home, MODEL_API_BASE=model.url, **settings)
        command = ["unshare", "--map-root-user", "--net", FLYBRIDGE, "call", tool, json.dumps(arguments)]
        return run_command(*command, cwd=tmp_path, env=env).stdout

    return call_tool


def build_filesystem_entry(directory):
    return build_stdio_entry("npx", "-y", FILESYSTEM, directory) | {"dependencies": [f"{FILESYSTEM}@2026.8.31"]}


def test_npm_dependency_works_offline_after_install(bridge, call_offline, tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("The code is 4711.")
    instance = bridge({"files": build_filesystem_entry(tmp_path)}, **get_node_settings(), **REGISTRY_SETTINGS)
    assert instance.call_through_model("read_text_file", path=str(note)) == "The code is 4711."
    assert FILESYSTEM in instance.process.read_log()
    instance.process.stop()

    (manifest,) = (tmp_path / "data").glob(f"**/node_modules/{FILESYSTEM}/package.json")
    assert json.loads(manifest.read_text())["version"] == "2026.8.31"
    assert "The code is 4711." in call_offline("read_text_file", {"path": str(note)}, **get_node_settings())


def test_offline_skips_install_and_reports_the_missing_package(bridge, tmp_path):
    instance = bridge({"files": build_filesystem_entry(tmp_path)}, wait=False, OFFLINE=1, **get_node_settings())
    error = instance.process.wait_until(lambda: instance.get_server("files")["error"], "the server to fail")
    assert FILESYSTEM in error
    assert "OFFLINE" in error
    assert not list(tmp_path.glob("**/node_modules"))


@pytest.mark.parametrize(
    ("command", "installers"),
    [
        ("python3 -m mcp_server_time", []),
        ("python3 -m mcp_server_time", ["uv"]),
        ("uvx mcp-server-time", ["uv", "uvx"]),
    ],
    ids=["pip", "uv", "uvx"],
)
def test_python_dependency_works_offline_after_install(bridge, call_offline, tmp_path, command, installers):
    programs = tmp_path / "bin"
    programs.mkdir()
    # Uses the base interpreter, because the test virtualenv already contains this server.
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    for installer in installers:
        (programs / installer).symlink_to(BIN / installer)
    path = f"{programs}:{os.defpath}"

    instance = bridge(
        {"time": build_stdio_entry(*command.split()) | {"dependencies": [TIME]}}, PATH=path, **REGISTRY_SETTINGS
    )
    assert "T12:00:00+09:00" in instance.call_through_model("convert_time", **NOON_IN_JAPAN)
    instance.process.stop()

    (record,) = (tmp_path / "data").glob("**/mcp_server_time-2026.10.19.dist-info/INSTALLER")
    assert record.read_text().strip() == ("uv" if installers else "pip")
    assert "T12:00:00+09:00" in call_offline("convert_time", NOON_IN_JAPAN, PATH=path)
