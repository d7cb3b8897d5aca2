// "Replay": what the draft would have decided differently.
import { coded, make, one } from "../dom.js";

const WORDS = { allow: "Allowed", deny: "Denied", approve: "Needs approval" };
const count = (number) => number.toLocaleString("en");
const badge = (decision) => make("span", { className: `badge is-${decision}` }, WORDS[decision] ?? "Undetermined");

function row({ tool, grant_name: grant, from, to, rule, calls, examples }) {
  const link = (id, index) => [index > 0 && ", ", make("a", { href: `${one("#replay").dataset.calls}/${id}`, target: "_blank" }, `Example ${index + 1}`)];
  return make(
    "tr",
    {},
    make("td", { className: "lead" }, make("span", { className: "mono" }, tool), make("small", {}, grant)),
    make("td", {}, badge(from), " → ", badge(to), rule && make("small", { className: "mono" }, rule)),
    make("td", { className: "tight" }, `${count(calls)} ${calls === 1 ? "call" : "calls"}`),
    make("td", { className: "end" }, examples.flatMap(link)),
  );
}

function outcome({ error, calls, changed, undetermined, differences }) {
  if (error) return [make("p", { className: "notice danger" }, coded(error))];
  if (calls === 0) return [make("p", { className: "notice" }, "There are no recorded calls to replay.")];
  const summary = `Of ${count(calls)} calls, ${count(changed)} would change and ${count(undetermined)} can't be determined.`;
  const head = make("tr", {}, ["Tool and grant", "Decision", "Calls", "Examples"].map((name, index) => make("th", { className: index === 3 ? "end" : "" }, name)));
  const table = make("table", { className: "rows" }, make("thead", {}, head), make("tbody", {}, differences.map(row)));
  const notice = make("p", { className: `notice ${differences.length > 0 ? "warning" : "success"}` }, summary);
  return differences.length > 0 ? [notice, make("div", { className: "card flush" }, table)] : [notice];
}

/** @type {(replay: (fields: Record<string, string>) => Promise<any>) => void} */
export function startReplay(replay) {
  const [run, result] = [one("#replay-run"), one("#replay-result")];
  run.onclick = async () => {
    const scope = Object.fromEntries(new URLSearchParams(one("#replay-scope").value));
    run.disabled = true;
    result.replaceChildren(make("p", { className: "waiting pulse" }, "Replaying…"));
    result.replaceChildren(...outcome(await replay({ ...scope, days: one("#replay-days").value })));
    run.disabled = false;
  };
  // The draft may have changed since.
  one("#replay").addEventListener("shown", () => result.replaceChildren());
}
