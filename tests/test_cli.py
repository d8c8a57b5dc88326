"""What every command shares: help, usage errors and exit statuses."""

import re

import pytest


def test_every_command_has_help_with_examples(box):
    commands = re.findall(r"^  ([a-z-]+(?: [a-z]+)?)  +[A-Z]", box("--help").stdout, re.MULTILINE)
    assert "version" in commands
    for command in commands:
        text = box(*command.split(), "--help").stdout
        assert text.startswith(f"Usage: gpubox {command}")
        assert f"gpubox {command}" in text.split("\nExamples:\n")[1]
        assert box("help", *command.split()).stdout == text


def test_bad_usage_exits_2_and_names_the_word(box):
    assert "unknown command 'frobnicate'" in box("frobnicate", status=2).stderr
    assert "unknown option --js" in box("version", "--js", status=2).stderr
    assert "unexpected argument 'x'" in box("version", "x", status=2).stderr
    assert "true or false" in box("version", "--json=maybe", status=2).stderr


def test_version_in_both_forms(box):
    assert box("--version").stdout == f"gpubox {box.json('version', '--json')['version']}\n"


def test_a_full_stdout_is_a_failure(box):
    with open("/dev/full", "w") as full:
        assert "cannot write to stdout" in box("version", stdout=full, status=1).stderr


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("rnu", "did you mean 'run'?"),
        ("Doctor", "did you mean 'doctor'?"),
        ("self", "did you mean 'selftest'?"),
        ("pull --qiuet x", "did you mean '--quiet'?"),
        ("pull -quiet x", "did you mean '--quiet'?"),
        ("attach x", "use 'gpubox logs -f'"),
        ("system prune", "use 'gpubox prune'"),
    ],
)
def test_a_slip_gets_a_suggestion(box, words, hint):
    assert hint in box(*words.split(), status=2).stderr
    assert "did you mean" not in box("frobnicate", status=2).stderr


def test_dockers_long_forms(shell):
    assert shell("image", "ls").stdout == shell("images").stdout
    assert shell("container", "run", "--net=none", "test", "echo", "a").stdout == "a\n"
    assert shell("container", "ls", "-aq").stdout == shell("ps", "-aq").stdout != ""
