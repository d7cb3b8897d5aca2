// A waiting call arrives in the inbox on a phone and is approved; another is rejected; then a
// policy is suggested from that traffic, and replayed.
import assert from "node:assert/strict";
import { api, callTools, checkAccessibility, field, finish, follow, press, see, signIn } from "./harness.mjs";

const [page, home] = await signIn();
await page.setViewportSize({ width: 375, height: 740 });
await page.goto(`${home}/approvals`);
await see(page, "Nothing is waiting");

const paying = callTools([["pay_pledge", { amount: 7, memo: "<b>rent</b>\u202e" }]]);
await see(page, String.raw`"memo": "<b>rent</b>\u202e"`);
await checkAccessibility(page);
await field(page, "Note").press("Enter");
assert.equal((await api("GET", "/approvals")).items[0].status, "pending");
await press(page, "Approve");
assert.match((await paying)[0].text, /Paid/);
await see(page, "Nothing is waiting");

const refused = callTools([["list_habits", {}], ["list_habits", {}], ["pay_pledge", { amount: 8 }]]);
await field(page, "Note").fill("Not this month.");
await press(page, "Reject");
assert.match((await refused)[2].refused, /Not this month\./);
await see(page, "Rejected. The agent is told so.");

await page.setViewportSize({ width: 1280, height: 800 });
await page.goto(`${home}/grants`);
await follow(page, "Demo agent");
await follow(page, "Suggest a policy");
assert.ok(await page.getByRole("radiogroup", { name: "log_journal" }).getByLabel("Deny").isChecked());
await page.getByRole("radiogroup", { name: "list_habits" }).getByLabel("Deny").check();
await page.getByRole("tab", { name: "Replay" }).click();
await press(page, "Run the replay");
await see(page, "2 would change");
await checkAccessibility(page);
await press(page, "Save and attach");
await see(page, "The policy is saved and attached.");
assert.ok((await callTools([["list_habits", {}]]))[0].refused);
await finish();
