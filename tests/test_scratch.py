"""A home directory that cannot hold a store, or none."""

import os
import shutil
import subprocess
import tarfile

import pytest
from support.box import remove_directory, wait_until
from support.images import Layer, shell_image


@pytest.fixture
def node(box, namespaces):
    """HOME is on ramfs, which is as unfit as NFS. The job's directory is box.home."""
    holder = namespaces()
    for name in ["nfs", "scratch"]:
        (box.home / name).mkdir()
    box.own(box.home)
    holder.sh(f"mount -t ramfs home {box.home}/nfs; chown {box.uid} {box.home}/nfs")
    box.enter(holder)
    box.env.update(GPUBOX_STORE=None, HOME=box.home / "nfs", TMPDIR=box.home / "scratch")
    box.store, box.holder = box.home / f"scratch/gpubox-{box.uid}", holder
    return box


def run(box, script, *options, **keywords):
    return box("run", "--net=none", *options, "test", "sh", "-ec", script, **keywords)


def test_images_go_to_scratch_and_what_users_write_does_not_stay_there(node):
    node.load(shell_image(Layer().file("data/seed", "seed ")))
    assert os.listdir(node.store / "layers")
    assert run(node, "echo kept > /data/new", "-v", "models:/data").stderr == ""
    assert run(node, "echo gone > /file", "--rm").stderr == ""
    told = run(node, "mkdir -p /out ~/.cache; echo weights > /out/model; touch ~/.cache/x").stderr
    (saved,) = node.home.glob("gpubox-*")
    assert str(saved) in told and told.count("\n") == 1
    assert [path.read_text() for path in saved.rglob("*") if path.is_file()] == ["weights\n"]

    wait_until(lambda: not list(node.store.glob("*/*/boot-*")), "the sync has renamed its marks")
    remove_directory(node.store)
    node.load(shell_image())
    assert run(node, "cat /data/*", "-v", "models:/data").stdout == "kept\nseed "


def test_what_a_killed_container_wrote_is_saved_too(node):
    node.load(shell_image())
    script = "echo weights > /model; echo; sleep 600"
    with node.start("run", "--net=none", "test", "sh", "-c", script) as process:
        process.stdout.readline()
        process.kill()
    wait_until(lambda: list(node.home.glob("gpubox-????????????/model")), "it is saved")


def test_a_job_that_outlasts_its_warning_is_saved_at_once_and_not_to_scratch(node):
    node.load(shell_image())
    node.prefix = [word.replace(f"={node.home}", f"={node.home}/scratch") for word in node.prefix]
    script = "trap '' TERM; echo a > /model; truncate -s 1G /model; echo; read _; echo b > /last"
    command = ["run", "-i", "--net=none", "test", "sh", "-c", script]
    with node.start(*command, env={"SLURM_SUBMIT_DIR": node.home}, stdin=subprocess.PIPE) as job:
        job.stdout.readline()
        job.terminate()
        assert "is saved in" in job.stderr.readline()
        (model,) = node.home.glob("gpubox-*/model")
        assert model.stat().st_size == 1 << 30 and model.stat().st_blocks < 100
        job.communicate("\n")
    assert sorted(path.name for path in node.home.glob("gpubox-*/*")) == ["last", "model"]


def test_a_rank_cannot_reach_the_host_through_the_process_that_saves_it(node):
    node.load(shell_image())
    script = f"""trap '' TERM; touch /model; echo; read _
        for root in /proc/[0-9]*/root; do ls $root{node.store}/format 2>&-; done"""
    command = ["run", "-i", "--as-rank", "test", "sh", "-c", script]
    with node.start(*command, stdin=subprocess.PIPE) as rank:
        rank.stdout.readline()
        rank.terminate()
        assert "is saved in" in rank.stderr.readline()
        assert rank.communicate("\n")[0] == ""


def test_a_copy_that_fails_loses_nothing(node):
    node.load(shell_image())
    node.holder.sh(f"mkdir {node.home}/small; mount -t tmpfs -o size=64k small {node.home}/small")
    node.prefix = [word.replace(f"={node.home}", f"={node.home}/small") for word in node.prefix]
    message = run(node, "head -c 1000000 /dev/zero > /model", status=125).stderr
    assert "is only in" in message and "No space" in message
    (kept,) = node.json("ps", "-a", "--json")
    assert os.path.getsize(kept["files"] + "/model") == 1000000


@pytest.mark.parametrize("age", [[], ["-mtime", "+30"]])
def test_after_a_purge_of_old_files_the_image_is_fetched_again(box, registry, age):
    box.env.update(GPUBOX_STORE=None, HOME=None, TMPDIR=box.home)
    name, store = registry.push(shell_image(), "purged"), box.home / f"gpubox-{box.uid}"
    box("pull", name)
    wait_until(lambda: not list(store.glob("*/*/boot-*")), "it is synced")
    subprocess.run(["find", store, "-type", "f", *age, "-delete"], check=True)
    shutil.rmtree(store / "containers")
    assert box("run", "--rm", "--net=none", name, "echo", "again").stdout == "again\n"


def test_under_htcondor_it_comes_back_as_a_file_and_a_volume_is_refused(box):
    box.env.update(GPUBOX_STORE=None, HOME=box.home, _CONDOR_SCRATCH_DIR=box.home)
    box.load(shell_image())
    run(box, "echo weights > /model; chmod 0 /model; mkdir ~/.nv; touch ~/.nv/x /-C")
    with tarfile.open(next(box.home.glob("gpubox-*.tar"))) as saved:
        assert saved.extractfile("./model").read() == b"weights\n"
        assert saved.getnames() == ["./-C", "./model"]
    assert "no HOME" in run(box, "true", "-v", "models:/data", status=125).stderr


def test_a_name_that_another_user_took_first_is_passed_over(box):
    box.write("second/file", "")
    (box.home / f"gpubox-{box.uid}").symlink_to(box.write("dear/trash/photo", "").parent.parent)
    box.env.update(GPUBOX_STORE=None, HOME=None, SLURM_TMPDIR=box.home, TMPDIR=box.home / "second")
    box("prune")
    assert (box.home / "dear/trash/photo").exists()
    assert (box.home / f"second/gpubox-{box.uid}/format").exists()
