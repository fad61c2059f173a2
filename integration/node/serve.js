// Lets a Go test drive a JavaScript object: each line of JSON on stdin gets one in reply, on fd 3,
// since the libraries under test may print.

import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

/** @param {Record<string, (args: any) => Promise<unknown>>} methods */
export async function serve(methods) {
  for await (const line of createInterface({ input: process.stdin })) {
    const { method, args } = JSON.parse(line);
    const reply = await methods[method](args).then(
      (result) => ({ result }),
      (error) => ({ error: `${error.code ?? ""}: ${error.message}` }),
    );
    writeFileSync(3, JSON.stringify(reply) + "\n");
  }
}
