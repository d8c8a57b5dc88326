"""--memory, --cpus and --restart: through a delegated cgroup, and through a real systemd."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support.box import LOOP, is_alive, wait_until
from support.systemd import UserManager

LIMITS = ["--memory=32m", "--cpus=0.5"]
HOG = "dd if=/dev/zero of=/dev/null count=1 bs="


def parent_cgroup(controller):
    """Where this process may make cgroups that have the controller."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        if controller in names.split(","):
            return Path(f"/sys/fs/cgroup/{names}{path}")
    root = Path("/sys/fs/cgroup")
    (root / "cgroup.subtree_control").write_text(f"+{controller}")
    return root


@pytest.fixture
def delegated(lab):
    """The user runs in a cgroup of their own, as an administrator would hand it over."""
    try:
        folders = {parent_cgroup(name) / f"test-{os.getpid()}" for name in ["memory", "cpu"]}
        for folder in folders:
            (folder / "login").mkdir(parents=True)
            lab.own(folder)
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    enter = "".join(f"echo 0 > {folder}/login/cgroup.procs; " for folder in folders)
    become = ["setpriv", f"--reuid={lab.uid}", f"--regid={lab.gid}", "--clear-groups"]
    lab.prefix, lab.switches_user = ["sh", "-ec", f'{enter}exec "$@"', "-", *become], False
    yield folders
    lab.remove_containers()
    lab.prefix = become
    for folder in folders:
        wait_until(lambda f=folder: not (f / "login/cgroup.procs").read_text(), "all have gone")
        (folder / "login").rmdir()
        folder.rmdir()


def assert_limits_hold(box):
    box.detach("job", LOOP, *LIMITS, "-eTOKEN=hunter3")
    assert not is_alive("hunter3")
    box("exec", "job", "sh", "-c", f"{HOG}8M")
    box("exec", "job", "sh", "-c", f"{HOG}200M", status=137)


def test_limits_through_a_delegated_cgroup(lab, delegated):
    def made():
        return [path for folder in delegated for path in folder.rglob("container-*")]

    assert_limits_hold(lab)
    quotas = [file for path in made() for file in [path / "cpu.max", path / "cpu.cfs_quota_us"]]
    assert [file.read_text().split()[0] for file in quotas if file.exists()] == ["50000"]
    os.kill(lab.pid_of("gpubox"), signal.SIGKILL)
    wait_until(lambda: not made(), "its cgroup is gone")
    lab("start", "job")
    lab("exec", "job", "sh", "-c", f"{HOG}200M", status=137)


def test_limits_are_refused_with_neither(lab):
    if os.getuid() != 0:
        pytest.skip("the user who runs the tests may have a cgroup")
    for limit in LIMITS:
        cause = lab("run", limit, "test", "true", status=125).stderr
        assert "need a delegated cgroup" in cause and "no systemd user manager" in cause
    assert "at least 6m" in lab("run", "-m1k", "test", "true", status=125).stderr
    assert "such as 1.5" in lab("run", "--cpus=nan", "test", "true", status=125).stderr


@pytest.fixture
def manager(lab, namespaces):
    if not shutil.which("systemctl") or not shutil.which("dbus-daemon"):
        pytest.skip("needs systemd and D-Bus")
    started = UserManager(lab, namespaces())
    yield started
    lab.remove_containers()
    started.close()


def runs(box, name):
    return box("logs", name).stdout.count("up")


@pytest.mark.full
def test_limits_through_the_user_manager(lab, manager):
    if "memory" in manager.controllers:
        assert_limits_hold(lab)
    else:  # systemd itself would drop the limit without a word
        cause = lab("run", *LIMITS, "test", "true", status=125).stderr
        assert "need a delegated cgroup" in cause and "systemd" not in cause


@pytest.mark.full
def test_a_detached_container_outlives_the_unit_that_started_it(lab, manager):
    words = [lab.program, "run", "-d", "--name=job", "--net=none", "test", "sleep", "600"]
    lab.host("systemd-run", "--user", "--wait", "--unit=terminal", *words)
    assert manager("is-active", "terminal") == "inactive" and lab.state("job")["running"]


@pytest.mark.full
def test_restart_always_and_unless_stopped(lab, manager):
    lab.env["GPUBOX_STORE"] = str(lab.store.rename(lab.home / "100% $odd; store"))
    lab.store = Path(lab.env["GPUBOX_STORE"])
    for name in ["always", "unless-stopped"]:
        lab.detach(name, LOOP, f"--restart={name}")
        lab.await_log(name, "up")
        lab("exec", name, "killall", "sh", status=None)
        lab.await_log(name, "up\nup")
    lab.detach("running", LOOP, "--restart=unless-stopped")
    lab("stop", "always", "unless-stopped")
    assert manager("list-units", "--state=activating", "--no-legend", "gpubox*") == ""

    manager.shut_down()
    assert lab("ps", "-q").stdout == ""
    manager.boot()
    wait_until(lambda: (runs(lab, "always"), runs(lab, "running")) == (3, 2), "they are back")
    assert not lab.state("unless-stopped")["running"]
    assert lab("start", "unless-stopped").stdout == "unless-stopped\n"
    lab("rm", "-f", "always", "unless-stopped", "running")
    assert not list((lab.home / ".config").rglob("gpubox*"))
    assert manager("list-units", "--all", "--no-legend", "gpubox*") == ""


@pytest.mark.full
def test_restart_on_failure(lab, manager):
    failing = lab.detach("fails", "echo up; exit 1", "--restart=on-failure:2")
    lab.detach("succeeds", "echo up", "--restart=on-failure")
    wait_until(lambda: manager("is-active", f"gpubox-{failing[:12]}") == "inactive", "it gives up")
    assert (runs(lab, "fails"), runs(lab, "succeeds")) == (3, 1)
    lab("start", "fails")
    lab.await_log("fails", "up\n" * 4)
    missing = lab("run", "-d", "--restart=always", "--net=none", "test", "missing", status=127)
    assert missing.stderr.count("\n") == 1 and "not on the container's PATH" in missing.stderr
    assert (
        len(list((lab.home / ".config").rglob("gpubox*")))
        == len(lab.json("ps", "-a", "--json"))
        == 2
    )


@pytest.mark.full
def test_what_the_user_has_stopped_stays_stopped(lab, manager):
    lab.detach("slow", f"trap '' TERM; {LOOP}")
    for name in ["waits", "cron", "signalled"]:
        lab.detach(name, LOOP, "--restart=always")
    lab.detach("loop", "echo up; exit 1", "--restart=always")
    wait_until(lambda: "Restarting (1)" in lab("ps").stdout, "it is between two runs")
    lab("kill", "loop")
    lab("stop", "cron", env={"XDG_RUNTIME_DIR": None})
    lab("kill", "-sTERM", "signalled")
    before = runs(lab, "loop")
    lab("stop", "-t2", "slow", "waits")
    assert [runs(lab, name) for name in ["waits", "cron", "signalled", "loop"]] == [1, 1, 1, before]
    assert lab("ps", "-q").stdout == ""


@pytest.mark.full
def test_prune_spares_a_service_that_is_to_run_again(lab, manager):
    for name in ["wanted", "stopped"]:
        lab.detach(name, LOOP, "--restart=unless-stopped")
    lab("stop", "stopped")
    manager.shut_down()
    assert lab.json("prune", "--containers", "--json")["removed"] == ["container stopped"]
    manager.boot()
    lab.await_log("wanted", "up\nup")
