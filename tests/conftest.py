"""Fixtures for every test, and the closing count."""

import os
import shutil

import pytest
from support.box import BUILD, ORDINARY_ID, Box, make_public_directory, remove_directory
from support.registry import Registry


@pytest.fixture(scope="session")
def program():
    """A copy of gpubox, laid out as installed, where the ordinary user can reach it."""
    prefix = make_public_directory()
    for name in ["gpubox", "gpubox-images", "gpubox-nvml", "allow-user-namespaces"]:
        folder = prefix / ("bin" if name == "gpubox" else "libexec/gpubox")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD / name, folder)
    yield prefix / "bin/gpubox"
    remove_directory(prefix)


@pytest.fixture
def scratch():
    """A directory that every user can read."""
    path = make_public_directory()
    yield path
    remove_directory(path)


@pytest.fixture
def box(program, scratch):
    """gpubox as an ordinary user, with an empty store."""
    return Box(program, scratch / "user", os.getuid() or ORDINARY_ID)


@pytest.fixture
def root_box(program, scratch):
    """gpubox as root, with an empty store."""
    if os.getuid() != 0:
        pytest.skip("needs root")
    return Box(program, scratch / "root", 0)


@pytest.fixture(params=["box", "root_box"], ids=["user", "root"])
def any_box(request):
    """Runs the test once as each."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def registry():
    """A docker-registry for all tests; each uses repositories of its own."""
    directory = make_public_directory()
    with Registry(directory) as running:
        yield running
    remove_directory(directory)


def pytest_configure(config):
    os.umask(0o022)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
