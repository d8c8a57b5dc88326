"""A real docker-registry on loopback. Images are put straight into its storage."""

import json
import os
import socket
import subprocess

from support.box import wait_until
from support.images import digest_of

PASSWORD = "pass:wörd"  # of the user "me"
HTPASSWD = "me:$2b$04$.c6Ux12bE00RPyoQHQTXG.WXqAyW784YA/S2xLOzIw6e6dJX8uqrG\n"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Registry:
    """`settings` are added to its configuration; `http` to that section. It may run in the
    Namespaces `holder`."""

    def __init__(self, directory, http=None, holder=None, **settings):
        self.root = directory / "docker/registry/v2"
        self.port = free_port()
        self.host = f"localhost:{self.port}"
        directory.mkdir(parents=True, exist_ok=True)
        config = directory / f"config-{self.port}.yml"
        config.write_text(
            json.dumps(
                {
                    "version": "0.1",
                    "log": {"level": "error", "accesslog": {"disabled": True}},
                    "storage": {"filesystem": {"rootdirectory": str(directory)}},
                    "http": {"addr": f"127.0.0.1:{self.port}", **(http or {})},
                    **settings,
                }
            )
        )
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        prefix = holder.prefix if holder else []
        self.process = subprocess.Popen([*prefix, "docker-registry", "serve", config], **quiet)
        wait_until(
            lambda: (
                holder.sh(f"ss -Hltn sport = {self.port}") if holder else is_listening(self.port)
            ),
            "the registry listens",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def blob_path(self, digest):
        path = self.root / "blobs/sha256" / digest[7:9] / digest[7:] / "data"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def link(self, repository, folder, digest):
        path = self.root / "repositories" / repository / folder / "link"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(digest)

    def add_blob(self, repository, data):
        self.blob_path(digest_of(data)).write_bytes(data)
        self.link(repository, f"_layers/sha256/{digest_of(data)[7:]}", digest_of(data))

    def add_blob_file(self, repository, path, digest):
        if not self.blob_path(digest).exists():
            os.link(path, self.blob_path(digest))
        self.link(repository, f"_layers/sha256/{digest[7:]}", digest)

    def manifest(self, name):
        """What a tag stands for, or None."""
        repository, _, tag = name.partition(":")
        link = (
            self.root / f"repositories/{repository}/_manifests/tags/{tag or 'latest'}/current/link"
        )
        return self.blob_path(link.read_text()).read_bytes() if link.exists() else None

    def add_manifest(self, name, manifest):
        """Returns the name to pull."""
        repository, _, tag = name.partition(":")
        digest = digest_of(manifest)
        self.blob_path(digest).write_bytes(manifest)
        self.link(repository, f"_manifests/revisions/sha256/{digest[7:]}", digest)
        self.link(repository, f"_manifests/tags/{tag or 'latest'}/current", digest)
        return f"{self.host}/{repository}:{tag or 'latest'}"

    def push(self, image, name):
        """Adds a support.images.Image, and returns the name to pull."""
        for blob in [image.config, *image.layers]:
            self.add_blob(name.partition(":")[0], blob)
        return self.add_manifest(name, image.manifest)


def make_certificate(directory):
    """Returns the paths of a certificate for localhost, and of its key."""
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        " -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem".split(),
        cwd=directory,
        capture_output=True,
        check=True,
    )
    return directory / "cert.pem", directory / "key.pem"


def private_registry(directory, holder=None):
    """One with TLS and a password. Its certificate is the file `ca`."""
    certificate, key = make_certificate(directory)
    (directory / "htpasswd").write_text(HTPASSWD)
    tls = {"tls": {"certificate": str(certificate), "key": str(key)}}
    auth = {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}}
    registry = Registry(directory, tls, holder, auth=auth)
    registry.ca = certificate
    return registry
