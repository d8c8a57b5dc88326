"""Fixtures for tests that leave containers running. A test module imports those that it uses."""

import os

import pytest

from support.box import ORDINARY_ID, Box, processes_of, wait_until
from support.images import shell_image


def tended(box):
    yield box
    box.remove_containers()
    wait_until(lambda: not processes_of(box), "no process is left", seconds=60)


@pytest.fixture
def lab(shell):
    """The ordinary user, with the image "test". Nothing may be left once its containers are gone."""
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
