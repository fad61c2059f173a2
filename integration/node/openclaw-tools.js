// OpenClaw's own tool objects, with no model, on the plugin in the directory that is the argument.
// Without one they use OpenClaw's built-in backends.

import { readFileSync } from "node:fs";
import { createOpenClawCodingTools } from "openclaw/plugin-sdk/agent-harness";
import { resolveSandboxContext } from "openclaw/plugin-sdk/agent-harness-runtime";
import { getSandboxBackendWorkdirResolver } from "openclaw/plugin-sdk/sandbox";
import { serve } from "./serve.js";

if (process.argv[2]) (await import(`${process.argv[2]}/index.js`)).default.register({ logger: console });

/** @type {Awaited<ReturnType<typeof resolveSandboxContext>>} */
let sandbox;
/** @type {ReturnType<typeof createOpenClawCodingTools>} */
let tools = [];

await serve({
  /** Starts a turn, with the config as it is now and the changes that only OpenClaw knows of. */
  async turn(changes) {
    const config = JSON.parse(readFileSync(`${process.env.OPENCLAW_STATE_DIR}/openclaw.json`, "utf8"));
    Object.assign(config.agents.defaults.sandbox, changes);
    const session = { config, sessionKey: "agent:main:main", workspaceDir: config.agents.defaults.workspace };
    sandbox = await resolveSandboxContext(session);
    tools = createOpenClawCodingTools({ ...session, sandbox });
  },
  async call({ name, arguments: args }) {
    const tool = tools.find((tool) => tool.name === name);
    if (!tool) throw new Error(`there is no tool ${name}`);
    return tool.execute("call", args);
  },
  bridge: ({ name, arguments: args }) => sandbox.fsBridge[name](args),
  workdir: async (params) => getSandboxBackendWorkdirResolver(params.cfg.backend)(params),
  async shell(params) {
    const { stdout, code } = await sandbox.backend.runShellCommand(params);
    return `${code}: ${stdout}`;
  },
});
process.exit(); // OpenClaw's timers would keep it
