"""Runs the conformance suite's client scenarios with the real program: `conformance_driver.py FLYBRIDGE URL`."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import httpx

program, url = sys.argv[1:]
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
if scenario == "auth/basic-cimd":
    oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
Path("servers_config.json").write_text(json.dumps({"mcpServers": {"mock": {"url": url, "oauth": oauth}}}))


def run_flybridge(*arguments):
    return subprocess.run([program, *arguments], stdout=subprocess.PIPE, check=True).stdout


def list_tools():
    return {tool["name"]: tool for tool in json.loads(run_flybridge("tools", "--json"))}


def call_tool(name, **arguments):
    run_flybridge("call", name, json.dumps(arguments))


def log_in():
    """Logs in like an SSH user: fetches the authorization URL separately, and pastes the redirect URL."""
    with subprocess.Popen(
        [program, "login", "mock"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as login:
        if authorization_url := next((line.strip() for line in login.stdout if line.startswith("http")), None):
            login.communicate(httpx.get(authorization_url).headers["Location"] + "\n")
    return login.returncode == 0


def call_tool_with_login():
    for _ in range(3):
        result = subprocess.run([program, "call", "test-tool"], capture_output=True, text=True, check=False)
        print(result.stdout, result.stderr)
        if "flybridge login mock" not in result.stdout + result.stderr or not log_in():
            return


match scenario:
    case _ if scenario.startswith("auth/"):
        call_tool_with_login()
    case "tools_call":
        call_tool("add_numbers", a=2, b=3)
    case "elicitation-sep1034-client-defaults":
        controller, terminal = pty.openpty()
        os.write(controller, b"yes\n")
        subprocess.run([program, "call", "test_client_elicitation_defaults"], stdin=terminal, check=True)
    case "sse-retry":
        call_tool("test_reconnection")
    case "json-schema-2020-12-preservation":
        call_tool("json_schema_echo", schema=list_tools()["json_schema_2020_12_tool"]["inputSchema"])
    case "sep-2322-client-request-state" | "http-standard-headers":
        for name in list_tools():
            call_tool(name)
    case "http-invalid-tool-headers":
        for name in list_tools():
            call_tool(name, region="x")
    case "http-custom-headers":
        for tool_call in context["toolCalls"]:
            call_tool(tool_call["name"], **tool_call["arguments"])
    case _:
        list_tools()
