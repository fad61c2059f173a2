#!/bin/sh
# Builds the default sandbox image, as `openclaw sandbox build` does. Arguments go to `docker build`.
set -eu
cd "$(dirname "$0")/docker/sandbox"
docker build --tag openclaw-sandbox:bookworm-slim "$@" .
