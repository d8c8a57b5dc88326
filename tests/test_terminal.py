"""-t: a real pty, with raw input and resizing."""

import termios

import pytest
from support.terminal import Terminal


@pytest.fixture
def terminal(shell):
    made = []
    yield (
        lambda *arguments: (
            made.append(Terminal(shell, "run", "--rm", "--net=none", *arguments)) or made[-1]
        )
    )
    for one in made:
        one.close()


def test_an_interactive_shell(terminal):
    screen = terminal("-it", "test", "sh")
    screen.expect("# ")
    screen.type("echo $(tty) $TERM $(stty size)\r")
    screen.expect("/dev/pts/0 xterm 30 100")
    screen.resize(40, 120)
    screen.type("until stty size | grep 40; do sleep 0.1; done\r")
    screen.expect("40 120")
    screen.type("sh -c 'echo $((6 * 7)); exec sleep 600'\r")
    screen.expect("42\r\n")
    screen.type("\x03")
    screen.expect("# ")
    screen.type("exit $?\r")
    assert screen.process.wait(20) == 130
    assert termios.tcgetattr(screen.slave) == screen.settings


def test_without_t_ctrl_c_reaches_the_whole_job_and_the_terminal_is_not_its_own(terminal):
    script = "(: < /dev/tty) 2>/dev/null || sh -c 'echo ready; exec sleep 600'; exit 1"
    screen = terminal("test", "sh", "-c", script)
    screen.expect("ready")
    screen.type("\x03")
    assert screen.process.wait(20) == 130


def test_all_output_arrives_through_a_pty(shell):
    assert shell.sh("seq 100000", "-t").split() == [str(n) for n in range(1, 100001)]
