// The parts of a rule besides its conditions and limits.
import { button } from "../dom.js";
import { narrowing } from "./conditions.js";
import { checkbox, checkedInput, choice, clause, commaSeparated, input, more, remover, row, text, withArgs, withCommas, withoutArgs, words } from "./fields.js";
import { digits, guess, parse } from "./numbers.js";

const FINDS = {
  secrets: "Secrets",
  card_number: "Card numbers",
  iban: "IBANs",
  us_ssn: "US social security numbers",
  email: "Email addresses",
  phone: "Phone numbers",
  ip_address: "IP addresses",
  hidden_text: "Hidden text",
};

function inspection(form, all, entry) {
  const setFind = (name, isOn) => form.changed((entry.find = [...(entry.find ?? []).filter((find) => find !== name), ...(isOn ? [name] : [])]));
  const pattern = (find) => row("The pattern", text(form, find, "name", "Its name"), text(form, find, "regex", "Its regex"), button("Drop", form.reshape(() => setFind(find, false))));
  const patterns = (entry.find ?? []).filter((find) => typeof find !== "string");
  const sides = [["results", "In results"], ["arguments", "In arguments"]];
  const actions = [["redact", "redact"], ["deny", "refuse for"], ["log", "only log"]];
  const element = clause(
    row(choice(form, entry, "in", "Where to look", sides), choice(form, entry, "action", "What to do", actions), remover(form, all, entry)),
    row(Object.entries(FINDS).map(([name, label]) => checkbox(label, Boolean(entry.find?.includes(name)), (isOn) => setFind(name, isOn)))),
    patterns.map(pattern),
    more(
      entry,
      ["fields", "check", "marks"],
      row("The fields", words(form, entry, "fields", "Fields"), "The outside check", text(form, entry, "check", "Outside check", "Its name")),
      row("A find marks the caller", words(form, entry, "marks", "Marks for a find"), button("Add a pattern", form.reshape(() => setFind({ name: "", regex: "" }, true)))),
    ),
  );
  element.classList.add("inspection");
  return element;
}

function marking(form, all, index) {
  const mark = (all[index] = typeof all[index] === "string" ? { name: all[index] } : all[index]);
  return clause(row("Mark the caller", text(form, mark, "name", "Mark's name", "untrusted"), remover(form, all, mark)), narrowing(form, mark));
}

const isText = (value) => typeof value === "string";
const listOfAny = (typed) => (typed.trim().startsWith("[") ? parse(typed) : commaSeparated(typed).map(guess));

function fixings(form, rule) {
  const pairs = Object.entries(rule.set);
  const store = (change) => (typed) => {
    change(typed);
    form.changed((rule.set = Object.fromEntries(pairs)));
  };
  const kindAt = (path) => form.tool.parameters.find((parameter) => parameter.path === path)?.kind;
  /** The schema says how a value is typed only while there is none whose type could be kept. */
  const readerOf = (name, was) => {
    if (Array.isArray(was)) return was.every(isText) ? commaSeparated : parse;
    if (was !== "") return isText(was) ? String : digits(was).startsWith("{") ? parse : guess;
    const list = kindAt(`${withArgs(name)}[*]`) === "string" ? commaSeparated : listOfAny;
    return { string: String, array: list, object: parse }[kindAt(withArgs(name))] ?? guess;
  };
  const valueField = (pair, [name, was]) => {
    const take = (typed) => {
      try {
        store(() => (pair[1] = readerOf(pair[0], pair[0] === name ? was : "")(typed)))();
      } catch {
        return 'Write this as JSON, such as {"team": "sales"} or [1, 2].';
      }
    };
    return checkedInput("What it is set to", Array.isArray(was) && was.every(isText) ? withCommas(was) : digits(was), take);
  };
  const line = (pair) =>
    row(
      "Always set",
      input("Argument to set", pair[0], store((typed) => (pair[0] = typed.trim())), "owner"),
      "to",
      valueField(pair, pair),
      button("Remove", form.reshape(store(() => pairs.splice(pairs.indexOf(pair), 1)))),
    );
  return pairs.map((pair) => clause(line(pair)));
}

function remembering(form, { remember }) {
  const setBy = (typed) => form.changed((remember.by = commaSeparated(typed).map((name) => (name === "tool.destinations" ? name : withArgs(name)))));
  const by = input("Arguments that must be the same", (remember.by ?? []).map(withoutArgs).join(", "), setBy, "Any arguments");
  return ["Remember an approval for", text(form, remember, "for", "How long it is remembered", "1h"), "for calls with the same", by];
}

/** A key that is one line, with a button that takes it away. */
const single = (key, label, start, fields) => ({
  key,
  label,
  add: (rule) => (rule[key] ??= start()),
  draw: (form, rule) => clause(row(fields(form, rule), button("Remove", form.reshape(() => delete rule[key])))),
});

/** Like `text`, but the line stays while it is empty. */
const phrase = (form, rule, key, label) => input(label, rule[key], (typed) => form.changed((rule[key] = typed)));

export const TERMS = [
  single("only_args", "A list of the only arguments", () => [], (form, rule) => ["No argument but", words(form, rule, "only_args", "Only these arguments")]),
  single("validate", "A check of required arguments", () => ({ required_args: true }), () => "Every argument that its schema requires must be there."),
  { key: "set", label: "An argument that is always set", add: (rule) => (rule.set = { ...rule.set, "": "" }), draw: fixings },
  single("reason", "A reason to tell the agent", () => "", (form, rule) => ["Tell the agent", phrase(form, rule, "reason", "Reason")]),
  single("ask", "Approval by the person at the client", () => "caller", () => "The person at the client approves."),
  single("approvers", "Approval by certain groups", () => [], (form, rule) => ["Only admins and these groups approve", words(form, rule, "approvers", "Approving groups")]),
  single("two_person", "Approval by a second person", () => true, () => "Someone other than the caller must approve."),
  single("approval_timeout", "An end for requests", () => "15m", (form, rule) => ["A request ends after", phrase(form, rule, "approval_timeout", "How long a request waits")]),
  single("remember", "Approvals that are remembered", () => ({ for: "1h" }), remembering),
  {
    key: "marks",
    label: "A mark on the caller",
    add: (rule) => (rule.marks ??= []).push("untrusted"),
    draw: (form, { marks }) => marks.map((_, index) => marking(form, marks, index)),
  },
  {
    key: "inspect",
    label: "Inspection",
    add: (rule) => (rule.inspect ??= []).push({ in: "results", find: ["secrets"], action: "redact" }),
    draw: (form, { inspect }) => inspect.map((entry) => inspection(form, inspect, entry)),
  },
];
