"""gpubox build, with the real Buildah and runc, in namespaces that reach no registry but ours."""

import json
import os
import shutil
import signal
import subprocess
import uuid

import pytest
from support.box import BUILD, is_alive, wait_until
from support.building import PEOPLE, enter_builder, flattened, last_layer, loader_layer, saved
from support.engines import Dockerd, make_gpu_host, need
from support.hosts import TRIPLET, Host
from support.images import Layer, shell_image
from support.registry import PASSWORD, Registry, private_registry

pytestmark = pytest.mark.full

LIB = f"/usr/lib/{TRIPLET}"
STAGES = """
ARG BASE=nothing-by-this-name
FROM ${BASE} AS maker
ARG GREETING=hello
RUN echo "$GREETING" > /made

FROM never/needed AS other
RUN false

FROM $BASE
ENV PLACE=/srv/app
WORKDIR $PLACE
COPY --chown=app:app data.txt .
COPY --from=maker --chown=7:8 /made /made
RUN mkdir out && chown app out && rm /bin/vi
USER app
RUN echo mine > out/mine
CMD cat /made data.txt; stat -c '%n %u:%g' data.txt /made out/mine /etc/shadow; id -u; pwd
"""
STAGES_SAY = [
    *["hi", "data", "data.txt 1000:1001", "/made 7:8", "out/mine 1000:1001", "/etc/shadow 0:42"],
    *["1000", "/srv/app"],
]


@pytest.fixture
def holder(namespaces):
    need("buildah", "runc", "newuidmap")
    return namespaces()


def prepare(box, holder, **options):
    enter_builder(box, holder, **options).load(shell_image(PEOPLE, Env=["PATH=/bin:/usr/bin"]))
    return box


@pytest.fixture
def builder(box, holder):
    return prepare(box, holder)


def build(box, dockerfile, *options, name="built", **keywords):
    box.write("context/Dockerfile", dockerfile)
    return box("build", "-t", name, *options, "context", **keywords)


def image_id(box, name):
    return box.json("inspect", name)[0]["Id"]


def test_stages_build_and_run_in_docker_with_the_right_owners(any_box, holder, scratch):
    box = prepare(any_box, holder)
    box.write("context/data.txt", "data\n")
    with private_registry(scratch / "registry", holder) as registry:
        name = f"{registry.host}/team/app:v1"
        options = ["--build-arg", "BASE=test", "--build-arg", "GREETING"]
        result = build(box, STAGES, *options, name=name, env={"GREETING": "hi"})
        assert "Verdict:" in result.stdout and f"Tagged {name}" in result.stdout
        assert box.sh("cat /made out/mine; ls /bin/vi || true", image=name) == "hi\nmine\n"

        box.write(f".config/gpubox/certs.d/{registry.host}/ca.crt", registry.ca.read_text())
        box("login", "-u", "me", "--password-stdin", registry.host, input=PASSWORD)
        box("push", name)
        holder.sh(f"install -D {registry.ca} /etc/docker/certs.d/{registry.host}/ca.crt")
        with Dockerd(holder, scratch) as docker:
            login = ["--config", box.home / ".docker"]
            said = docker(*login, "run", "--rm", "--network=none", name).decode()
            assert said.splitlines() == STAGES_SAY
            assert json.loads(docker("inspect", name))[0]["Id"] == image_id(box, name)


def test_without_a_range_what_needs_one_is_refused_and_the_rest_builds(box, holder):
    prepare(box, holder, has_range=False).write("context/a", "a")
    for lines, named in [
        ("COPY --chown=app a /", "Dockerfile:2: COPY --chown=app"),
        ("USER app\nRUN true", "Dockerfile:3: RUN as USER app"),
        ("RUN chown app /root", "changes users or owners"),
    ]:
        error = build(box, f"FROM test\n{lines}", status=1).stderr
        assert named in error and "/etc/subuid" in error
    build(box, "FROM test\nCOPY --chown=0:0 a /home/app\nRUN echo x >> /etc/shadow\nUSER app")
    tree = flattened(box, "built")
    assert tree["etc/shadow"][1:4] == (0o640, 0, 42) and tree["home/app"][2:4] == (1000, 1001)
    assert box.sh("cat /etc/shadow /home/app/a", image="built") == "root:*\nx\na"
    box("verify")


def test_a_base_is_downloaded_once_and_pushed_never(builder, holder, scratch):
    with Registry(scratch / "registry", holder=holder) as registry:
        image = shell_image(Layer().file("version", "1"))
        base = registry.push(image, "base")
        digest = builder("pull", base).stderr.split("Digest: ")[1].split()[0]
        os.rename(registry.root, scratch / "away")
        build(builder, f"FROM {base}@{digest}\nCOPY --from={base} /version /copy")
        os.rename(scratch / "away", registry.root)
        assert len(os.listdir(builder.store / "layers")) == 4  # busybox, PEOPLE, version, copy
        assert builder("push", "built", f"{registry.host}/app").stderr.count("already there") == 2

        registry.push(shell_image(Layer().file("version", "2")), "base")
        for options, version in [([], "1"), (["--pull"], "2")]:
            build(builder, f"FROM {base}\nRUN cp /version /seen", *options)
            assert builder.sh("cat /seen", image="built") == version
        build(builder, f"FROM {registry.push(image, 'missing-here')}")


def test_the_cache_targets_and_prune(builder):
    text = "FROM test AS first\nRUN head -c 9 /dev/urandom | md5sum > /r\nFROM First\nENV B=1"
    assert "into the build cache" in build(builder, text).stderr
    again = build(builder, text, "-q", name="again")
    assert (again.stdout.strip(), again.stderr) == (image_id(builder, "built"), "")
    build(builder, text, "--target", "first", name="first")
    assert "B=1" not in saved(builder, "first")[0]["config"]["Env"]
    assert flattened(builder, "first") == flattened(builder, "built")
    build(builder, text, "--no-cache", name="fresh")
    assert flattened(builder, "fresh")["r"] != flattened(builder, "built")["r"]

    assert "into the build cache" not in build(builder, "FROM fresh", name="child").stderr

    usage = builder.json("df", "--json")
    assert usage["total"] - usage["layers"] >= usage["buildCache"] > 1e6
    pruned = builder.json("prune", "--json")
    assert "build cache" in pruned["removed"] and pruned["freed"] > 1e6
    assert not os.listdir(builder.store / "build-cache")
    build(builder, "FROM built\nRUN test -s /r", name="on-top")


@pytest.mark.parametrize(
    "steps",
    [
        "COPY in/a /\nRUN cp /a /seen",
        "RUN --mount=type=bind,source=in/a,target=/a cp /a /seen",
        "RUN --mount=type=bind,target=/m cp /m/in/a /seen",
        "COPY in/a /\nFROM test\nRUN --mount=type=bind,from=first,target=/m cp /m/a /seen",
    ],
    ids=["copied", "file-mounted", "context-mounted", "stage-mounted"],
)
def test_the_cache_sees_a_changed_file(builder, steps):
    ids = []
    for content in ["1", "2", "2", "1"]:
        builder.write("context/in/a", content)
        build(builder, f"FROM test AS first\n{steps}")
        assert builder.sh("cat /seen", image="built") == content
        ids.append(image_id(builder, "built"))
    assert ids[1] == ids[2] or "from=first" in steps


def test_the_cache_sees_changed_owners_modes_and_arguments(builder):
    builder.write("context/a", "a")
    for owner, mode, place in [(5, 600, "x"), (6, 600, "x"), (6, 640, "x"), (6, 640, "y")]:
        text = f"ARG TO\nFROM test\nARG TO\nCOPY --chown={owner} --chmod={mode} a /$TO"
        build(builder, text, f"--build-arg=TO={place}")
        copied = last_layer(builder, "built")[place]
        assert (copied.uid, f"{copied.mode & 0o777:o}") == (owner, str(mode))


@pytest.mark.parametrize(
    "text, options, said",
    [
        ("", [], "has no FROM"),
        ("RUN true", [], "Dockerfile:1: expected FROM or ARG"),
        ("FROM test\rRUN true\r", [], "CR alone"),
        ("FROM test".encode("utf-16"), [], "save it as UTF-8"),
        ("ARG BASE\nFROM $BASE", [], "Dockerfile:2: '$BASE' names no image"),
        ("FROM test\nCOPY --from=b / /\nFROM test AS b\nCOPY --from=0 / /", [], "come before"),
        ("FROM test", ["--target=absent"], "no stage by that name"),
        ("FROM test", ["--gpus=all"], "--gpus all: "),
        ("\nFROM localhost:9/absent", [], "Dockerfile:2: localhost:9/absent"),
        ("FROM test\nRUNN true", [], "RUNN"),
        ("FROM test\nRUN --network=host true", [], ":2: RUN --network=host needs"),
        ("FROM test\nRUN --network=host true", ["--network=none"], ":2: RUN --network=host needs"),
        (
            "FROM test\nRUN cat <<END >/a\nEND \nUSER app",
            [],
            "Dockerfile:2: its heredoc never ends",
        ),
    ],
)
def test_what_cannot_be_built_is_named(builder, text, options, said):
    assert said in build(builder, text, *options, status=1).stderr


def test_a_missing_buildah_is_named(builder, holder):
    builder.write("context/Dockerfile", "FROM test")
    holder.sh("mount --bind /dev/null $(command -v buildah)")
    assert "apt install buildah" in builder("build", "context", status=1).stderr


def test_options_reach_the_steps(builder):
    text = "FROM test\nRUN ulimit -n; cat /etc/hosts; df -m /dev/shm"
    options = ["--ulimit=nofile=77", "--add-host=db:10.1.2.3", "--shm-size=123m", "--label=a=b,c"]
    said = build(builder, text, *options, "--network=none").stderr.split()
    assert "77" in said and "123" in said
    assert saved(builder, "built")[0]["config"]["Labels"] == {"a": "b,c"}
    assert "10.1.2.3" in build(builder, text, *options, "--no-cache").stderr


def test_secrets_and_ignored_files_stay_out(builder):
    builder.write("token", "from-a-file")
    builder.write("context/.env", "private")
    builder.write("context/.dockerignore", "\ufeff.env\r\nDockerfile\r\n")
    text = """FROM test
        COPY . /src
        RUN --mount=type=secret,id=a --mount=type=secret,id=b cat /run/secrets/* | wc -c > /n"""
    secrets = ["--secret", "id=a,src=token", "--secret", "id=b,env=TOKEN"]
    build(builder, text, *secrets, env={"TOKEN": "from-a-variable"})
    assert builder.sh("cat /n; ls -A /src", image="built").split() == ["26", ".dockerignore"]
    assert b"from-a-" not in builder("save", "built", text=False).stdout


def test_a_dockerfile_as_users_save_it(builder):
    text = """# escape=`

        arg  NAME="te"  REST=st
        from --platform=$BUILDPLATFORM ${UNSET:-$NAME}${REST} `
          # a comment within
          as Base
        SHELL ["/bin/sh", "-ec"]
        from never/needed
        FROM base
        run echo a `

            b > /ab
        FROM test
        COPY --from=2 /ab /ab
        RUN --mount=type=bind,from=BASE,target=/m ls /m/etc/shadow > /found
        HEALTHCHECK CMD true"""
    builder("build", "-t", "built", "-f", "-", ".", input="\ufeff" + text.replace("\n", "\r\n"))
    assert builder.sh("cat /ab /found", image="built") == "a b\n/m/etc/shadow\n"
    builder("prune")
    build(builder, "FROM built\nLABEL a=b", name="child")
    assert saved(builder, "child")[0]["config"]["Healthcheck"]["Test"] == ["CMD-SHELL", "true"]


def test_a_failed_or_interrupted_step_leaves_the_tag(builder):
    build(builder, "FROM test\nENV A=1")
    before, contents = image_id(builder, "built"), builder.contents()
    error = build(builder, "FROM test\nRUN touch /a\nRUN echo broken; exit 3", status=1).stderr
    assert "broken" in error and "exit status 3" in error and "no tag has moved" in error

    marker = uuid.uuid4().hex
    builder.write("context/Dockerfile", f"FROM test\nRUN echo started; sleep 99; : {marker}")
    with builder.start("build", "-t", "built", "context") as process:
        while process.stderr.readline() != "started\n":
            assert process.poll() is None
        process.send_signal(signal.SIGTERM)
        assert "ended by signal 15" in process.communicate(timeout=30)[1]
    wait_until(lambda: not is_alive(marker), "the step has ended")
    assert image_id(builder, "built") == before
    assert [
        path for path in builder.contents() if path not in contents and "cache" not in path
    ] == []


def test_under_nohup_a_build_outlasts_the_terminal(builder):
    builder.write("context/Dockerfile", "FROM test\nRUN echo started; sleep 1")
    nohup = ["nohup", builder.program]
    with builder.start("build", "context", program=nohup, start_new_session=True) as process:
        while process.stderr.readline() != "started\n":
            assert process.poll() is None
        os.killpg(process.pid, signal.SIGHUP)
        assert "Built" in process.communicate(timeout=60)[0]


GPU_STEPS = f"""
FROM gpu
RUN test ! -e /dev/nvidiactl || (nvidia-smi; cd /dev; echo nvidia*; grep -q cuda /etc/ld.so.cache)
RUN env | sort > /env
RUN test ! -e /dev/nvidiactl || mkdir -p ${{CUDA_CACHE_PATH:-~/.nv/ComputeCache}}
RUN cp /new.so {LIB}/libtrap.so.1.0 && ldconfig && rm /var/cache/ldconfig/aux-cache
RUN ln -sf libcuda.so.1 {LIB}/libcuda.so; find /etc -exec touch -h {{}} +
USER app
RUN test ! -e /dev/nvidiactl || head -c 4 {LIB}/libcuda.so.1 | tail -c 3
"""


def load_gpu_base(box):
    own = Layer().dir("usr/bin").file("new.so", (BUILD / "tests/libtrap-mock.so").read_bytes())
    own.file(f"{LIB[1:]}/libnvidia-ml.so", "the image's own").file("usr/bin/nvidia-smi", "too")
    env = ["PATH=/bin:/sbin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all", "HOSTNAME=h"]
    box.load(shell_image(PEOPLE, loader_layer(), own, Env=env), "plain")
    build(box, "FROM plain\nRUN ldconfig -X", name="gpu")


def test_steps_have_the_gpu_and_the_tree_is_that_of_a_build_with_none(any_box, holder, scratch):
    box = prepare(any_box, holder)
    make_gpu_host(holder, scratch / "host")
    del box.env["GPUBOX_SYSROOT"]
    load_gpu_base(box)
    assert "nvidia-smi here" not in build(box, GPU_STEPS, name="without").stderr
    log = build(box, GPU_STEPS, "--gpus", "device=1", name="with").stderr
    assert "nvidia-smi here\nnvidia-uvm nvidia0 nvidiactl\n" in log and "ELF" in log
    assert flattened(box, "with") == flattened(box, "without")
    assert saved(box, "with")[0]["config"]["Env"] == saved(box, "without")[0]["config"]["Env"]
    names = [member.name for layer in saved(box, "with")[1][5:] for member in layer]
    assert [name for name in names if ".wh." in name] == ["var/cache/ldconfig/.wh.aux-cache"]


def test_the_ldconfig_that_runs_after_a_step_has_no_network(builder, holder, scratch):
    Host(scratch / "host").install_mocks()
    builder.env["GPUBOX_SYSROOT"] = str(scratch / "host")
    holder.sh("ip link add outside type veth")
    load_gpu_base(builder)
    own = "printf '#!/bin/sh\\ncat /proc/net/dev > /seen' > /sbin/ldconfig"
    build(builder, f"FROM gpu\nRUN cp /new.so {LIB}/libtrap.so.1 && ldconfig && {own}", "--gpus=1")
    seen = builder.sh("cat /seen", "--gpus=none", image="built")
    assert "lo:" in seen and "outside:" not in seen


def test_a_cache_with_a_folder_of_the_steps_own_loses_only_the_driver(builder, scratch):
    Host(scratch / "host").install_mocks()
    builder.env["GPUBOX_SYSROOT"] = str(scratch / "host")
    load_gpu_base(builder)
    text = f"FROM gpu\nRUN mkdir /own; cp {LIB}/libc.so.6 /own; ldconfig /own; ldconfig -p"
    assert "libcuda.so.1" in build(builder, text, "--gpus", "all").stderr
    listed = builder.sh(
        "ldconfig -p; cat /var/cache/ldconfig/*", "--gpus=none", image="built", errors="replace"
    )
    assert "/own/libc.so.6" in listed and "cuda" not in listed
    assert not [name for name in last_layer(builder, "built") if "cuda" in name]


def test_a_killed_build_leaves_no_step_and_no_mount(any_box, holder):
    box, marker = prepare(any_box, holder), uuid.uuid4().hex
    box.write("context/Dockerfile", f"FROM test\nRUN echo started; sleep 99; : {marker}")
    with box.start("build", "context", stderr=subprocess.STDOUT) as process:
        while process.stdout.readline() != "started\n":
            assert process.poll() is None
        process.kill()
    wait_until(lambda: not is_alive(marker), "the step has ended")
    assert str(box.store) not in holder.sh("cat /proc/mounts")
    build(box, "FROM test\nRUN true")


def test_the_cache_sees_the_arguments_of_settings_and_keeps_no_label(builder):
    builder.write("context/a", "a")
    text = """FROM test AS first
        ARG V={default}
        ENV E=$V
        FROM first
        ARG N
        LABEL l=$N
        WORKDIR /w$N
        EXPOSE 8$N
        VOLUME ["/v$N"]
        USER $N"""
    for default, n, options in [(1, 1, ["--label=x=$y"]), (1, 1, []), (1, 2, []), (2, 2, [])]:
        build(builder, text.format(default=default), f"--build-arg=N={n}", *options)
        config = saved(builder, "built")[0]["config"]
        assert config["Labels"] == {"l": str(n), **({"x": "$y"} if options else {})}
        assert config["Env"][-1] == f"E={default}" and config["User"] == str(n)
        assert (config["WorkingDir"], list(config["Volumes"])) == (f"/w{n}", [f"/v{n}"])
        assert list(config["ExposedPorts"]) == [f"8{n}/tcp"]
    for n in [5, 6]:
        build(builder, "FROM test\nARG N\nCOPY --chown=$N a /", f"--build-arg=N={n}")
        assert last_layer(builder, "built")["a"].uid == n


def test_a_mounted_context_lacks_what_is_ignored_and_comes_to_no_harm(any_box, holder):
    box = prepare(any_box, holder)
    for name in ["in/a", "in/.env"]:
        box.write(f"context/{name}", "kept")
    text = """FROM test
        RUN --mount=type=bind,source=in,target=/m,rw ls -A /m > /seen; rm /m/a; touch /m/new
        FROM test
        COPY --from=0 /seen /
        USER app
        RUN --mount=target=/m grep kept /m/in/a"""
    for ignored, seen in [("", [".env", "a"]), ("**/.env", ["a"])]:
        box.write("context/.dockerignore", ignored)
        build(box, text)
        assert box.sh("cat /seen", image="built").split() == seen
        assert sorted(os.listdir(box.home / "context/in")) == [".env", "a"]


def test_what_a_step_writes_into_a_volume_stays(builder):
    builder.load(shell_image(Layer().dir("old"), Volumes={"/old": {}}), "base")
    text = """FROM base
        ENV D=/new
        VOLUME $D /other
        VOLUME ["/a b"]
        RUN mkdir -p $D; echo 1 > /old/f; echo 2 > $D/f"""
    build(builder, text)
    build(builder, "FROM built\nRUN cat /old/f /new/f > /new/both", name="child")
    assert builder.sh("cat /new/both", image="child") == "1\n2\n"
    config = saved(builder, "child")[0]["config"]
    assert set(config["Volumes"]) == {"/old", "/new", "/other", "/a b"} and not config["Labels"]


def test_heredocs_and_copy_link(builder):
    builder.write("context/a", "linked\n")
    text = r"""FROM test AS first
RUN cat << EOF > /out
8
EOF
FROM first
ARG WORD=word
RUN --mount=type=tmpfs,target=/t <<EOF
# it's a comment
printf '%s\n' "$WORD" \
    two >> /out
EOF
COPY --link --chmod=600 a /a
RUN cat /a - <<-'END' >> /out
	from os import $path \n
	END
RUN <<EOF
#!/bin/awk -f
BEGIN { print "it's awk" >> "/out" }
EOF
"""
    build(builder, text.replace("\n", "\r\n"))
    said = ["8", "word", "two", "linked", r"from os import $path \n", "it's awk"]
    assert builder.sh("cat /out", image="built").splitlines() == said


@pytest.mark.parametrize("version", ["1.33.7", "1.39.3"], ids=["ubuntu-24.04", "debian-13"])
def test_heredocs_run_where_buildahs_own_are_missing_or_cached_wrongly(builder, version):
    script = f"""#!/bin/sh
        case $* in *--version) exec echo buildah version {version};; esac
        exec {shutil.which("buildah")} "$@" """
    builder.write("bin/buildah", script).chmod(0o755)
    builder.env["PATH"] = f"{builder.home}/bin:{builder.env['PATH']}"
    for word in ["old", "new"]:
        build(builder, f"FROM test\nARG A=1\nRUN <<EOF\necho {word} > /word\nEOF")
        assert builder.sh("cat /word", image="built") == f"{word}\n"


def test_a_heredoc_that_buildah_cannot_read_is_named(builder):
    version = subprocess.check_output(["buildah", "--version"], text=True).split()[2]
    if [int(part) for part in version.split(".")[:2]] >= [1, 36]:
        pytest.skip("this Buildah reads heredocs")
    error = build(builder, "FROM test\nCOPY <<EOF /a\ntext\nEOF", status=1).stderr
    assert "Dockerfile:2: this heredoc needs Buildah 1.36" in error
    build(
        builder, "FROM test\nRUN test $(( 1 << 3 )) = $((1 <<3))\nFROM test\nCOPY --from=0 /etc /"
    )


def test_a_build_holds_its_free_gpu_and_shows_no_argument_of_the_environment(builder, scratch):
    Host(scratch / "host").install_mocks()
    builder.env["GPUBOX_SYSROOT"] = str(scratch / "host")
    token = uuid.uuid4().hex
    builder.write("context/Dockerfile", "FROM test\nARG T\nRUN ls /dev/nvidia0; echo $T; sleep 99")
    options = ["--gpus=free,capabilities=compute", "--build-arg=T", "context"]
    with builder.start("build", *options, env={"T": token}) as process:
        while (line := process.stderr.readline()) != "/dev/nvidia0\n":
            assert line
        assert process.stderr.readline() == f"{token}\n"
        is_listed = is_alive(token)
        with builder.start("run", "--rm", "--network=none", "--gpus=free", "test", "true") as other:
            status = other.wait(30)
        process.terminate()
    assert (is_listed, status) == (False, 125)
    builder.sh("true", "--gpus=free")


def test_a_proxys_login_goes_in_only_if_it_is_named_and_never_into_the_image(builder):
    text = "FROM test\nARG OTHER=1\nRUN echo got:$https_proxy:$no_proxy:"
    env = {"https_proxy": "http://me:secret@127.0.0.1:9", "no_proxy": "lab.test"}
    env |= {"all_proxy": "socks5://127.0.0.1:9", "ALL_PROXY": env["https_proxy"]}
    log = build(builder, text, env=env).stderr
    assert "all_proxy" not in log.lower()
    assert "got::lab.test:" in log and "'--build-arg https_proxy'" in log
    log = build(builder, text, "--no-cache", "--build-arg=https_proxy", env=env).stderr
    assert f"got:{env['https_proxy']}:lab.test:" in log
    config = json.dumps(saved(builder, "built")[0])
    assert "secret" not in config and "lab.test" not in config


def test_a_user_with_no_account_cannot_build_but_can_prune(box, holder):
    box.enter(holder)
    assert "unknown userid" in build(box, "FROM scratch\nENV A=1", status=1).stderr
    assert box("df").stderr == ""
    box("prune")
    assert not os.listdir(box.store / "build-cache")
