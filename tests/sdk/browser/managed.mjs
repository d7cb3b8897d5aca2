// People whom an identity provider keeps are marked, and get no form that couldn't work.
import assert from "node:assert/strict";
import { field, finish, newPage, press, see, settings, signIn } from "./harness.mjs";

const person = await newPage("http://127.0.0.1:");
await person.goto("/signin");
await field(person, "Email").fill(settings.claims.email);
await press(person, "Sign in");
await person.waitForURL(/\/interaction\//);
await person.goto(`${person.url()}?${new URLSearchParams({ claims: JSON.stringify(settings.claims) })}`);
await see(person, "No URL is open to you yet");
await person.goto("/account");
await see(person, "You signed in through your organization's provider");
assert.equal(await person.locator("[type=password]").count(), 0);

const [admin, home] = await signIn();
const row = (email) => admin.locator("tbody tr", { hasText: email });
await admin.goto(`${home}/groups/${settings.group}`);
await press(row(settings.kept), "Take out");
await press(admin, "Confirm");
await row(settings.kept).waitFor({ state: "detached" });
await admin.goto(`${home}/team`);
await row(settings.claims.email).getByText("From sign-on").waitFor();
assert.equal(await row(settings.provided).getByRole("combobox").count(), 0);
await row(settings.kept).getByText("Kept by SCIM").waitFor();
await press(row(settings.kept), "Remove");
await see(admin, "Remove them at your identity provider too");
await finish(/favicon/);
