// The policy editor. The raw text is the truth: the builder reads it through the server, and
// has the server change just that part of it that someone changes there.
import { coded, make, one, post } from "../dom.js";
import { choose } from "../tabs.js";
import { GeneralRules } from "./general.js";
import { Model } from "./model.js";
import { digits, parse } from "./numbers.js";
import { startReplay } from "./replay.js";
import { Rows } from "./rows.js";
import { startTrial } from "./trial.js";
import { showWords } from "./words.js";

const PAUSE_MS = 300;
const RETRY_MS = 2000;
const DIAGNOSTICS_SHOWN = 50;
const { dataset } = one("#editor");
const [source, gutter, tools] = [one("#source"), one("#gutter"), parse(dataset.tools)];
const owner = Object.fromEntries(new URLSearchParams(dataset.owner));
const ask = (path, fields, read = parse) =>
  post(`${dataset.base}/policies/${path}`, { csrf: one("#editor-csrf").value, document: source.value, ...owner, ...fields }, read);
const isLocked = "locked" in dataset;
const rows = new Rows(tools, { server: dataset.server, isLocked, changed: edited });
const general = new GeneralRules(tools, { isLocked, changed: editedWidely });

let savedText = source.value;
/** What the builder shows: its model, the text that it was read from, and the text with its edits. */
let built = null;
/** The builder has edits that the text lacks, and why, if they can't be written. */
let [isAhead, obstacle] = [false, ""];
let writing = Promise.resolve();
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

/** These are about the builder's edits, which have no lines. */
function showFaults(diagnostics) {
  const item = ({ message, fix, pointer }) => {
    const [section, name] = pointer.split("/").slice(1);
    const place = ["tools", "categories", "traits"].includes(section) ? name : section;
    return make("li", { className: "danger" }, make("strong", {}, place ?? ""), make("span", {}, coded(fix ? `${message} (${fix})` : message)));
  };
  one("#diagnostics").replaceChildren(...diagnostics.filter(({ severity }) => severity === "error").slice(0, DIAGNOSTICS_SHOWN).map(item));
}

function notify(message) {
  Object.assign(one("#builder-notice"), { textContent: message, hidden: !message });
}

async function check() {
  const text = source.value;
  const { error, status, diagnostics = [], canonical, explanation } = await ask("check");
  if (text !== source.value || isAhead) return;
  if (error) {
    if (!/^4(13|22)$/.test(digits(status ?? ""))) later(check, RETRY_MS);
    return notify(error);
  }
  showDiagnostics(diagnostics);
  showWords(explanation);
  if (text === built?.written) return;
  notify(canonical ? "" : "The text has an error. Fix it in the raw tab, and the builder comes back.");
  if (!canonical) return;
  built = { model: new Model(canonical), read: text, written: text };
  one("#builder-controls").hidden = false;
  rows.show(built.model);
  general.show(built.model);
}

function later(work, delay = PAUSE_MS) {
  clearTimeout(timer);
  timer = setTimeout(work, delay);
}

async function writeText() {
  const [own, json] = [built, built?.model.text];
  if (!isAhead) return;
  const { error, text, is_kept: isKept, diagnostics } = await ask("rewrite", { document: own.read, edited: json });
  if (own !== built) return;
  if (json !== own.model.text) return writeText();
  obstacle = error ?? (text ? "" : "The builder has a rule that isn't complete or valid. It is listed under the builder.");
  notify(error ?? (isKept ? "" : "This change can't be made in place, so the text becomes plain JSON. Every rule is kept, but comments aren't."));
  if (error) return later(settle, RETRY_MS);
  if (!text) return showFaults(diagnostics);
  [own.written, source.value, isAhead] = [text, text, false];
  later(check, 0);
}

/** Brings the text up to the builder. Gives what keeps it from that, if anything. */
async function settle() {
  await (writing = writing.then(writeText));
  return isAhead ? obstacle : "";
}

const askSettled = async (...request) => ((await settle()) ? { error: obstacle } : ask(request[0], request[1], request[2]));
const forgetTrial = startTrial(tools, (call) => askSettled("try", call));

function edited() {
  isAhead = true;
  one("#failure")?.remove();
  forgetTrial();
  later(settle);
}

function editedWidely() {
  edited();
  rows.draw(rows.shown);
}

source.addEventListener("beforeinput", (event) => {
  const question = "The builder has changes that this text lacks. Drop them, and edit the text?";
  if (isAhead && obstacle && !confirm(question)) event.preventDefault();
});
source.oninput = () => {
  [built, isAhead] = [null, false];
  one("#builder-controls").hidden = true;
  one("#failure")?.remove();
  forgetTrial();
  later(check);
};
source.onscroll = () => (gutter.scrollTop = source.scrollTop);
one("#raw").addEventListener("shown", drawGutter);
one("#policy")?.addEventListener("saved", () => (savedText = source.value));
one("#policy")?.addEventListener("preparing", ({ detail }) => detail.push(settle()));
addEventListener("beforeunload", (event) => (isAhead || source.value !== savedText) && event.preventDefault());
if (one("#replay")) startReplay((scope) => askSettled("replay", scope, JSON.parse));

one("#find").value = new URLSearchParams(location.search).get("find") ?? "";
await check();
