// The policy editor. The raw text is the truth: the builder reads it through the server, and
// rewrites it only when someone changes something there.
import { coded, make, one, post } from "../dom.js";
import { choose } from "../tabs.js";
import { digits, keepsDigits, Model, parse } from "./model.js";
import { startReplay } from "./replay.js";
import { Rows } from "./rows.js";
import { startTrial } from "./trial.js";

const PAUSE_MS = 300;
const DIAGNOSTICS_SHOWN = 50;
const { dataset } = one("#editor");
const [source, gutter, tools] = [one("#source"), one("#gutter"), parse(dataset.tools)];
const ask = (path, fields, read = parse) =>
  post(`${dataset.server}/${path}`, { csrf: one("#editor-csrf").value, document: source.value, ...fields }, read);
const rows = new Rows(tools, { server: dataset.server, isLocked: "locked" in dataset, changed: writeText });

let savedText = source.value;
/** The text that the builder stands for. */
let builtFrom = null;
let marks = new Map();
let timer;

function drawGutter() {
  if (one("#raw").hidden) return;
  const lines = source.value.split("\n").map((_, index) => make("span", marks.get(index + 1) ?? {}, index + 1));
  gutter.replaceChildren(make("div", {}, lines));
  gutter.scrollTop = source.scrollTop;
}

function goTo(line, column) {
  choose(one("[aria-controls=raw]"));
  const lines = source.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  source.focus();
  source.setSelectionRange(start + [...lines[line - 1]].slice(0, column - 1).join("").length, start + lines[line - 1].length);
  source.scrollTop = (source.scrollHeight * (line - 4)) / lines.length;
}

function showDiagnostics(diagnostics) {
  marks = new Map();
  const items = diagnostics.slice(0, DIAGNOSTICS_SHOWN).map(({ severity, message, fix, ...place }) => {
    const [line, column] = [place.line, place.column].map((count) => Number(digits(count)));
    const className = severity === "error" ? "danger" : "warning";
    if (!marks.has(line) || severity === "error") marks.set(line, { className, title: message });
    const label = `${severity === "error" ? "Error" : "Warning"}, line ${line}`;
    const link = make("button", { type: "button", className: "button small", onclick: () => goTo(line, column) }, label);
    return make("li", { className }, link, make("span", {}, coded(fix ? `${message} (${fix})` : message)));
  });
  one("#diagnostics").replaceChildren(...items);
  drawGutter();
}

function notify(message) {
  Object.assign(one("#builder-notice"), { textContent: message, hidden: !message });
}

function isPlainJson(text) {
  try {
    return Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

async function check() {
  const text = source.value;
  const { error, diagnostics = [], canonical } = await ask("check");
  if (text !== source.value) return;
  showDiagnostics(diagnostics);
  if (text === builtFrom) return;
  if (!keepsDigits) return notify("This browser is too old for the builder. Use the raw tab.");
  if (!canonical) return notify(error ?? "The text has an error. Fix it in the raw tab, and the builder comes back.");
  const isReworded = !("locked" in dataset) && !isPlainJson(text);
  notify(isReworded ? "A change here rewrites the text as plain JSON. Every rule is kept, but comments aren't." : "");
  builtFrom = text;
  rows.show(new Model(canonical));
  one("#builder-controls").hidden = false;
}

function checkSoon() {
  clearTimeout(timer);
  timer = setTimeout(check, PAUSE_MS);
}

function writeText() {
  builtFrom = source.value = rows.model.text;
  notify("");
  checkSoon();
}

source.oninput = () => {
  builtFrom = null;
  one("#builder-controls").hidden = true;
  checkSoon();
};
source.onscroll = () => (gutter.scrollTop = source.scrollTop);
one("#raw").addEventListener("shown", drawGutter);
one("#policy")?.addEventListener("saved", () => (savedText = source.value));
addEventListener("beforeunload", (event) => source.value !== savedText && event.preventDefault());
startReplay((scope) => ask("replay", scope, JSON.parse));
startTrial(tools, (call) => ask("try", call));

one("#find").value = new URLSearchParams(location.search).get("find") ?? "";
await check();
