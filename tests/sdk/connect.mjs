// The "client" that the conformance suite runs: an admin who connects the scenario's server, and
// an agent that then uses it through a gateway. SITE and SESSION say where, and as whom.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const { SITE, SESSION, MCP_CONFORMANCE_CONTEXT } = process.env;
const { client_id, client_secret } = JSON.parse(MCP_CONFORMANCE_CONTEXT ?? "{}");
const SIGN_INS = 3;

async function api(path, body) {
  const response = await fetch(`${SITE}/api/v1${path}`, { method: body ? "POST" : "GET", headers: { Authorization: `Bearer ${SESSION}` }, body: JSON.stringify(body) });
  assert.ok(response.ok, await response.clone().text());
  return response.json();
}

async function visit(url, headers) {
  assert.match(new URL(url).hostname, /^(localhost|127\.0\.0\.1)$/);
  const response = await fetch(url, { headers, redirect: "manual" });
  assert.ok(response.headers.has("location"), `${url} answers ${response.status}`);
  return response.headers.get("location");
}

async function use({ url, token }) {
  const client = new Client({ name: "toolgate-tests", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }));
  try {
    const { tools } = await client.listTools();
    const result = await client.callTool({ name: tools[0].name, arguments: {} });
    assert.ok(!result.isError, JSON.stringify(result));
  } finally {
    await client.close();
  }
}

const { id: server_id } = await api("/servers", { name: "Scenario", url: process.argv.at(-1) });
const { id: policy_id } = await api("/policies", { server_id, name: "Open", document: { default: "allow" } });
const grant = await api("/grants", { server_id, policy_id, name: "Agent" });
const connections = `/servers/${server_id}/connections`;

/** An admin connects again only once Toolgate says that it is needed. */
async function needsConnecting() {
  for (let look = 0; look < 100; look++, await setTimeout(100)) {
    if ((await api(connections)).items[0].problem) return true;
  }
  return false;
}

for (let signIn = 1; ; signIn++) {
  const { authorization_url } = await api(connections, { client_id, client_secret });
  await visit(await visit(authorization_url), { Cookie: `toolgate_session=${SESSION}` });
  try {
    await use(grant);
    break;
  } catch (error) {
    if (signIn === SIGN_INS || !(await needsConnecting())) throw error;
  }
}
