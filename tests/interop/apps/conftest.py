import base64

import command_model
import pytest
from harness import build_mock_server_entry, draw_circles

RESULTS = {
    "add_row": "the row has the number R17",
    "add_late": "the row is there, and an outage follows",
    "delete_rows": "three rows are gone now",
    "get_screenshot": {
        "content": [
            {"type": "image", "mimeType": "image/png", "data": base64.b64encode(draw_circles(*["red"] * 3)).decode()}
        ]
    },
}


class AppTestEnv:
    """A bridge with a mock database server that logs every call, and an empty home directory for an application."""

    def __init__(self, start_bridge, model, directory, **settings):
        model.generate_response = command_model.generate_response
        self.model, self.directory = model, directory
        self.home, self.work_directory, self.call_log = directory / "home", directory / "work", directory / "calls.log"
        self.home.mkdir()
        self.work_directory.mkdir()
        self.image = self.work_directory / "disc.png"
        self.image.write_bytes(draw_circles("blue"))
        self.client_server = build_mock_server_entry(directory, {"own_notes": "the client's own notes"})
        self.bridge = start_bridge(
            {"db": build_mock_server_entry(directory, RESULTS, call_log=self.call_log)}, **settings
        )

    def list_tool_runs(self):
        return [line.split()[0] for line in self.call_log.read_text().splitlines()]


@pytest.fixture
def make_app_env(bridge, model, tmp_path):
    return lambda **settings: AppTestEnv(bridge, model, tmp_path, **settings)


@pytest.fixture
def app_env(make_app_env):
    return make_app_env()
