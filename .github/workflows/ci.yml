name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: gcc:16
      # The tests make namespaces, mounts and cgroups, and overlayfs cannot lie on overlayfs.
      options: --privileged --init --volume /tmp --volume /var/tmp
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
