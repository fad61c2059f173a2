#!/bin/bash
# The main process of the browser's container. It ends as soon as any part of the browser does, so
# that a container which runs has a browser. docs/browser.md lists the variables.
set -euo pipefail

# setting NAME DEFAULT
setting() {
	local name=OPENCLAW_BROWSER_$1
	printf %s "${!name:-$2}"
}

# on NAME DEFAULT
on() {
	case $(setting "$@" | tr '[:upper:]' '[:lower:]') in
	1 | true | yes | on) return 0 ;;
	0 | false | no | off) return 1 ;;
	esac
	echo "OPENCLAW_BROWSER_$1 must be 0 or 1" >&2
	exit 1
}

cdp_port=$(setting CDP_PORT 9222)
chromium_port=$((cdp_port == 65535 ? cdp_port - 1 : cdp_port + 1))
vnc_port=$(setting VNC_PORT 5900)
source_range=$(setting CDP_SOURCE_RANGE '')
renderers=$(setting RENDERER_PROCESS_LIMIT 2)
if [[ ! $renderers =~ ^[0-9]+$ ]]; then
	echo "OPENCLAW_BROWSER_RENDERER_PROCESS_LIMIT must be a number" >&2
	exit 1
fi
# A page can read any process's environment through file:///proc, so Clawbridge brings the secrets in a
# file, which is gone before Chromium starts.
if [ -n "${CLAWBRIDGE_SECRETS-}" ]; then
	while read -r secret; do declare -- "$secret"; done <"$CLAWBRIDGE_SECRETS"
	rm "$CLAWBRIDGE_SECRETS"
fi
token=$(setting CDP_AUTH_TOKEN '')
password=$(setting NOVNC_PASSWORD '')
unset OPENCLAW_BROWSER_CDP_AUTH_TOKEN OPENCLAW_BROWSER_NOVNC_PASSWORD

[ -w "${HOME:-/}" ] || HOME=$(mktemp -d)
export HOME
rm -f "$HOME"/.chrome/Singleton* /tmp/.X1-lock # left by the last run

flags=(
	--remote-debugging-address=127.0.0.1 "--remote-debugging-port=$chromium_port" "--user-data-dir=$HOME/.chrome"
	--no-first-run --no-default-browser-check --disable-dev-shm-usage --disable-background-networking
	--disable-features=TranslateUI --disable-breakpad --disable-crash-reporter --no-zygote --metrics-recording-only
	--password-store=basic --hide-crash-restore-bubble "--window-position=0,0" "--window-size=1200,800"
)
if on DISABLE_GRAPHICS_FLAGS 1; then flags+=(--disable-3d-apis --disable-gpu --disable-software-rasterizer); fi
if on DISABLE_EXTENSIONS 1; then flags+=(--disable-extensions); fi
if ((10#$renderers > 0)); then flags+=("--renderer-process-limit=$renderers"); fi
# Chromium's own sandbox needs privileges that the container does not have.
if on NO_SANDBOX 1; then flags+=(--no-sandbox); fi

# Clawbridge comes in through the container's loopback. Published ports come from outside it.
address=127.0.0.1
if on PUBLISHED 1; then address=0.0.0.0; fi
if [ -n "$token" ] && { [ -n "$source_range" ] || on PUBLISHED 1; }; then
	python3 /usr/local/lib/browser-relay.py "$cdp_port" "$chromium_port" "${source_range:-0.0.0.0/0}" <<<"$token" &
fi

if on HEADLESS 0; then
	flags+=(--headless=new)
else
	export DISPLAY=:1
	ready=$(mktemp -d)/ready
	mkfifo "$ready"
	Xvfb :1 -screen 0 1200x800x24 -nolisten tcp -noreset -displayfd 3 3>"$ready" &
	read -r _ <"$ready"
	if on ENABLE_NOVNC 1; then
		password_file=$(mktemp)
		echo "${password:?OPENCLAW_BROWSER_NOVNC_PASSWORD is not set}" >"$password_file"
		x11vnc -display :1 -rfbport "$vnc_port" -localhost -noipv6 -rfbportv6 -1 -passwdfile "rm:$password_file" \
			-shared -forever -noremote -nocmds -quiet >/dev/null &
		websockify --web /usr/share/novnc "$address:$(setting NOVNC_PORT 6080)" "127.0.0.1:$vnc_port" &
	fi
fi

chromium "${flags[@]}" about:blank &
wait -n
