#!/bin/sh
# Builds the sandbox image with common tools, as `openclaw sandbox build common` does. Arguments go
# to `docker build`.
set -eu
cd "$(dirname "$0")"
docker image inspect openclaw-sandbox:bookworm-slim >/dev/null 2>&1 || ./sandbox-setup.sh "$@"
docker build --tag openclaw-sandbox-common:bookworm-slim --file docker/sandbox/Dockerfile.common "$@" docker/sandbox
echo 'To use it, set agents.defaults.sandbox.docker.image to "openclaw-sandbox-common:bookworm-slim".'
