// Two members give the SDKs nothing but the team's URL. Each may make three calls, over two clients.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { checkAccessibility, field, finish, newPage, press, see, settings } from "./harness.mjs";

async function useClient([program, ...options], page, email) {
  const call = ["test_simple_text", {}];
  const client = spawn(program, [...options, settings.url, "oauth", JSON.stringify([call, call])]);
  const report = text(client.stdout);
  for await (const line of createInterface(client.stderr)) {
    if (!line.startsWith("http")) {
      console.error(line);
      continue;
    }
    await page.goto(line);
    if (page.url().includes("/signin")) {
      await field(page, "Email").fill(email);
      await field(page, "Password").fill(settings.password);
      await press(page, "Sign in");
    }
    await see(page, email);
    await checkAccessibility(page);
    await press(page, "Allow");
  }
  return JSON.parse(await report).results.map((result) => Object.keys(result)[0]);
}

const [typescript1, typescript2, legacyPython, python] = settings.clients;
const pages = [await newPage("http://127.0.0.1:"), await newPage("http://127.0.0.1:")];
assert.deepEqual(await useClient(typescript1, pages[0], settings.emails[0]), ["text", "text"]);
assert.deepEqual(await useClient(python, pages[1], settings.emails[1]), ["text", "text"]);
assert.deepEqual(await useClient(legacyPython, pages[0], settings.emails[0]), ["text", "refused"]);
assert.deepEqual(await useClient(typescript2, pages[1], settings.emails[1]), ["text", "refused"]);

await pages[0].goto("/app/clients");
await press(pages[0], "Disconnect");
await press(pages[0], "Confirm");
await see(pages[0], "The client is disconnected.");
await finish(/favicon/);
