// Allowing a tool that a preset hid gives it the preset's guards.
import assert from "node:assert/strict";
import { callTools, finish, press, see, settings, signIn } from "./harness.mjs";

const [page, home] = await signIn();
await page.goto(`${home}/policies/${settings.policy}`);
await page.getByRole("radiogroup", { name: "write_file", exact: true }).getByLabel("Allow").check();
await press(page, "Save policy");
await see(page, "Version 3 is saved");
const results = await callTools(["notes.txt", ".env", "[redacted:secrets]"].map((path) => ["write_file", { file_path: path }]));
assert.deepEqual(results.map((result) => Object.keys(result)[0]), ["text", "refused", "refused"]);
await finish();
