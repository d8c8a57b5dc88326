"""A slow link: a TCP relay on loopback that holds back what the server sends."""

import contextlib
import socket
import threading
import time


class Pace:
    """A token bucket that can save up no more than a few milliseconds."""

    def __init__(self, bytes_per_second: float) -> None:
        self.rate = bytes_per_second
        self.lock = threading.Lock()
        self.free_at = 0.0

    def wait(self, size: int) -> None:
        with self.lock:
            now = time.monotonic()
            self.free_at = until = max(self.free_at, now - 0.005) + size / self.rate
        time.sleep(max(0.0, until - now))


class Link:
    def __init__(self, server_port: int, total: float = 1e12, each: float = 1e12) -> None:
        self.server_port = server_port
        self.total = Pace(total)
        self.each = each
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection(("127.0.0.1", self.server_port))
            # Small buffers, or a client could bank seconds of the link while it is busy.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            paces = [Pace(self.each), self.total]
            threading.Thread(target=self.copy, args=(client, server, []), daemon=True).start()
            threading.Thread(target=self.copy, args=(server, client, paces), daemon=True).start()

    @staticmethod
    def copy(source: socket.socket, target: socket.socket, paces: list[Pace]) -> None:
        space = memoryview(bytearray(256 << 10))
        with contextlib.suppress(OSError):
            while size := source.recv_into(space):
                for pace in paces:
                    pace.wait(size)
                target.sendall(space[:size])
            target.shutdown(socket.SHUT_WR)
