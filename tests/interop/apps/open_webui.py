"""Runs a real Open WebUI, and drives it through Chromium."""

import tempfile
from pathlib import Path

import httpx
from harness import KEY, Process, build_environment, find_free_port, get_pinned_bin
from playwright.sync_api import expect

SETTINGS = {
    "WEBUI_SECRET_KEY": "a-secret-that-is-only-for-these-tests",
    "OFFLINE_MODE": "true",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "RAG_EMBEDDING_ENGINE": "ollama",
    "ENABLE_FORWARD_USER_INFO_HEADERS": "true",
    "BYPASS_MODEL_ACCESS_CONTROL": "true",
    # Each test configures its own connection.
    "ENABLE_OPENAI_API": "false",
    "ENABLE_OLLAMA_API": "false",
}


class OpenWebUI:
    def __init__(self):
        self.directory = tempfile.TemporaryDirectory()
        home, port = Path(self.directory.name), find_free_port()
        command = [get_pinned_bin("open-webui") / "open-webui", "serve", "--host", "127.0.0.1", "--port", str(port)]
        self.process = Process(command, home / "log", build_environment(HOME=home, DATA_DIR=home, **SETTINGS))
        self.url = f"http://127.0.0.1:{port}"
        self.port = port

    def sign_up(self):
        self.process.wait_for_port(self.port, 280)
        self.token = ""
        self.token = self.post_json("/api/v1/auths/signup", build_account("owner"))["token"]

    def stop(self):
        self.process.stop()
        self.directory.cleanup()

    def post_json(self, path, body):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return httpx.post(self.url + path, json=body, headers=headers, timeout=60).raise_for_status().json()

    def add_user(self, name):
        return self.post_json("/api/v1/auths/add", build_account(name) | {"role": "user"})["token"]

    def connect_bridge(self, bridge, connection):
        openai = {"OPENAI_API_BASE_URLS": [f"{bridge.url}/v1"], "OPENAI_API_KEYS": [KEY], "OPENAI_API_CONFIGS": {}}
        ollama = {"OLLAMA_BASE_URLS": [bridge.url], "OLLAMA_API_CONFIGS": {"0": {"key": KEY}}}
        self.post_json("/openai/config/update", openai | {"ENABLE_OPENAI_API": connection == "openai"})
        self.post_json("/ollama/config/update", ollama | {"ENABLE_OLLAMA_API": connection == "ollama"})
        headers = {"Authorization": f"Bearer {self.token}"}
        httpx.get(f"{self.url}/api/models?refresh=true", headers=headers, timeout=60).raise_for_status()


def build_account(name):
    return {"name": name, "email": f"{name}@example.com", "password": "A-password-for-1-test"}


class Chat:
    """A new chat in a separate browser page."""

    def __init__(self, browser, app, model, token=None):
        self.page = browser.new_page()
        self.page.route(lambda url: not url.startswith(app.url), lambda route: route.abort())
        self.page.add_init_script(f"localStorage.token = '{token or app.token}'")
        # Disables the release notes dialog that is shown to the owner.
        app.post_json("/api/v1/users/user/settings/update", {"ui": {"showChangelog": False}})
        self.page.goto(f"{app.url}/?model={model}")
        self.turn_count = 0

    def attach_image(self, image):
        self.page.locator("input[type=file][multiple]").first.set_input_files(image)
        expect(self.page.locator("form img").last).to_be_visible(timeout=30_000)

    def send_prompt(self, text, timeout=60):
        """Sends `text`, and returns the response when it is complete."""
        self.page.locator("#chat-input").click(timeout=60_000)
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")
        self.turn_count += 1
        expect(self.page.locator(".copy-response-button")).to_have_count(self.turn_count, timeout=timeout * 1000)
        return self.page.locator("#response-content-container").last.inner_text()
