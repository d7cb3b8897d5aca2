// The editor when things change around it. It runs in Firefox too.
import assert from "node:assert/strict";
import { api, field, finish, press, see, settings, signIn } from "./harness.mjs";

const path = `/policies/${settings.policy}`;
const [page, home] = await signIn();
const tab = (name) => page.getByRole("tab", { name }).click();
const verdict = (name) => page.getByRole("radiogroup", { name: "pay", exact: true }).getByLabel(name);
await api("PUT", path, { document: "default: deny # Strict.\ntools:\n  pay: {action: require_approval}\n" });
await page.goto(home + path);

await verdict("Custom").check();
assert.equal(await field(page, "Other calls").inputValue(), "require_approval");
await field(page, "Other calls").selectOption("");
await press(page, "Add a condition");
await field(page, "Effect").selectOption("approve_if");
await field(page, "Value").fill("9,007,199,254,740,993");
await field(page, "Value").press("Enter");
await see(page, "1 custom");
await press(page, "Add a condition");
const denial = page.locator(".deny_if");
await denial.getByLabel("About").selectOption("args.ids[*]");
await denial.getByLabel("Value").fill("5");

await tab("Try a call");
const argument = (name) => page.locator("#trial-arguments").getByLabel(name);
await argument("amount").fill("1,000");
await argument("ids").fill("4");
await press(page, "Try it");
await see(page, "pay Allowed");
await argument("ids").fill("6");
assert.equal(await page.locator("#trial-result p").count(), 0);
await press(page, "Try it");
await see(page, "pay Denied");
await tab("Builder");
await denial.getByLabel("About").selectOption("args.");
assert.equal(await page.locator("#trial-result p").count(), 0);

await denial.getByLabel("Which argument").fill("a..b");
await press(page, "Save policy");
await see(page, "isn't complete or valid");
assert.doesNotMatch(await page.locator("#diagnostics").textContent(), /line \d/);
await tab("Raw");
const asked = page.waitForEvent("dialog").then((dialog) => dialog.dismiss());
await page.locator("#source").press("x");
await asked;
await tab("Builder");
await denial.getByRole("button", { name: "Remove" }).click();
assert.equal(await page.locator("#failure").count(), 0);
await press(page, "Save policy");
await see(page, "Version 3 is saved");
assert.match((await api("GET", path)).text, /^default: deny # Strict\.\ntools:\n {2}pay:.*value: 9007199254740993\}/s);

const conditions = [{ path: "args.payee", op: "in", value: ["Acme, Inc."] }];
const inherited = { two_person: true, deny_if: [{ conditions }] };
await api("PUT", path, { document: { default: "deny", categories: { financial: inherited } } });
await page.goto(home + path);
await verdict("Deny").check();
await verdict("Approve").check();
await press(page, "Save policy");
await see(page, "Version 5 is saved");
assert.deepEqual((await api("GET", path)).document.tools.pay, { action: "require_approval", two_person: true });

await api("PUT", path, { document: { default: "deny", tools: { pay: inherited } } });
await page.goto(home + path);
await field(page, "Value").fill(`${await field(page, "Value").inputValue()}, Beta`);
await press(page, "Save policy");
await see(page, "Version 7 is saved");
assert.deepEqual((await api("GET", path)).document.tools.pay.deny_if[0].conditions[0].value, ["Acme, Inc.", "Beta"]);
const approval = { action: "require_approval", two_person: true, set: { ids: [1, 2], filter: { team: "a" }, code: "12" } };
await api("PUT", path, { document: { default: "deny", categories: { financial: approval } } });
await page.goto(home + path);
await verdict("Custom").click();
for (const fixed of await page.locator("#rules").getByLabel("What it is set to").all()) {
  await fixed.fill((await fixed.inputValue()).replace("2", "3").replace('"a"', '"b"'));
}
await press(page, "Save policy");
await see(page, "Version 9 is saved");
assert.deepEqual((await api("GET", path)).document.tools.pay, { ...approval, set: { ids: [1, 3], filter: { team: "b" }, code: "13" } });
await finish();
