"""A real docker-registry on loopback. Images are put straight into its storage."""

import json
import os
import socket
import subprocess

from support.box import wait_until
from support.images import digest_of


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Registry:
    """`settings` are added to its configuration; `http` to that section."""

    def __init__(self, directory, http=None, **settings):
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
        self.process = subprocess.Popen(["docker-registry", "serve", config], **quiet)
        wait_until(lambda: is_listening(self.port), "the registry listens")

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
