"""Runs each cmocka program in unit/."""

import subprocess

import pytest
from support.box import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("*.c")))
def test_unit(name, tmp_path):
    result = subprocess.run(
        [BUILD / "tests" / f"unit-{name}"], cwd=tmp_path, capture_output=True, timeout=240
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
