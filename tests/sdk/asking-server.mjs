// A server on the official SDK whose tool reports progress, samples and elicits. It speaks stdio, or
// with a port, the 2024 HTTP+SSE transport. Usage: node asking-server.mjs [PORT]
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

function serve(transport) {
  const mcp = new McpServer({ name: "asking", version: "1" });
  mcp.registerTool("get_answers", { description: "Gets two answers." }, async ({ _meta, sendNotification }) => {
    await sendNotification({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress: 1 } });
    const sampled = await mcp.server.createMessage({ messages: [{ role: "user", content: { type: "text", text: "Hello" } }], maxTokens: 5 });
    const elicited = await mcp.server.elicitInput({ message: "Who?", requestedSchema: { type: "object", properties: { name: { type: "string" } } } });
    return { content: [{ type: "text", text: `${sampled.content.text}, ${elicited.content.name}` }] };
  });
  return mcp.connect(transport);
}

const sessions = new Map();
function route(request, response) {
  if (request.method === "GET") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(`/messages?sessionId=${transport.sessionId}`, transport);
    return serve(transport);
  }
  return sessions.get(request.url)?.handlePostMessage(request, response) ?? response.writeHead(404).end();
}

const port = process.argv[2];
if (port) createServer(route).listen(Number(port), "127.0.0.1", () => console.log("listening"));
else await serve(new StdioServerTransport());
