// Conditions: on an argument, the caller, the time, the tool or a mark.
import { button, select } from "../dom.js";
import { checkedInput, commaSeparated, flag, input, more, remover, row, withArgs, withCommas, withoutArgs } from "./fields.js";
import { digits, guess, isNumber, number, parse, stringify, ungrouped } from "./numbers.js";

const OPERATORS = {
  eq: "is",
  neq: "is not",
  in: "is one of",
  not_in: "is none of",
  gt: "is more than",
  gte: "is at least",
  lt: "is less than",
  lte: "is at most",
  contains: "contains",
  regex: "matches the regex",
  not_regex: "doesn't match the regex",
  under: "is a path under",
  path_like: "is a path like",
  host_in: "is a URL on",
  email_in: "is an address at",
  longer_than: "is longer than",
  sql_reads_only: "is SQL that only reads, for",
  exists: "is given",
};
const FOR_NUMBERS = ["gt", "gte", "lt", "lte", "eq", "neq", "in", "not_in", "exists"];
const OPERATORS_FOR = {
  number: FOR_NUMBERS,
  integer: FOR_NUMBERS,
  boolean: ["eq", "exists"],
  array: ["contains", "email_in", "longer_than", "exists"],
  object: ["exists"],
  mark: ["exists"],
  string: Object.keys(OPERATORS).filter((op) => !/^[gl]te?$/.test(op)),
};
const TAKE_LISTS = ["in", "not_in", "under", "path_like", "host_in", "email_in"];
const DATABASES = ["postgres", "mysql", "sqlite", "mssql", "snowflake", "bigquery"];
const WITH_OWN_VALUES = ["exists", "longer_than", "sql_reads_only"];
const subject = (path, words, kind, choices = []) => ({ path, words, kind, choices });
const ANY_ARGUMENT = subject("args.", "an argument that I name", "any");
const ANY_MARK = subject("marks.", "a mark on the caller", "mark");
const SUBJECTS = [
  ANY_ARGUMENT,
  subject("args.**", "any text in the arguments", "string"),
  ANY_MARK,
  subject("caller.email", "the caller's address", "string"),
  subject("caller.groups", "the caller's groups", "array"),
  subject("caller.groups[*]", "each of the caller's groups", "string"),
  subject("caller.role", "the caller's role", "string", ["member", "viewer", "policy_manager", "admin"]),
  subject("time.hour", "the hour", "integer"),
  subject("time.weekday", "the day of the week", "string", ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]),
  subject("time.date", "the date", "string"),
  subject("tool.name", "the tool's name", "string"),
  subject("tool.category", "the tool's category", "string", ["read", "write", "execute", "destructive", "financial"]),
  subject("tool.files", "any file that the call names", "string"),
  subject("tool.handles_credentials", "the tool handles credentials", "boolean"),
];

export const isNumeric = (parameter) => ["number", "integer"].includes(parameter?.kind);
const operatorsFor = ({ kind }) => OPERATORS_FOR[kind] ?? Object.keys(OPERATORS);

/** Among numbers, a comma separates thousands where it can, so `1,000, 2,000` is two of them. */
function listed(text, takesNumbers) {
  if (!takesNumbers) return commaSeparated(text);
  const pieces = text.split(/,\s+|,$/).flatMap((piece) => (piece !== ungrouped(piece) ? piece : piece.split(",")));
  return pieces.map((piece) => piece.trim()).filter(Boolean);
}

function numberFault(text, parts, isList) {
  const odd = parts.find((part) => !isNumber(ungrouped(part)));
  if (odd !== undefined) return `“${odd}” is not a number. Write it like 1000 or 1000.50.`;
  const isAmbiguous = isList && parts.length === 1 && /,[1-9]/.test(parts[0]) && !/,0/.test(parts[0]);
  return isAmbiguous ? `“${text.trim()}” could be one number or several. Leave its commas out, or put a space after each.` : "";
}

function startValue(op, parameter) {
  if (op === "exists" || parameter.kind === "boolean") return true;
  if (TAKE_LISTS.includes(op)) return [];
  if (op === "longer_than") return 100;
  if (op === "sql_reads_only") return DATABASES[0];
  return parameter.choices[0] ?? (isNumeric(parameter) || /^[gl]te?$/.test(op) ? 0 : "");
}

function conditionOn(parameter) {
  const [op] = operatorsFor(parameter);
  return { path: parameter === ANY_MARK ? "marks.untrusted" : parameter.path, op, value: startValue(op, parameter) };
}

export const newCondition = ({ parameters }) => conditionOn(parameters.find(isNumeric) ?? parameters[0] ?? ANY_ARGUMENT);

function valueField(form, condition, parameter) {
  const { op, value } = condition;
  const set = (next) => form.changed((condition.value = next));
  if (op === "sql_reads_only") return select("Value", DATABASES.map((name) => [name, name]), value, set);
  const offered = op === "exists" || parameter.kind === "boolean" ? [true, false] : ["eq", "neq"].includes(op) ? parameter.choices : [];
  if (offered.length > 0) {
    return select("Value", offered.map((each) => [stringify(each), digits(each)]), stringify(value), (text) => set(parse(text)));
  }
  const [isList, takesNumbers] = [TAKE_LISTS.includes(op), isNumeric(parameter) || /^([gl]te?|longer_than)$/.test(op)];
  const isUntyped = parameter.kind === "any" && ["eq", "neq", "in", "not_in"].includes(op);
  const read = takesNumbers ? number : isUntyped ? guess : String;
  const take = (text) => {
    const parts = isList ? listed(text, takesNumbers) : [text];
    // These operators take one text as it is.
    const isLone = !isList || (parts.length === 1 && !op.match(/^(not_)?in$/));
    set(isLone ? read(parts[0]) : parts.map((part) => read(part)));
  return takesNumbers ? numberFault(text, parts, isList) : "";
  };
  return checkedInput("Value", isList ? withCommas([value].flat().map(digits)) : digits(value), take, isList ? "One, or several with commas" : "");
}

function conditionFields(form, conditions, index) {
  const condition = conditions[index];
  const subjects = [...form.tool.parameters, ...SUBJECTS];
  const named = (path) => subjects.find((each) => each.path === path) ?? (path.startsWith("marks.") ? ANY_MARK : ANY_ARGUMENT);
  const parameter = named(condition.path);
  const setOperator = (op) => {
    const keepsValue = TAKE_LISTS.includes(op) === TAKE_LISTS.includes(condition.op) && ![op, condition.op].some((each) => WITH_OWN_VALUES.includes(each));
    Object.assign(condition, { op }, keepsValue || { value: startValue(op, parameter) });
  };
  const setPath = (path) => form.changed((condition.path = path));
  const options = subjects.map(({ path, words }) => [path, words ?? withoutArgs(path)]);
  const operators = [...new Set([...operatorsFor(parameter), condition.op])].map((op) => [op, OPERATORS[op]]);
  return [
    select("About", options, parameter.path, form.reshape((path) => (conditions[index] = conditionOn(named(path))))),
    parameter === ANY_ARGUMENT && input("Which argument", withoutArgs(condition.path), (name) => setPath(withArgs(name.trim())), "amount, or items[*].price"),
    parameter === ANY_MARK && input("Which mark", condition.path.slice(ANY_MARK.path.length), (name) => setPath(ANY_MARK.path + name.trim())),
    select("Comparison", operators, condition.op, form.reshape(setOperator)),
    valueField(form, condition, parameter),
  ].flat();
}

/** A row for each condition. `lead` starts the first, which can be dropped only if `mayBeEmpty`. */
export function conditionRows(form, conditions, lead, mayBeEmpty = false) {
  return conditions.map((condition, index) => {
    const options = [["not", "The opposite"], ["ignore_case", "In any letter case"], ["optional", "Only where it is given"]];
    const extra = more(condition, options.map(([key]) => key), row(options.map(([key, label]) => flag(form, condition, key, label))));
    const line = row(index ? "and" : lead, conditionFields(form, conditions, index), (index > 0 || mayBeEmpty) && remover(form, conditions, condition, "Drop"), extra);
    line.classList.add("condition");
    return line;
  });
}

/** The conditions under `when`, which narrow a limit or a mark to some calls. */
export function narrowing(form, object) {
  const add = form.reshape(() => (object.when ??= []).push(newCondition(form.tool)));
  return [...conditionRows(form, object.when ?? [], "Only if", true), row(button("Only for some calls…", add))];
}
