#!/bin/sh
# Runs Clawbridge itself in a container. Afterwards: docker exec -i clawbridge openclaw run -- ls
#
#   OPENCLAW_SANDBOX         1, true, yes or on: give it the engine's socket, so that it can start
#                            sandboxes beside itself. That is as good as root on the engine's host.
#   OPENCLAW_DOCKER_SOCKET   that socket (default: from DOCKER_HOST, else /var/run/docker.sock)
#   OPENCLAW_STATE_DIR       default ~/.openclaw
#   OPENCLAW_WORKSPACE_DIR   default $OPENCLAW_STATE_DIR/workspace
#   OPENCLAW_CONTAINER       the container's name (default clawbridge)
#   OPENCLAW_BINARY          a static Linux build (default: made by scripts/build)
#   OPENCLAW_BASE_IMAGE      default openclaw-sandbox:bookworm-slim, built if it is missing
set -eu

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

scripts=$(cd "$(dirname "$0")/.." && pwd)
name=${OPENCLAW_CONTAINER:-clawbridge}
default_image=openclaw-sandbox:bookworm-slim
base=${OPENCLAW_BASE_IMAGE:-$default_image}

case $(printf %s "${OPENCLAW_SANDBOX:-}" | tr '[:upper:]' '[:lower:]') in
1 | true | yes | on) sandbox=true ;;
'' | 0 | false | no | off) sandbox=false ;;
*) fail "OPENCLAW_SANDBOX is '$OPENCLAW_SANDBOX'" "set it to 1, true, yes or on, or leave it out" ;;
esac
case ${DOCKER_HOST:-} in
unix://*) socket=${OPENCLAW_DOCKER_SOCKET:-${DOCKER_HOST#unix://}} ;;
*) socket=${OPENCLAW_DOCKER_SOCKET:-/var/run/docker.sock} ;;
esac
if $sandbox && [ ! -S "$socket" ]; then
	fail "$socket is not a socket" "start the engine, or set OPENCLAW_DOCKER_SOCKET"
fi
if docker container inspect "$name" >/dev/null 2>&1; then
	fail "a container named $name exists" "remove it with 'docker rm -f $name', or set OPENCLAW_CONTAINER"
fi

state=${OPENCLAW_STATE_DIR:-$HOME/.openclaw}
workspace=${OPENCLAW_WORKSPACE_DIR:-$state/workspace}
(umask 077 && mkdir -p "$state" "$workspace")
state=$(cd "$state" && pwd -P)
workspace=$(cd "$workspace" && pwd -P)

if [ "$base" = "$default_image" ] && ! docker image inspect "$base" >/dev/null 2>&1; then
	"$scripts/sandbox-setup.sh"
fi
if [ -z "${OPENCLAW_BINARY:-}" ]; then
	GOOS=linux "$scripts/build"
fi
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
install -m 755 "${OPENCLAW_BINARY:-$scripts/../bin/openclaw}" "$context/openclaw"
cp "$scripts/docker/Dockerfile" "$context"
docker build --tag clawbridge:local --build-arg "BASE_IMAGE=$base" "$context"

# Path parity: the engine takes every path that we name as the host's, so each directory is mounted
# where the host has it.
set -- --volume "$state:$state"
case $workspace/ in
"$state"/*) ;;
*) set -- "$@" --volume "$workspace:$workspace" ;;
esac
if $sandbox; then
	group=$(stat -L -c %g "$socket" 2>/dev/null || echo 0) # Docker Desktop shows it as root's
	set -- "$@" --volume "$socket:/var/run/docker.sock" --group-add "$group"
	if [ -e "$state/openclaw.json" ]; then
		echo "Left $state/openclaw.json as it is; agents.defaults.sandbox.mode turns the sandbox on."
	else
		(umask 077 && echo '{ agents: { defaults: { sandbox: { mode: "all", backend: "docker" } } } }' >"$state/openclaw.json")
	fi
fi
docker run --detach --init --name "$name" --restart unless-stopped \
	--user "$(id -u):$(id -g)" --cap-drop ALL --security-opt no-new-privileges --workdir "$workspace" \
	--env HOME=/tmp --env "OPENCLAW_STATE_DIR=$state" --env "OPENCLAW_WORKSPACE_DIR=$workspace" \
	"$@" clawbridge:local >/dev/null
echo "Started. Check it with: docker exec $name openclaw doctor"
