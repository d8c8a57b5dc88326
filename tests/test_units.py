"""Runs each cmocka program in unit/, and each target in fuzz/ on the inputs that are kept."""

import subprocess

import pytest
from fuzz.seeds import SEEDS, write_seeds
from support.box import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("*.c")))
def test_unit(name, tmp_path):
    result = subprocess.run(
        [BUILD / "tests" / f"unit-{name}"], cwd=tmp_path, capture_output=True, timeout=240
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")


@pytest.mark.parametrize("target", SEEDS)
def test_fuzz_target(target, tmp_path):
    write_seeds(target, tmp_path / "inputs")
    inputs = sorted((tmp_path / "inputs").iterdir())
    command = [BUILD / "tests/fuzz" / target, *inputs]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert (result.returncode, result.stdout.split()) == (0, list(map(str, inputs))), result.stderr
