// The official TypeScript MCP client, connected to the server that the arguments start.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { serve } from "./serve.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: /** @type {Record<string, string>} */ (process.env) }));

await serve({
  list: () => client.listTools(),
  call: (params) => client.callTool(params),
  /** Cancels a call at its second report of progress, and returns the reports. */
  async cancel(params) {
    const cancellation = new AbortController();
    /** @type {number[]} */
    const reports = [];
    /** @type {(report: {progress: number}) => void} */
    const onprogress = ({ progress }) => void (reports.push(progress) === 2 && cancellation.abort());
    await client.callTool(params, undefined, { signal: cancellation.signal, onprogress }).catch((error) => {
      if (!cancellation.signal.aborted) throw error;
    });
    return reports;
  },
});
await client.close();
