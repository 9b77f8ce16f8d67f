"""Tests the contents of the `make dist` archive."""

import platform
import re
import shutil

import pytest
from harness import ROOT, run_command


@pytest.fixture(scope="module")
def dist_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    archive = run_command(ROOT / "scripts/dist", platform.machine(), output_directory).stdout.strip()
    run_command("sha256sum", "--check", f"{archive}.sha256", cwd=output_directory)
    run_command("tar", "-xzf", archive, cwd=output_directory)
    return output_directory / archive.removesuffix(".tar.gz")


def test_server_starts_with_the_example_settings(dist_directory, bridge, tmp_path):
    shutil.copy(dist_directory / ".env.example", tmp_path / ".env")
    shutil.copy(dist_directory / "servers_config.json", tmp_path)
    instance = bridge(command=[dist_directory / "flybridge"])
    assert instance.send_prompt("Hello").choices[0].message.content == "You said: Hello"
    assert instance.get_status()["status"] == "ready"


def test_archive_contains_the_dockerfile_sources(dist_directory):
    copied = re.findall(r"^COPY (?:--\S+ )*(.+) \S+$", (dist_directory / "Dockerfile").read_text(), re.M)
    sources = " ".join(copied).split()
    assert "vision-mcp" in sources
    assert [source for source in sources if not (dist_directory / source).exists()] == []


def test_archive_contains_the_crate_licenses(dist_directory):
    notices = (dist_directory / "licenses/crates.txt").read_text()
    for crate in ("tiny_http", "ureq", "aws-lc-sys", "zune-jpeg"):
        assert re.search(rf"^{crate} v\S+ \(LICENSE\S*\)$", notices, re.M), crate


def test_systemd_accepts_the_unit_as_hardened(dist_directory, tmp_path):
    unit = tmp_path / "flybridge.service"
    unit.write_text((dist_directory / unit.name).read_text().replace("/usr/local/bin", str(dist_directory)))
    assert unit.name not in run_command("systemd-analyze", "verify", unit).stderr
    # The exposure score ranges from 0 to 100, and is 96 for a unit without sandboxing.
    run_command("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
