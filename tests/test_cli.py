"""What every command shares: help, usage errors and exit statuses."""

import os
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


def test_help_runs_nothing_and_checks_its_output(shell):
    assert shell("help", "run", "test", "echo", "ran").stdout == shell("run", "--help").stdout
    assert shell("help", "image", "ls").stdout == shell("images", "--help").stdout
    with open("/dev/full", "w") as full:
        assert "cannot write to stdout" in shell("--manual", "run", stdout=full, status=1).stderr


def test_a_short_word_is_no_images_key_and_a_name_can_be_of_both_kinds(shell):
    (image,) = shell.json("images", "--json")
    start = os.path.commonprefix([image["Key"], image["Id"][len("sha256:") :]])
    assert "no image" in shell("rmi", image["Key"][: len(start) + 1], status=1).stderr
    shell("run", "--name=test", "--net=none", "test", "true")
    assert "State" in shell.json("inspect", "test")[0]
    assert "RootFS" in shell.json("image", "inspect", "test")[0]
