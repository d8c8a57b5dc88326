#!/usr/bin/python3
"""nvidia-cuda-mps-control for the made-up hosts. With -f it is the daemon, which writes its
variables and the commands that it gets to its log. MOCK_MPS=deaf makes one that no client reaches,
and MOCK_MPS=broken one that does not start."""

import os
import socket
import sys

address = os.path.join(os.environ["CUDA_MPS_PIPE_DIRECTORY"], "control")
connection = socket.socket(socket.AF_UNIX)
if sys.argv[1:] != ["-f"]:
    if connection.connect_ex(address):
        sys.exit(1)
    connection.sendall(sys.stdin.buffer.read())
    connection.shutdown(socket.SHUT_WR)
    print(connection.makefile().read(), end="")
    sys.exit(0)

if os.environ.get("MOCK_MPS") == "broken":
    sys.exit(1)
connection.bind(address)
connection.listen()
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
while True:
    with connection.accept()[0] as client:
        for command in client.makefile():
            print(command, end="", flush=True)
            if command == "quit\n":
                sys.exit(0)
            if command.startswith("get_default"):
                client.sendall(b"2G\n")
            if command == "get_server_list\n" and os.environ.get("MOCK_MPS") != "deaf":
                client.sendall(b"4242\n")
