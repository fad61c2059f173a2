# Clawbridge itself in a container; see setup.sh, which gives this a directory that holds the program.
ARG BASE_IMAGE=openclaw-sandbox:bookworm-slim
FROM ${BASE_IMAGE}
COPY openclaw /usr/local/bin/openclaw
CMD ["openclaw", "guest", "idle"]
