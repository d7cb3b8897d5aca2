// An OpenID Connect provider on loopback. Its sign-in page takes the person's claims in its query.
// Usage: node provider.mjs PORT REDIRECT_URI
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, redirect] = process.argv.slice(2);
const people = new Map();
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "toolgate", client_secret: "a secret", redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], groups: ["groups", "hasgroups", "_claim_names", "_claim_sources"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, accountId) => ({ accountId, claims: () => people.get(accountId) }),
});

async function signIn(request, response) {
  const claims = JSON.parse(new URL(request.url, provider.issuer).searchParams.get("claims"));
  if (!claims) return response.end("Say who you are.");
people.set(claims.sub, claims);
  const grant = new provider.Grant({ accountId: claims.sub, clientId: "toolgate" });
  grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
  await provider.interactionFinished(request, response, { login: { accountId: claims.sub }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
function route(request, response) {
  // As Okta's issuer does, it also describes itself as a plain OAuth server with no keys.
  if (request.url === "/.well-known/oauth-authorization-server") return response.end(JSON.stringify({ issuer: provider.issuer, token_endpoint: `${provider.issuer}/token` }));
  return (request.url.startsWith("/interaction/") ? signIn : serve)(request, response);
}
createServer(route).listen(Number(port), "127.0.0.1", () => console.log("listening"));
