// Fails unless the Standard Webhooks library accepts a delivery. Usage: node verify-webhook.mjs SECRET HEADERS BODY
import { Webhook } from "standardwebhooks";

const [secret, headers, body] = process.argv.slice(2);
console.log(new Webhook(secret).verify(body, JSON.parse(headers)).type);
