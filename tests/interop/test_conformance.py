"""Runs the official MCP conformance suite, as client and server, for legacy and modern protocol versions.

The suite exits 0 even if no check ran, so the number of passed checks is asserted for each scenario.
"""

import base64
import json
import shlex
import sys

import pytest
from harness import (
    FLYBRIDGE,
    PEERS,
    build_mock_server_entry,
    build_stdio_entry,
    build_text_part,
    draw_circles,
    get_node_settings,
    get_pinned_bin,
)

LEGACY, MODERN = "2025-11-25", "2026-07-28"

CLIENT_CHECKS = {
    "initialize": {LEGACY: 1},
    "tools_call": {LEGACY: 2, MODERN: 2},
    "sse-retry": {LEGACY: 3},
    "json-schema-2020-12-preservation": {LEGACY: 9, MODERN: 9},
    "elicitation-sep1034-client-defaults": {LEGACY: 5},
    "request-metadata": {MODERN: 6},
    "sep-2322-client-request-state": {MODERN: 5},
    "http-standard-headers": {MODERN: 5},  # Includes the resource and resource template lists.
    "http-custom-headers": {MODERN: 18},
    "http-invalid-tool-headers": {MODERN: 12},
    "json-schema-ref-no-deref": {MODERN: 1},
}

# The total depends on the request count, so these are counts of distinct checks. `None` omits `--spec-version`.
AUTH_CHECKS = {
    **{f"metadata-{kind}": {LEGACY: 15, MODERN: 16} for kind in ("default", "var1", "var2", "var3")},
    **{f"token-endpoint-auth-{kind}": {LEGACY: 16, MODERN: 17} for kind in ("basic", "post", "none")},
    "pre-registration": {LEGACY: 10, MODERN: 10},
    "basic-cimd": {LEGACY: 10, MODERN: 10},
    **{
        f"scope-{kind}": {LEGACY: 11, MODERN: 12}
        for kind in ("from-www-authenticate", "from-scopes-supported", "omitted-when-undefined")
    },
    "scope-step-up": {LEGACY: 12, MODERN: 14},
    "scope-retry-limit": {LEGACY: 10, MODERN: 11},
    "offline-access-scope": {MODERN: 13},
    "offline-access-not-supported": {MODERN: 12},
    "authorization-server-migration": {MODERN: 14},
    "iss-supported": {MODERN: 12},
    "iss-not-advertised": {MODERN: 12},
    **{f"iss-{kind}": {MODERN: 8} for kind in ("supported-missing", "wrong-issuer", "unexpected", "normalized")},
    "metadata-issuer-mismatch": {MODERN: 3},
    "resource-mismatch": {MODERN: 2},
    "client-credentials-basic": {None: 5},
}

# `/mcp` is stateless, which excludes the session id check in `server-initialize`, and the
# legacy runs of `server-session-lifecycle` and `server-sse-multiple-streams`, and the subscriptions to resources.
SERVER_CHECKS = {
    "server-initialize": {LEGACY: 2},
    "ping": {LEGACY: 2},
    "tools-list": {LEGACY: 3, MODERN: 4},
    "dns-rebinding-protection": {LEGACY: 2, MODERN: 2},
    "server-sse-multiple-streams": {MODERN: 1},
    **{
        f"tools-call-{kind}": {LEGACY: 2, MODERN: 2}
        for kind in ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress")
    },
    **{f"resources-{kind}": {LEGACY: 2, MODERN: 2} for kind in ("list", "read-text", "read-binary", "templates-read")},
    **{
        f"prompts-{kind}": {LEGACY: 2, MODERN: 2}
        for kind in ("list", "get-simple", "get-with-args", "get-embedded-resource", "get-with-image")
    },
    "completion-complete": {LEGACY: 2, MODERN: 2},
    "http-header-validation": {MODERN: 14},
    "server-stateless": {MODERN: 27},
    "caching": {MODERN: 8},
}

ELICITATION_CHECKS = {
    "tools-call-elicitation": {LEGACY: 2},
    "elicitation-sep1034-defaults": {LEGACY: 6},
    "elicitation-sep1330-enums": {LEGACY: 6},
    "input-required-result-basic-elicitation": {MODERN: 3},
    "input-required-result-request-state": {MODERN: 3},
    "input-required-result-multi-round": {MODERN: 4},
    "input-required-result-missing-input-response": {MODERN: 2},
    "input-required-result-result-type": {MODERN: 2},
    "input-required-result-tampered-state": {MODERN: 2},
}

# No tool requires a client capability.
EXPECTED_FAILURES = {
    "server-stateless": {"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"},
}

IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(draw_circles("red")).decode()}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(b"RIFF\4\0\0\0WAVE").decode()}
RESOURCE = {"type": "resource", "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Inside."}}
TOOLS = {
    "test_simple_text": "This is a simple text response for testing.",
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [AUDIO]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [build_text_part("Three kinds:"), IMAGE, RESOURCE]},
    "test_error_handling": {"content": [build_text_part("This tool always fails.")], "isError": True},
    "test_tool_with_progress": "Done.",
    "test_trigger_tool_change": "Changed.",
    "test_logging_tool": "Logged.",
    "test_streaming_elicitation": "Nothing to ask.",
}


def build_cases(table, prefix=""):
    return [
        (prefix + scenario, version, count)
        for scenario, versions in table.items()
        for version, count in versions.items()
    ]


@pytest.fixture
def check_scenario(spawn, tmp_path):
    def run_scenario(role, scenario, version, count):
        command = [get_pinned_bin("node") / "conformance", *role, "--scenario", scenario, "-o", "out"]
        command += ["--spec-version", version] if version else []
        status = spawn(*command, **get_node_settings()).popen.wait(120)
        (report,) = tmp_path.glob("out/**/checks.json")
        checks = json.loads(report.read_text())
        failures = {check["id"]: check for check in checks if check["status"] in ("FAILURE", "WARNING")}
        assert set(failures) == EXPECTED_FAILURES.get(scenario, set()), json.dumps(failures, indent=1)
        passed = [check["id"] for check in checks if check["status"] == "SUCCESS"]
        assert len(set(passed) if scenario.startswith("auth/") else passed) == count, passed
        assert status == (1 if failures else 0)

    return run_scenario


@pytest.mark.parametrize(
    ("scenario", "version", "count"), build_cases(CLIENT_CHECKS) + build_cases(AUTH_CHECKS, "auth/")
)
def test_client_passes_scenario(check_scenario, model, scenario, version, count):
    driver = ["env", f"MODEL_API_BASE={model.url}", "DATA_DIR=data"]
    driver += [sys.executable, PEERS / "conformance_driver.py", FLYBRIDGE]
    check_scenario(["client", "--command", shlex.join(map(str, driver))], scenario, version, count)


@pytest.mark.parametrize(("scenario", "version", "count"), build_cases(SERVER_CHECKS))
def test_server_passes_scenario(check_scenario, bridge, tmp_path, scenario, version, count):
    servers = {"fixture": build_mock_server_entry(tmp_path, TOOLS)}
    if scenario.startswith(("resources", "prompts", "completion", "caching")):
        servers["content"] = build_stdio_entry(sys.executable, PEERS / "content_server.py", IMAGE["data"])
    instance = bridge(servers, API_KEY="none")
    check_scenario(["server", "--url", f"{instance.url}/mcp"], scenario, version, count)


@pytest.mark.parametrize(("scenario", "version", "count"), build_cases(ELICITATION_CHECKS))
def test_server_passes_elicitation_scenario(check_scenario, bridge, scenario, version, count):
    entry = build_stdio_entry(sys.executable, PEERS / "elicitation_server.py", version)
    instance = bridge({"fixture": entry}, API_KEY="none")
    check_scenario(["server", "--url", f"{instance.url}/mcp"], scenario, version, count)
