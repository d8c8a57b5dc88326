"""Fixtures for every test, and the closing count."""

import os
import shutil

import pytest
from support.box import (
    BUILD,
    ORDINARY_ID,
    Box,
    Namespaces,
    make_public_directory,
    processes_of,
    remove_directory,
    wait_until,
)
from support.front import Front
from support.images import shell_image
from support.registry import Registry


@pytest.fixture(scope="session")
def program():
    """A copy of gpubox, laid out as installed, where the ordinary user can reach it."""
    prefix = make_public_directory()
    helpers = ["gpubox-tools", "gpubox-driver", "gpubox-selftest", "allow-user-namespaces"]
    for name in ["gpubox", *helpers]:
        folder = prefix / ("bin" if name == "gpubox" else "libexec/gpubox")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD / name, folder)
    (prefix / "bin/gpubox-runtime").symlink_to("gpubox")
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


@pytest.fixture
def shell(box):
    """The ordinary user, with busybox as the image "test"."""
    box.load(shell_image())
    return box


@pytest.fixture
def any_shell(any_box):
    any_box.load(shell_image())
    return any_box


def tended(box):
    yield box
    box.remove_containers()
    wait_until(lambda: not processes_of(box), "no process is left", seconds=60)


@pytest.fixture
def lab(shell):
    """As `shell`, for containers that run on. No process may be left once they are removed."""
    yield from tended(shell)


@pytest.fixture
def any_lab(any_shell):
    yield from tended(any_shell)


@pytest.fixture
def root_lab(root_box):
    root_box.load(shell_image())
    yield from tended(root_box)


@pytest.fixture
def colleague(program, scratch):
    """A second ordinary user of the machine."""
    if os.getuid() != 0:
        pytest.skip("needs root, to be two users")
    box = Box(program, scratch / "colleague", ORDINARY_ID + 1)
    box.load(shell_image())
    yield from tended(box)


@pytest.fixture
def namespaces():
    """Makes Namespaces, and ends them."""
    if os.getuid() != 0:
        pytest.skip("needs root, to make namespaces")
    made = []
    yield lambda: made.append(Namespaces()) or made[-1]
    for holder in made:
        holder.close()


@pytest.fixture(scope="session")
def registry():
    """A docker-registry for all tests; each uses repositories of its own."""
    directory = make_public_directory()
    with Registry(directory) as running:
        yield running
    remove_directory(directory)


@pytest.fixture
def front(registry):
    """Makes Fronts for the registry, and ends them."""
    made = []
    yield lambda *args, **options: made.append(Front(registry, *args, **options)) or made[-1]
    for server in made:
        server.close()


def pytest_configure(config):
    os.umask(0o022)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
