"""A server in front of the real registry, for what that cannot do: tokens, redirects and faults."""

import contextlib
import http.client
import http.server
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        front = self.server.front
        url = urllib.parse.urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.route = url.path
        self.query = dict(urllib.parse.parse_qsl(url.query or form))
        self.is_blob = "/blobs/" in url.path
        front.requests.append((url.path, dict(self.headers)))
        if not (front.intercept and front.intercept(self)):
            self.forward()

    do_POST = do_GET

    def answer(self, status, body=b"", cut=None, **headers):
        """With `cut`, only so many bytes are sent, and the connection is then dropped."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.server.front.sent.append((self.route, len(body[:cut])))
        self.wfile.write(body[:cut])
        self.close_connection = cut is not None
        return True

    def forward(self, ranges=True, cut=None, change=lambda body: body):
        wanted = ["Accept", "Range"] if ranges else ["Accept"]
        headers = {name: self.headers[name] for name in wanted if name in self.headers}
        with contextlib.closing(http.client.HTTPConnection(self.server.front.upstream)) as registry:
            registry.request("GET", self.route, headers=headers)
            response = registry.getresponse()
            passed = {
                k: v for k, v in response.getheaders() if k in ("Content-Range", "Content-Type")
            }
            return self.answer(response.status, change(response.read()), cut, **passed)


class Front:
    """`intercept(request)` returns true if it has answered the request."""

    def __init__(self, registry, intercept=None, tls=None):
        self.upstream = registry.host
        self.intercept = intercept
        self.requests, self.sent = [], []
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket.listen(256)
        self.server.front = self
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.host = f"localhost:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def bytes_sent(self, digest):
        return sum(size for path, size in self.sent if path.endswith(digest))

    def close(self):
        self.server.shutdown()
        self.server.server_close()
