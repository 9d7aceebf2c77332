// The Claude Agent SDK, with a cell's tools in place of its own. Run it in the project's folder:
//
//     npm install @anthropic-ai/claude-agent-sdk
//     node agent_sdk.mjs "Fix the failing test"

import { query } from "@anthropic-ai/claude-agent-sdk";

const names = ["Bash", "Read", "Write", "Edit", "Glob", "Grep"];
const options = {
  tools: [],
  mcpServers: { toolcell: { command: "toolcell", args: ["mcp"] } },
  toolAliases: Object.fromEntries(names.map((name) => [name, `mcp__toolcell__${name}`])),
  allowedTools: ["mcp__toolcell__*"],
  // The SDK would run the settings' hooks on the host. toolcell reads the rules itself.
  settingSources: [],
};

for await (const message of query({ prompt: process.argv[2], options })) {
  if (message.type === "result") {
    console.log(message.result);
  }
}
