"""The coding agents, configured as in docs/clients.md. Each `send_prompt` call runs the real program once."""

import json
import os
import subprocess

from harness import KEY, MODEL, build_environment, get_pinned_bin


class Agent:
    def __init__(self, app_env):
        self.app_env = app_env
        self.settings = {"HOME": app_env.home, "PATH": f"{get_pinned_bin('apps')}:{os.environ['PATH']}"}
        self.configure()

    def run_program(self, *command):
        result = subprocess.run(
            command,
            cwd=self.app_env.work_directory,
            env=build_environment(**self.settings),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        print(result.stdout, result.stderr)
        return result.stdout if result.returncode == 0 else f"failed: {result.stdout}{result.stderr}"


class Codex(Agent):
    def configure(self):
        client_server = self.app_env.client_server
        (self.app_env.home / ".codex").mkdir()
        (self.app_env.home / ".codex/config.toml").write_text(f"""
            model = "{MODEL}"
            model_provider = "flybridge"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{ plugins = false, apps = false }}

            [model_providers.flybridge]
            name = "flybridge"
            base_url = "{self.app_env.bridge.url}/v1"
            env_key = "FLYBRIDGE_KEY"
            wire_api = "responses"

            [mcp_servers.mine]
            command = "{client_server["command"]}"
            args = {json.dumps(client_server["args"])}
            default_tools_approval_mode = "approve"
        """)
        self.settings["FLYBRIDGE_KEY"] = KEY

    def send_prompt(self, prompt, *options, resume=False, read_only=False):
        sandbox = ["-s", "read-only" if read_only else "workspace-write"]
        resume_arguments = ["resume", "--last"] if resume else []
        return self.run_program(
            "codex", "exec", "--skip-git-repo-check", *sandbox, *options, *resume_arguments, "--", prompt
        )

    def send_image(self):
        return self.send_prompt("What is this?", "-i", self.app_env.image)


class ClaudeCode(Agent):
    def configure(self):
        self.settings |= {
            "ANTHROPIC_BASE_URL": self.app_env.bridge.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "DISABLE_AUTOUPDATER": 1,
            "ENABLE_TOOL_SEARCH": "false",
        }
        self.servers = json.dumps({"mcpServers": {"mine": self.app_env.client_server}})

    def send_prompt(self, prompt, resume=False, read_only=False):
        options = ["--mcp-config", self.servers, "--allowedTools", "mcp__mine,WebSearch"]
        options += ["--permission-mode", "plan" if read_only else "default"]
        return self.run_program("claude", *options, *["-c"] * resume, "-p", prompt)

    def send_image(self):
        return self.send_prompt(f'use Read {{"file_path": "{self.app_env.image}"}}')


class Opencode(Agent):
    def configure(self):
        client_server = self.app_env.client_server
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.app_env.bridge.url}/v1", "apiKey": KEY},
            "models": {MODEL: {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }
        config = {
            "model": f"flybridge/{MODEL}",
            "provider": {"flybridge": provider},
            "mcp": {"mine": {"type": "local", "command": [client_server["command"], *client_server["args"]]}},
        }
        (self.app_env.work_directory / "opencode.json").write_text(json.dumps(config))
        for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            self.settings[f"OPENCODE_DISABLE_{name}"] = "true"
        # Prevents opencode from installing a plugin package.
        self.settings["npm_config_offline"] = "true"

    def send_prompt(self, prompt, *options, resume=False, read_only=False):
        options += ("--agent", "plan" if read_only else "build")
        # Passes each word as an argument, because opencode quotes an argument that contains a space.
        return self.run_program("opencode", "run", *["-c"] * resume, *prompt.split(), *options)

    def send_image(self):
        return self.send_prompt("What is this?", "-f", self.app_env.image)
