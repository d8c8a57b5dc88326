"""Broken connections, kills, full disks and power cuts never leave a damaged layer that counts."""

import itertools
import random
import shutil
import subprocess
import time

import pytest
from support.box import BUILD, is_alive, wait_until
from support.images import Image, Layer, digest_of, shell_image

MIB = 1 << 20


@pytest.fixture(scope="module")
def large(registry):
    """An image with a small layer and one that comes in several parts."""
    chance, layer = random.Random(0), Layer()
    for number in range(20):
        layer.file(f"large/{number}", chance.randbytes(MIB).hex())
    image = Image(Layer().file("small", "small"), layer)
    image.digest, image.size = digest_of(image.layers[1]), len(image.layers[1])
    registry.push(image, "large")
    return image


def on_large(image, fault, times=None):
    """Applies `fault` to the requests for the large layer whose numbers are in `times`."""
    counter = itertools.count()

    def intercept(request):
        hit = request.route.endswith(image.digest) and (times is None or next(counter) in times)
        return hit and fault(request)

    return intercept


def pull_and_verify(box, server, **options):
    box("pull", f"{server.host}/large", **options)
    box("verify")


@pytest.mark.parametrize("threads", [1, 8])
def test_a_large_blob_comes_by_ranges_exactly_once(box, front, large, threads):
    server = front(lambda request: time.sleep(0.02))
    pull_and_verify(box, server, env={"GPUBOX_THREADS": threads})
    assert sum("Range" in headers for _, headers in server.requests) > 3
    assert server.bytes_sent(large.digest) == large.size


def test_dropped_connections_resume_where_they_stopped(box, front, large):
    server = front(on_large(large, lambda request: request.forward(cut=700_001), {0, 1, 3, 4}))
    pull_and_verify(box, server)
    assert server.bytes_sent(large.digest) == large.size


def test_a_stalled_connection_is_given_up(box, front, large):
    def stall(request):
        request.forward(cut=5000)
        return request.rfile.read(1) == b""

    box.write(".config/gpubox/registries.json", '{"stall-seconds": 2}')
    server = front(on_large(large, stall, {1}))
    pull_and_verify(box, server)
    assert any(
        headers.get("Range", "").split("-")[0].endswith(str(n * MIB + 5000))
        for _, headers in server.requests
        for n in range(24)
    )


def test_429_waits_as_long_as_it_is_told(box, front, large):
    times = []

    def limit(request):
        times.append(time.monotonic())
        return len(times) == 1 and request.answer(429, Retry_After=1)

    pull_and_verify(box, front(limit))
    assert times[1] - times[0] >= 1


def test_a_long_retry_after_is_reported_not_sat_out(box, front):
    body = b'{"errors": [{"message": "pull rate limit\\u001b[2J"}]}'
    server = front(lambda request: request.answer(429, body, Retry_After=21600))
    message = box("pull", f"{server.host}/a", status=1).stderr
    assert "pull rate limit" in message and "360 minutes" in message and "\033" not in message


@pytest.mark.parametrize("status", [500, 502, 503])
def test_server_errors_are_tried_again(box, front, large, status):
    pull_and_verify(box, front(on_large(large, lambda request: request.answer(status), {0, 1, 4})))


@pytest.mark.parametrize("times", [None, {2, 3}], ids=["always", "sometimes"])
def test_a_server_that_ignores_range(box, front, large, times):
    server = front(on_large(large, lambda request: request.forward(ranges=False), times))
    pull_and_verify(box, server)
    assert times or server.bytes_sent(large.digest) == large.size


def test_a_server_that_ignores_range_and_drops(box, front, large):
    cuts = iter([5 * MIB + 1, 2 * MIB])
    pull_and_verify(box, front(on_large(large, lambda r: r.forward(False, next(cuts, None)))))


def test_a_signed_url_that_expires_is_asked_for_again(box, front, large):
    uses, signatures = {}, itertools.count()

    def check_signature(request):
        uses[request.query["s"]] = uses.get(request.query["s"], 0) + 1
        return uses[request.query["s"]] > 2 and request.answer(403)

    storage = front(check_signature)

    def redirect(request):
        return request.answer(
            307, Location=f"http://{storage.host}{request.route}?s={next(signatures)}"
        )

    pull_and_verify(box, front(on_large(large, redirect)))
    assert max(uses.values()) == 3


def test_32_pulls_at_once_download_each_layer_once(box, front, large):
    server = front()
    pulls = [box.start("pull", "-q", f"{server.host}/large") for _ in range(32)]
    assert [pull.communicate()[1] for pull in pulls] == [""] * 32
    assert server.bytes_sent(large.digest) == large.size
    box("verify")


def test_finished_layers_outlive_a_kill_and_a_waiting_pull_takes_over(box, front, large):
    small = digest_of(large.layers[0])
    server = front(on_large(large, lambda request: request.rfile.read(1) == b"", {0}))
    with box.start("pull", f"{server.host}/large") as first:
        wait_until((box.store / "layers" / small[7:]).exists, "the small layer is there")
        wait_until(lambda: any(large.digest in path for path, _ in server.requests), "it stalls")
        box("prune")
        with box.start("pull", f"{server.host}/large") as second:
            first.kill()
            assert second.wait() == 0
    assert server.bytes_sent(small) == len(large.layers[0])
    box("verify")


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.full)])
def test_pulls_killed_at_random_points(box, registry, large, kills):
    name, chance = f"{registry.host}/large", random.Random(kills)
    start = time.monotonic()
    box("pull", name)
    seconds, killed = time.monotonic() - start, 0
    while killed < kills:
        if box("images", "-q").stdout:
            box("rmi", *box("images", "-q").stdout.split())
        elif chance.random() < 0.5:
            box("prune")
        with box.start("pull", name, env={"GPUBOX_THREADS": chance.choice([1, 6])}) as pull:
            time.sleep(chance.random() * seconds)
            pull.kill()
        killed += pull.returncode < 0
        box("verify")
    box("pull", name)
    box("verify")
    assert not [item for item in box.contents() if item.startswith("drafts/")]


def test_a_full_disk(box, namespaces, large):
    holder = namespaces()
    holder.sh(f"mkdir {box.store}; mount -t tmpfs -o size=30m,uid={box.uid} store {box.store}")
    box.enter(holder)
    archive = box.write("large.tar", large.archive("large"))
    message = box("load", "-i", archive, status=1).stderr
    assert "No space left" in message and "gpubox prune" in message
    box("verify")
    assert int(holder.sh(f"du -sm {box.store}").split()[0]) <= 1
    holder.sh(f"mount -o remount,size=60m {box.store}")
    box("load", "-i", archive)
    box("verify")


def cut_the_power(box):
    """Turns each mark into one of an earlier boot, as if the sync had never ended."""
    items = [*box.store.glob("layers/*"), *box.store.glob("images/*")]
    for item in items:
        wait_until((item / "synced").exists, "the store is synced", seconds=120)
        (item / "synced").rename(item / "boot-00000000-0000-0000-0000-000000000000")


def test_after_a_power_cut_unsynced_layers_are_pulled_again(box, registry):
    name = registry.push(shell_image(Layer().file("mark", "whole")), "power")
    box("pull", name)
    cut_the_power(box)
    next(box.store.glob("layers/*/tree/mark")).write_text("")
    assert "power cut" in box("run", "--pull=never", name, "true", status=125).stderr
    assert box.sh("cat /mark", image=name) == "whole"
    box("verify")


def test_after_a_power_cut_verify_rescues_a_loaded_image(shell):
    cut_the_power(shell)
    assert "gpubox verify" in shell("run", "test", "true", status=125).stderr
    shell("verify")
    assert shell.sh("echo back") == "back\n"


@pytest.mark.full
def test_the_pipeline_under_threadsanitizer(box, front, large):
    build = BUILD.parent / "threads"
    if not (build / "gpubox-tools").exists():
        pytest.skip("needs the ThreadSanitizer build of `make test-full`")
    # ThreadSanitizer of GCC 12 cannot cope with every kernel's address randomisation.
    fixed = ["setarch", "--addr-no-randomize"]
    subprocess.run([*fixed, build / "tests/unit-gzip"], check=True, capture_output=True)
    box.prefix, box.program = fixed, shutil.copy(build / "gpubox-tools", box.home)
    box.env["GPUBOX_THREADS"] = 8
    server = front(on_large(large, lambda request: request.forward(cut=99_999), {2}))
    pull_and_verify(box, server)
    box("save", "-o", "saved.tar", f"{server.host}/large")
    box.env["GPUBOX_STORE"] = box.home / "other"
    box("load", input=(box.home / "saved.tar").read_bytes())
    broken = front(on_large(large, lambda request: request.forward(change=lambda b: b[::-1]), {3}))
    box("pull", f"{broken.host}/large", status=1)


def test_the_pull_of_a_killed_run_ends_too(box, front, large):
    server = front(lambda request: request.is_blob and time.sleep(30))
    with box.start("run", f"{server.host}/large") as run:
        wait_until(lambda: any("/blobs/" in path for path, _ in server.requests), "it pulls")
        run.kill()
    wait_until(lambda: not is_alive(f"{server.host}/large"), "the pull is gone", 5)
