// A stdio server on the official SDK, which also logs to its output as many do.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const server = new McpServer({ name: "notes", version: "1" });
const done = () => ({ content: [] });
server.registerTool("get_note", { description: "Gets a note." }, done);
server.registerTool("run_script", { description: "Runs a script." }, done);
console.log("Starting");
await server.connect(new StdioServerTransport());
