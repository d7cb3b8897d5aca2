// Drives a proxy URL with an official TypeScript SDK, and prints what happened as JSON.
// Usage: node client.mjs (1|2) URL TOKEN CALLS, where CALLS is a JSON list of [tool, arguments].
const [major, url, token, calls] = process.argv.slice(2);
const info = { name: "toolgate-tests", version: "1" };
const options = { requestInit: { headers: { Authorization: `Bearer ${token}` } } };

async function connect() {
  if (major === "1") {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const client = new Client(info);
    await client.connect(new http.StreamableHTTPClientTransport(new URL(url), options));
    return client;
  }
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const client = new Client(info, { versionNegotiation: { mode: "auto" } });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
  return client;
}

const client = await connect();
const { tools } = await client.listTools();
const results = [];
for (const [name, args] of JSON.parse(calls)) {
  try {
    const { isError, content } = await client.callTool({ name, arguments: args });
    results.push({ [isError ? "refused" : "text"]: content[0].text });
  } catch (error) {
    results.push({ error: error.code });
  }
}
await client.close();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
