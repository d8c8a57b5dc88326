"""gpubox on a real pty."""

import fcntl
import os
import pty
import select
import struct
import termios


class Terminal:
    def __init__(self, box, *arguments, size=(30, 100)):
        self.master, self.slave = pty.openpty()
        self.resize(*size)
        self.settings = termios.tcgetattr(self.slave)
        self.screen = b""
        self.process = box.start(
            *arguments,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        while text.encode() not in self.screen:
            assert select.select([self.master], [], [], 20)[0], self.screen
            self.screen += os.read(self.master, 4096)
        self.screen = self.screen.split(text.encode(), 1)[1]

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)
