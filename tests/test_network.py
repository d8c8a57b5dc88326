"""A machine and a neighbour on a LAN of their own, each in its own network namespace."""

import shutil
import subprocess
import sys

import pytest
from support.box import is_alive, wait_until
from support.building import enter_builder
from support.engines import need
from support.images import shell_image

MACHINE, NEIGHBOUR = "10.9.0.2", "10.9.0.1"
# Answers every query with 10.9.0.1.
RESOLVER = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind((sys.argv[1], 53))
print(flush=True)
while True:
    query, client = server.recvfrom(512)
    answer = bytes.fromhex("c00c 0001 0001 00000001 0004 0a090001")
    counts = bytes.fromhex("8180 0001 0001 0000 0000")
    server.sendto(query[:2] + counts + query[12:] + answer, client)
"""
LISTENER = """
import socket, sys
server = socket.create_server((sys.argv[1], 7000))
print(flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")
"""


class Lan:
    def __init__(self, box, machine, neighbour):
        self.box, self.machine, self.neighbour = box, machine, neighbour
        self.processes = []
        resolvers = box.write("resolv.conf", "nameserver 127.0.0.53\n")
        machine.sh(f"""
            ip link add lan type veth peer name lan netns {neighbour.process.pid}
            ip address add {MACHINE}/24 dev lan; ip link set lan up
            ip route add default via {NEIGHBOUR}
            mount -t tmpfs net /dev/net; mknod -m 666 /dev/net/tun c 10 200
            mount --bind {resolvers} /etc/resolv.conf""")
        neighbour.sh(f"ip address add {NEIGHBOUR}/24 dev lan; ip link set lan up")
        box.load(shell_image())
        box.enter(machine)

    def keep(self, process):
        self.processes.append(process)
        assert process.stdout.readline()
        return process

    def serve(self, holder, code, *arguments):
        command = [*holder.prefix, sys.executable, "-c", code, *arguments]
        self.keep(subprocess.Popen(command, stdout=subprocess.PIPE))

    def run(self, script, *options, **keywords):
        return self.box("run", "--rm", *options, "test", "sh", "-c", script, **keywords)

    def start_greeters(self, *options):
        script = "for p in 80 8000; do nc -ll -p $p -e echo $p & done; "
        script += "until [ $(netstat -lt | wc -l) = 4 ]; do sleep 0.01; done; echo; wait"
        return self.keep(self.box.start("run", "--rm", *options, "test", "sh", "-c", script))


def greeting(holder, address, port):
    return holder.sh(
        f"sleep 0.3 | busybox nc -w 5 {address} {port} 2>/dev/null || echo closed"
    ).strip()


@pytest.fixture
def lan(any_box, namespaces):
    if not shutil.which("pasta"):
        pytest.skip("needs pasta")
    made = Lan(any_box, namespaces(), namespaces())
    yield made
    for process in made.processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("resolver", ["127.0.0.53", NEIGHBOUR])
def test_outbound_connections_and_dns(lan, resolver):
    lan.box.write("resolv.conf", f"nameserver {resolver}\nsearch lab.test\n")
    lan.serve(lan.neighbour, LISTENER, NEIGHBOUR)
    lan.serve(lan.neighbour if resolver == NEIGHBOUR else lan.machine, RESOLVER, resolver)
    script = "nslookup -type=a neighbour.test | grep -o 10.9.0.1; sleep 1 | nc 10.9.0.1 7000"
    result = lan.run(script + "; grep -c lab.test /etc/resolv.conf")
    assert (result.stdout, result.stderr) == ("10.9.0.1\nhello1\n", "")


def test_only_published_ports_are_open(lan):
    lan.start_greeters("-p", "8080:80", "-p", "127.0.0.1:9000:8000")
    assert greeting(lan.neighbour, MACHINE, 8080) == "80"
    assert greeting(lan.machine, "127.0.0.1", 9000) == "8000"
    for port in [80, 8000, 9000]:
        assert greeting(lan.neighbour, MACHINE, port) == "closed"
    assert "port 8080" in lan.run("true", "-p", "8080:1", status=125).stderr


def test_with_nothing_published_nothing_listens(lan):
    lan.start_greeters()
    assert greeting(lan.neighbour, MACHINE, 8000) == "closed"
    assert lan.machine.sh("sleep 1.2; ss -Hltu") == ""  # pasta looks for new ports every second


def test_the_hosts_loopback_is_out_of_reach_unless_the_network_is_the_hosts(lan):
    lan.serve(lan.machine, LISTENER, "127.0.0.1")
    addresses = f"127.0.0.1 {MACHINE} {NEIGHBOUR} 169.254.1.1"
    script = f"for a in {addresses}; do sleep 0.3 | nc -w 1 $a 7000; done; true"
    assert lan.run(script).stdout == ""
    assert lan.run(script, "--network=host").stdout == "hello"


@pytest.mark.full
def test_a_builds_steps_have_a_private_network(lan):
    need("buildah", "runc", "newuidmap")
    enter_builder(lan.box, lan.machine)
    lan.machine.sh(f"mount --bind {lan.box.home}/resolv.conf /etc/resolv.conf")
    lan.serve(lan.machine, LISTENER, "127.0.0.1")
    lan.serve(lan.neighbour, LISTENER, NEIGHBOUR)
    lan.serve(lan.machine, RESOLVER, "127.0.0.53")
    script = "nslookup -type=a -timeout=1 neighbour.test | grep -o 10.9.0.1; "
    script += f"for a in 127.0.0.1 {NEIGHBOUR}; do echo $(sleep 0.3 | nc -w 1 $a 7000)@$a; done"
    lan.box.write("context/Dockerfile", f"FROM test\nRUN ({script}) > /heard\n")

    def build(*options):
        log = lan.box("build", "--no-cache", "-t", "made", *options, "context").stderr
        return lan.box.sh("cat /heard", image="made").split(), "loopback only" in log

    assert build() == ([NEIGHBOUR, "@127.0.0.1", f"hello@{NEIGHBOUR}"], False)
    wait_until(lambda: not is_alive("--no-netns-quit"), "pasta is gone", seconds=60)
    assert build("--network=host") == ([NEIGHBOUR, "hello@127.0.0.1", f"hello@{NEIGHBOUR}"], False)
    assert build("--network=none") == (["@127.0.0.1", f"@{NEIGHBOUR}"], False)
    lan.machine.sh("rm /dev/net/tun")
    assert build() == (["@127.0.0.1", f"@{NEIGHBOUR}"], True)


@pytest.mark.full
def test_a_steps_pasta_ends_with_the_step_since_a_newer_buildah_waits_for_it(lan):
    need("buildah", "runc", "newuidmap")
    box = enter_builder(lan.box, lan.machine)
    before = {
        "pasta": f"echo $$ > {box.home}/pid",
        "runc": f"""case $* in *delete*)
            file=/proc/$(cat {box.home}/pid)/cmdline
            timeout 10 sh -c "while grep -qs pasta $file; do sleep 0.01; done"
            echo $? > {box.home}/status;; esac""",
    }
    for name, script in before.items():
        box.write(f"bin/{name}", f'#!/bin/sh\n{script}\nexec {shutil.which(name)} "$@"').chmod(
            0o755
        )
    box.write("context/Dockerfile", "FROM test\nRUN ip link show lan")
    box("build", "context", env={"PATH": f"{box.home}/bin:{box.env['PATH']}"})
    assert (box.home / "status").read_text() == "0\n"


def test_pasta_dies_with_gpubox(lan):
    port = 20000 + lan.machine.process.pid % 9999
    lan.start_greeters("-p", f"{port}:80").kill()
    wait_until(lambda: lan.machine.sh("ss -Hlt") == "", "the ports are free")
    wait_until(lambda: not is_alive(f"{port}-{port}:80"), "pasta is gone")


def test_where_pasta_cannot_run_there_is_loopback_and_one_line(lan):
    lan.machine.sh("rm /dev/net/tun")
    result = lan.run("ls /sys/class/net | grep -c lan; ping -c 1 $(hostname) >/dev/null")
    assert result.stdout == "0\n"
    assert result.stderr.count("\n") == 1 and "modprobe tun" in result.stderr
    assert "cannot publish" in lan.run("true", "-p", "8080:80", status=125).stderr


def test_host_names(shell):
    options = ["-h", "node1", "--add-host", "store:10.1.2.3"]
    assert shell.sh("hostname; grep store /etc/hosts", *options) == "node1\n10.1.2.3\tstore\n"
