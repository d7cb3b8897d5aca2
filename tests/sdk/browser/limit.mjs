// From a public tool page, through sign-up, to a real client being limited and that showing in the log.
import assert from "node:assert/strict";
import { callTools, checkAccessibility, field, finish, follow, newPage, press, see } from "./harness.mjs";

const page = await newPage();
await page.goto("/");
await page.getByRole("searchbox").fill("habit jurnal");
await page.keyboard.press("Enter");
await page.waitForURL(/catalog\?q=/);
await follow(page, "Habit journal");
await follow(page, "log_journal");
await follow(page, "Limit this tool");

await field(page, "Email").fill("new@example.com");
await field(page, "Password").fill("a long password");
await field(page, "Organization").fill("Newcomers");
await press(page, "Create account");
await field(page, "Allow up to").fill("2");
await press(page, "Create the proxy URL");

await see(page, "Waiting for the first call");
await checkAccessibility(page);
const [url, token] = await Promise.all(["#proxy-url code", "#token code"].map((selector) => page.textContent(selector)));
await page.getByRole("tab", { name: "Cursor" }).click();
const config = JSON.parse(await page.getByRole("tabpanel", { name: "Cursor" }).locator("pre").textContent());
assert.deepEqual(config.mcpServers["habit-journal"], { url, headers: { Authorization: `Bearer ${token}` } });

// Five calls pass a limit of two a minute even if the minute turns.
const results = await callTools(Array(5).fill(["log_journal", { text: "Walked" }]), { url, token });
assert.match(results[0].text, /Logged entry/);
assert.match(results.find((result) => result.refused).refused, /limited to 2 calls a minute/);
await page.locator("#recent").getByText("Denied").first().waitFor();

await page.getByRole("link", { name: "Calls", exact: true }).click();
await field(page, "Decision").selectOption("deny");
await press(page, "Filter");
await page.waitForURL(/decision=deny/);
await follow(page, "log_journal");
await see(page, "/tools/log_journal/limits/0");
await follow(page, "Edit this rule");
assert.equal(await page.locator("#rules > li").first().getByLabel("At most").inputValue(), "2");
await finish();
