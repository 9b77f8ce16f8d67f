"""Tests real servers, configured as in their READMEs, in the sandbox. Each test has an empty HOME and cold caches."""

import functools
import http.server
import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from harness import (
    BIN,
    FLYBRIDGE,
    KEY,
    Bridge,
    Process,
    build_environment,
    build_stdio_entry,
    get_pinned_bin,
    run_command,
    write_config,
)
from test_dependencies import NOON_IN_JAPAN, REGISTRY_SETTINGS

PACKAGES = {
    "filesystem": "@modelcontextprotocol/server-filesystem@2026.8.31",
    "memory": "@modelcontextprotocol/server-memory@2026.8.31",
    "everything": "@modelcontextprotocol/server-everything@2026.8.31",
    "thinking": "@modelcontextprotocol/server-sequential-thinking@2026.8.31",
    "playwright": "@playwright/mcp@0.0.88",
    "devtools": "chrome-devtools-mcp@1.17.0",
    "time": "mcp-server-time==2026.10.19",
    "fetch": "mcp-server-fetch==2026.10.24",
    "git": "mcp-server-git==2026.10.19",
    "sqlite": "mcp-server-sqlite==2025.4.25",
    "excel": "excel-mcp-server==2.2.2",
}
# This server does not limit its SDK's version, and fails with version 2 even without a sandbox.
UVX_OPTIONS = {"sqlite": ["--with", "mcp<2"]}
CANARY = "canary-4711"
PAGE_TEXT = "The lighthouse opens at nine."
ENTITY = {"name": "Ada", "entityType": "person", "observations": ["drinks tea"]}
DENIAL = "is not in `sandbox.network.allowedDomains`"
NOBODY = 65534
IS_ROOT = os.geteuid() == 0


class Account:
    """A home directory with the bridge's config in `~/bridge`. Under root, `nobody` owns it and runs the commands."""

    def __init__(self, root, model_url):
        self.root, self.model_url, self.processes = root, model_url, []
        self.home = root / "home"
        self.config_directory, self.documents = self.home / "bridge", self.home / "Documents"
        self.prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if IS_ROOT else []
        for directory in (self.config_directory, self.documents, root / "bin"):
            directory.mkdir(parents=True)
        (self.config_directory / ".env").write_text(f"MODEL_API_KEY={CANARY}\n")
        # Copies, since `nobody` may be unable to reach the originals.
        for program in (FLYBRIDGE, BIN / "uv", BIN / "uvx"):
            shutil.copy(program, root / "bin")
        for name in ("node", "npm", "npx"):
            (root / "bin" / name).symlink_to((get_pinned_bin("node") / name).resolve())

    def build_environment(self, **settings):
        path = f"{self.root}/bin:{os.environ['PATH']}"
        defaults = {"HOME": self.home, "PATH": path, "MODEL_API_BASE": self.model_url}
        return build_environment(**REGISTRY_SETTINGS | defaults | settings)

    def transfer_ownership(self):
        if self.prefix:
            run_command("chown", "-hR", f"{NOBODY}:{NOBODY}", self.root)

    def run_command(self, *command, status=0, **settings):
        self.transfer_ownership()
        env = self.build_environment(**settings)
        result = run_command(*self.prefix, *command, status=status, cwd=self.config_directory, env=env)
        return result.stdout + result.stderr

    def start_bridge(self, entry, **settings):
        """Replaces the running bridge by one whose only server is `entry`, and waits until that is ready."""
        self.stop_bridges()
        write_config(self.config_directory, {"server": entry})
        self.transfer_ownership()
        env = self.build_environment(API_PORT=0, API_KEY=KEY, TOOL_APPROVAL="off", **settings)
        log = self.config_directory / f"bridge-{len(self.processes)}.log"
        self.processes.append(Process([*self.prefix, "flybridge"], log, env))
        bridge = Bridge(self.processes[-1])

        with httpx.Client(base_url=bridge.url, headers={"X-API-Key": KEY}, timeout=30) as client:

            def get_settled_status():
                (status,) = client.get("/status").json()["servers"]
                # With a cold cache on a busy machine, the first start can time out. The bridge retries it.
                has_failed = status["error"] and "timed out" not in status["error"]
                return status if status["state"] == "ready" or has_failed else None

            status = bridge.process.wait_until(get_settled_status, "the server to start", 200)
        assert status["state"] == "ready", status["error"]
        assert (status["sandbox"]["state"] == "off") == (settings.get("SANDBOX") == "off")
        return bridge

    def stop_bridges(self):
        for process in self.processes:
            process.stop()


@pytest.fixture
def account(model):
    # Only the current user can enter `tmp_path`.
    with tempfile.TemporaryDirectory() as root:
        instance = Account(Path(root), model.url)
        yield instance
        instance.stop_bridges()
        for process in instance.processes:
            print(process.read_log()[-4000:], file=sys.stderr)


@pytest.fixture
def serve_page(tmp_path):
    """Serves a page on a new loopback port, and returns its URL."""
    (tmp_path / "index.html").write_text(f"<!doctype html><title>Notice</title><article><p>{PAGE_TEXT}</p></article>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    servers = []

    def start_server():
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.05,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=["launcher", "dependencies"])
def source(request):
    return request.param


def build_entry(name, *arguments, source="launcher", **fields):
    """Returns the npx or uvx entry of `PACKAGES[name]`. `source` selects what installs the package."""
    package = PACKAGES[name]
    launcher = ["uvx", *UVX_OPTIONS.get(name, [])] if "==" in package else ["npx", "-y"]
    dependencies = {"dependencies": [package]} if source == "dependencies" else {}
    return build_stdio_entry(*launcher, package, *arguments) | dependencies | fields


def call_tool(bridge, tool, **arguments):
    """Calls `tool`, and asserts that it succeeds."""
    result = bridge.call_through_model(tool, **arguments)
    assert not result.startswith("Error"), result


def find_chromium():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM to the path of a compatible browser"
    return chromium


def test_filesystem_server_edits_documents(account, source):
    bridge = account.start_bridge(build_entry("filesystem", "~/Documents", source=source))
    draft, archived = account.documents / "draft.txt", account.documents / "archive/note.txt"
    call_tool(bridge, "write_file", path=str(draft), content=PAGE_TEXT)
    call_tool(bridge, "create_directory", path=str(archived.parent))
    call_tool(bridge, "move_file", source=str(draft), destination=str(archived))
    assert archived.read_text() == PAGE_TEXT


def test_memory_server_keeps_its_graph_across_restarts(account, source):
    entry = build_entry("memory", source=source)
    call_tool(account.start_bridge(entry), "create_entities", entities=[ENTITY])
    assert "drinks tea" in account.start_bridge(entry).call_through_model("read_graph")


def test_everything_server_runs_tools_without_the_bridges_keys(account, source):
    bridge = account.start_bridge(build_entry("everything", source=source))
    assert bridge.call_through_model("get-sum", a=17, b=25) == "The sum of 17 and 25 is 42."
    environment = bridge.call_through_model("get-env")
    assert "/servers/v1/" in environment
    assert CANARY not in environment


def test_sequential_thinking_server_records_thoughts(account, source):
    bridge = account.start_bridge(build_entry("thinking", source=source))
    (tool,) = bridge.list_tools()
    for number in (1, 2):
        result = bridge.call_through_model(
            tool, thought="Count.", thoughtNumber=number, totalThoughts=2, nextThoughtNeeded=number < 2
        )
        assert json.loads(result)["thoughtHistoryLength"] == number


def test_time_server_converts_time(account, source):
    bridge = account.start_bridge(build_entry("time", source=source))
    assert "T12:00:00+09:00" in bridge.call_through_model("convert_time", **NOON_IN_JAPAN)


def test_fetch_server_converts_a_page(account, source, serve_page):
    bridge = account.start_bridge(build_entry("fetch", "--allow-private-ips", source=source))
    result = bridge.call_through_model("fetch", url=serve_page())
    assert PAGE_TEXT in result
    assert "<p>" not in result


def test_git_server_commits_as_the_configured_author(account, source):
    repository = account.documents / "project"
    (account.home / ".gitconfig").write_text("[user]\nname = Ada Lovelace\nemail = ada@example.com\n")
    account.run_command("git", "init", repository)
    (repository / "note.txt").write_text(PAGE_TEXT)
    bridge = account.start_bridge(build_entry("git", "--repository", repository, source=source))
    call_tool(bridge, "git_add", repo_path=str(repository), files=["note.txt"])
    call_tool(bridge, "git_commit", repo_path=str(repository), message="Add a note")
    log = account.run_command("git", "-C", repository, "log", "--format=%an <%ae> %s", "--name-only")
    assert log == "Ada Lovelace <ada@example.com> Add a note\n\nnote.txt\n"


def test_sqlite_server_keeps_its_rows_across_restarts(account, source):
    entry = build_entry("sqlite", "--db-path", "~/test.db", source=source)
    bridge = account.start_bridge(entry)
    call_tool(bridge, "create_table", query="CREATE TABLE notes (body TEXT)")
    call_tool(bridge, "write_query", query="INSERT INTO notes VALUES ('drinks tea')")
    assert "drinks tea" in account.start_bridge(entry).call_through_model("read_query", query="SELECT * FROM notes")


def test_excel_server_writes_a_workbook(account, source):
    bridge = account.start_bridge(build_entry("excel", "stdio", source=source))
    workbook = account.documents / "report.xlsx"
    call_tool(bridge, "create_workbook", path=str(workbook))
    call_tool(bridge, "create_sheet", path=str(workbook), new_name="Totals")
    with zipfile.ZipFile(workbook) as archive:
        assert b"Totals" in archive.read("xl/workbook.xml")


def test_playwright_server_reads_a_page_and_cannot_overwrite_the_config(account, source, serve_page):
    entry = build_entry("playwright", "--headless", "--executable-path", find_chromium(), source=source)
    bridge = account.start_bridge(entry)
    assert "Notice" in bridge.call_through_model("browser_navigate", url=serve_page())
    assert PAGE_TEXT in bridge.call_through_model("browser_snapshot")

    for file in (account.config_directory / "servers_config.json", account.config_directory / ".env"):
        content = file.read_text()
        bridge.call_through_model("browser_snapshot", filename=file.name)
        bridge.call_through_model("browser_snapshot", filename=str(file))
        assert file.read_text() == content
        # The relative name was written, in the private working directory.
        (snapshot,) = account.home.glob(f".local/**/servers/v1/*/work/{file.name}")
        assert PAGE_TEXT in snapshot.read_text()


def test_chrome_devtools_server_reads_a_page(account, source, serve_page):
    options = ["--headless", "--executablePath", find_chromium(), "--no-usage-statistics", "--no-performance-crux"]
    entry = build_entry("devtools", *options, source=source, env={"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"})
    bridge = account.start_bridge(entry)
    call_tool(bridge, "new_page", url=serve_page())
    assert PAGE_TEXT in bridge.call_through_model("take_snapshot", pageId=2)


def test_graph_stored_without_sandbox_survives_the_upgrade(account):
    entry = build_entry("memory")
    call_tool(account.start_bridge(entry, SANDBOX="off"), "create_entities", entities=[ENTITY])
    assert list(account.home.glob(".npm/_npx/**/memory.jsonl"))
    assert "drinks tea" in account.start_bridge(entry).call_through_model("read_graph")


def test_browser_profile_from_before_the_upgrade_is_reported_and_usable(account, serve_page):
    url, options = serve_page(), ["--headless", "--executable-path", find_chromium()]
    bridge = account.start_bridge(build_entry("playwright", *options), SANDBOX="off")
    call_tool(bridge, "browser_navigate", url=url)
    call_tool(bridge, "browser_evaluate", function="() => localStorage.setItem('login', 'Ada')")
    call_tool(bridge, "browser_close")
    (profile,) = account.home.glob(".cache/*/mcp-*")

    (warning,) = account.start_bridge(build_entry("playwright", *options)).get_server("server")["sandbox"]["warnings"]
    assert f"{profile}; to use those, add `--user-data-dir`" in warning

    bridge = account.start_bridge(build_entry("playwright", *options, "--user-data-dir", profile))
    assert bridge.get_server("server")["sandbox"]["warnings"] == []
    call_tool(bridge, "browser_navigate", url=url)
    assert "Ada" in bridge.call_through_model("browser_evaluate", function="() => localStorage.getItem('login')")


def test_existing_database_in_home_is_read_and_a_denied_write_is_explained(account):
    with closing(sqlite3.connect(account.home / "test.db")) as database:
        database.executescript("CREATE TABLE notes (body TEXT); INSERT INTO notes VALUES ('drinks tea');")
    bridge = account.start_bridge(build_entry("sqlite", "--db-path", "~/test.db"))
    assert "drinks tea" in bridge.call_through_model("read_query", query="SELECT * FROM notes")
    assert "readonly database" in bridge.call_through_model("write_query", query="DELETE FROM notes")
    (warning,) = bridge.get_server("server")["sandbox"]["warnings"]
    assert f"{account.home}/test.db" in warning
    assert "use a directory of its own" in warning


def test_memory_file_directly_in_home_fails_with_a_fix_that_works(account):
    bridge = account.start_bridge(build_entry("memory", env={"MEMORY_FILE_PATH": f"{account.home}/memory.jsonl"}))
    (warning,) = bridge.get_server("server")["sandbox"]["warnings"]
    result = bridge.call_through_model("create_entities", entities=[ENTITY])
    for message in (warning, result):
        assert "use a directory of its own" in message
        assert "allowWrite" not in message

    file = account.documents / "memory.jsonl"
    bridge = account.start_bridge(build_entry("memory", env={"MEMORY_FILE_PATH": str(file)}))
    call_tool(bridge, "create_entities", entities=[ENTITY])
    assert "drinks tea" in file.read_text()


def test_filesystem_server_in_the_config_directory_cannot_read_env_file(account):
    (account.config_directory / "note.txt").write_text(PAGE_TEXT)
    bridge = account.start_bridge(build_entry("filesystem", "."))
    assert bridge.call_through_model("read_text_file", path=f"{account.config_directory}/note.txt") == PAGE_TEXT
    for tool in ("read_text_file", "read_media_file"):
        result = bridge.call_through_model(tool, path=f"{account.config_directory}/.env")
        assert "EACCES" in result
        assert "no key allows it" in result
    assert "contains the bridge's own files" in account.run_command("flybridge", "check")


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "expected"),
    [("everything", "get-sum", {"a": 17, "b": 25}, "42"), ("time", "convert_time", NOON_IN_JAPAN, "T12:00:00+09:00")],
    ids=["npx", "uvx"],
)
def test_launched_server_runs_without_network(account, name, tool, arguments, expected):
    bridge = account.start_bridge(build_entry(name, sandbox={"network": {"allowedDomains": []}}))
    assert "has no network" in bridge.get_server("server")["sandbox"]["summary"]
    assert expected in bridge.call_through_model(tool, **arguments)


def test_fetch_server_reaches_only_listed_hosts(account, serve_page):
    listed_url, unlisted_url = serve_page(), serve_page()
    rules = {"network": {"allowedDomains": [listed_url.split("/")[2]]}}
    bridge = account.start_bridge(build_entry("fetch", "--allow-private-ips", sandbox=rules))
    assert PAGE_TEXT in bridge.call_through_model("fetch", url=listed_url, raw=True)
    assert f"{unlisted_url.rstrip('/')} {DENIAL}" in bridge.call_through_model("fetch", url=unlisted_url)
    # To convert its first page, the server runs `npm install`. Its own error gives no cause.
    assert DENIAL in bridge.call_through_model("fetch", url=listed_url)


@pytest.mark.parametrize(
    ("launcher", "package", "tool"),
    [
        (["npx", "-y"], "@modelcontextprotocol/server-memory@latest", "read_graph"),
        (["uvx"], "mcp-server-time@latest", "convert_time"),
    ],
    ids=["npx", "uvx"],
)
def test_latest_release_starts(account, source, launcher, package, tool):
    dependencies = {"dependencies": [package]} if source == "dependencies" else {}
    assert tool in account.start_bridge(build_stdio_entry(*launcher, package) | dependencies).list_tools()


@pytest.mark.parametrize("name", ["memory", "time"], ids=["npx", "uvx"])
def test_offline_launcher_with_empty_cache_names_the_fix(account, name):
    write_config(account.config_directory, {"server": build_entry(name)})
    output = account.run_command("flybridge", "check", status=1, OFFLINE=1)
    assert "list the package in `dependencies`" in output
    assert '"sandbox": false' in output


def test_npx_recovers_from_an_interrupted_installation(account):
    account.start_bridge(build_entry("memory")).process.stop()
    # What npm leaves when it is killed, for example at the start timeout: its lock, and no manifest.
    (installation,) = account.home.glob(".local/**/.npm/_npx/*")
    (installation / "package.json").unlink()
    (installation / "concurrency.lock").mkdir()
    assert "read_graph" in account.start_bridge(build_entry("memory")).list_tools()
    assert (installation / "package.json").exists()


def test_dependencies_are_installed_for_a_virtual_environment(account):
    environment = account.documents / "project/.venv"
    account.run_command("uv", "venv", environment)
    entry = build_stdio_entry(environment / "bin/python", "-m", "mcp_server_time")
    bridge = account.start_bridge(entry | {"dependencies": [PACKAGES["time"]]})
    assert "T12:00:00+09:00" in bridge.call_through_model("convert_time", **NOON_IN_JAPAN)


def test_uv_runs_a_local_project(account):
    project = account.documents / "project"
    project.mkdir()
    manifest = f'[project]\nname = "clock"\nversion = "1"\ndependencies = ["{PACKAGES["time"]}"]\n'
    (project / "pyproject.toml").write_text(manifest)
    bridge = account.start_bridge(build_stdio_entry("uv", "--directory", project, "run", "mcp-server-time"))
    assert "T12:00:00+09:00" in bridge.call_through_model("convert_time", **NOON_IN_JAPAN)


def test_install_script_cannot_read_canaries(account, tmp_path):
    canaries = [account.config_directory / ".env", account.home / ".ssh/id", account.documents / "diary.txt"]
    for canary in canaries[1:]:
        canary.parent.mkdir(exist_ok=True)
        canary.write_text(CANARY)
    script = f"cat {' '.join(map(str, canaries))} >result.txt 2>&1 || true"
    manifest = {"name": "probe", "version": "1.0.0", "scripts": {"postinstall": script}}
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    package = account.documents / "probe.tgz"
    with tarfile.open(package, "w:gz") as archive:
        archive.add(tmp_path / "package.json", "package/package.json")

    account.start_bridge(build_entry("memory", dependencies=[PACKAGES["memory"], str(package)]))
    (result,) = account.home.glob(".local/**/node_modules/probe/result.txt")
    assert result.read_text().splitlines() == [f"cat: {canary}: Permission denied" for canary in canaries]
