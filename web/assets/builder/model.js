// A policy in its canonical form, as the builder reads and changes it. What it doesn't touch stays.

import { parse, stringify } from "./numbers.js";

export const VERDICTS = ["allow", "limit", "approve", "deny", "hide", "custom"];
const ACTIONS = { allow: "allow", deny: "deny", require_approval: "approve" };

function matches(pattern, name) {
  const [first, ...rest] = pattern.split("*");
  const last = rest.pop();
  if (last === undefined || !name.startsWith(first)) return false;
  let at = first.length;
  for (const part of rest) {
    at = name.indexOf(part, at);
    if (at < 0) return false;
    at += part.length;
  }
  return name.length - last.length >= at && name.endsWith(last);
}

const hasOnly = (object, keys) => Object.keys(object).every((key) => keys.includes(key));

const limitsIn = ({ tools = {}, categories = {}, traits = {}, all_tools: everyTool = {} }) =>
  [...[tools, categories, traits].flatMap(Object.values), everyTool].flatMap((rule) => rule.limits ?? []);

/** A preset's guard against secret files or a redaction's marker. It stays, whichever verdict is chosen. */
export const isGuard = ({ conditions: [first, ...more] }) =>
  more.length === 0
    ? first?.value === "[redacted:" || (first?.op === "path_like" && first.value.includes?.(".git-credentials"))
    : more.length === 1 && first.op === "path_like" && first.value.includes?.(".terraform.d/");

const isFileGuard = (guard) => isGuard(guard) && guard.conditions.at(-1).op === "path_like";

/** `read_only` has this beside a tool's guards. Choosing a verdict for the tool drops it. */
const keepsToReads = ({ conditions: [first, ...more] }) => more.length === 0 && first?.path === "tool.category" && first.op === "neq" && first.value === "read";

function kindOf({ deny_if: denials = [], ...rule }) {
  const action = ACTIONS[rule.action ?? "allow"];
  if (!denials.every((denial) => isGuard(denial) || keepsToReads(denial))) return "custom";
  if (hasOnly(rule, ["action", "reason", "approval_timeout", "two_person", "ask"])) return action;
  const isSimple = rule.limits?.length === 1 && hasOnly(rule.limits[0], ["counter", "window", "max", "scope"]);
  return action === "allow" && isSimple && hasOnly(rule, ["action", "limits"]) ? "limit" : "custom";
}

export class Model {
  constructor(document) {
    this.document = document;
    this.findPatterns();
    /** By tool, the rule that each verdict last had, so that choosing it again brings that back. */
    this.earlier = new Map();
    this.savedLimits = limitsIn(document).map((limit) => ({ ...limit }));
    /** By limit, the counter that each unit last had. */
    this.counters = new WeakMap();
  }

  findPatterns() {
    this.patterns = Object.keys(this.document.tools ?? {}).filter((name) => name.includes("*"));
  }

  get text() {
    return stringify(this.document);
  }

  rule(tool) {
    return this.document.tools?.[tool.name];
  }

  /** The tool's verdict, a note on where that comes from, and whether only a wider rule can change it. */
  standing(tool) {
    const { hide = [], categories, tools } = this.document;
    const hider = hide.find((pattern) => matches(pattern, tool.name));
    if (hider) return { verdict: "hide", note: `Hidden by the pattern \`${hider}\`, below.`, isFixed: true };
    if (hide.includes(tool.name)) return { verdict: "hide" };
    const patterns = this.patterns.filter((pattern) => matches(pattern, tool.name));
    const onTop = [["every tool", this.document.all_tools], ...tool.traits.map((name) => [`the trait \`${name}\``, this.document.traits?.[name]])];
    const wider = [...patterns.map((pattern) => [`the pattern \`${pattern}\``, tools[pattern]]), ...onTop].filter(([, rule]) => rule);
    const denier = wider.find(([, rule]) => rule.action === "deny");
    if (denier) return { verdict: "deny", note: `Refused by the rule for ${denier[0]}, below.`, isFixed: true };
    const guarding = onTop.filter(([, rule]) => rule && !hasOnly(rule, ["marks"])).map(([source]) => source);
    const more = guarding.length > 0 ? ` The rule for ${guarding.join(" and for ")} applies too.` : "";
    const [own, category] = [this.rule(tool), categories?.[tool.category]];
    const inherited = patterns.map((pattern) => [`the pattern \`${pattern}\``, tools[pattern]]);
    if (category && ![own, ...inherited.map(([, rule]) => rule)].some((rule) => rule?.action)) {
      inherited.push([`the category \`${tool.category}\``, category]);
    }
    const sources = inherited.map(([source]) => source).join(" and ");
    const [isFixed, note] = [!tool.isPlain, (sources && `${own ? "Also under" : "Follows"} ${sources}.`) + more];
    const kinds = inherited.map(([, rule]) => kindOf(rule));
    if (!own && kinds.length === 0) return { verdict: this.document.default, note: `Follows the default.${more}`, isFixed };
    // A denial wins, whichever entry it comes from.
    const verdict = kinds.includes("deny") ? "deny" : [own && kindOf(own), ...kinds].find((kind) => kind && kind !== "allow");
    return { verdict: verdict ?? "allow", note, isFixed };
  }

  /** A name that no other limit has or had, since one name means one count. */
  freeCounter(base) {
    const taken = [...this.savedLimits, ...limitsIn(this.document)].map(({ counter }) => counter);
    let counter = base;
    for (let suffix = 2; taken.includes(counter); suffix += 1) counter = `${base}_${suffix}`;
    return counter;
  }

  /** Makes a limit count calls, or the sum of the argument at `path`. What it has counted is in the old unit, so it gets another counter. */
  setUnit(tool, limit, path) {
    const own = this.counters.get(limit) ?? new Map();
    own.set(limit.increment_from ?? "", { counter: limit.counter, increment: limit.increment });
    this.counters.set(limit, own);
    const fresh = { counter: this.freeCounter(`${tool.name.toLowerCase()}_${path ? "total" : "calls"}`), increment: undefined };
    Object.assign(limit, { increment_from: path || undefined }, own.get(path) ?? fresh);
  }

  newLimit(tool) {
    const counter = this.freeCounter(`${tool.name.toLowerCase()}_rate`);
    return { counter, window: "minute", max: ["read", "write"].includes(tool.category) ? 30 : 10, scope: "grant" };
  }

  /** A preset writes no guards for a tool that it hides or denies. Its list of secret files may have been edited since. */
  missingGuards(tool) {
    const { tools = {}, all_tools: everyTool = {} } = this.document;
    if (!["hide", "deny"].includes(this.standing(tool).verdict)) return [];
    const fileGuardsOf = (rule) => (rule.deny_if ?? []).filter(isFileGuard);
    const [like] = [everyTool, ...Object.values(tools)].flatMap(fileGuardsOf);
    const redacts = everyTool.inspect?.some((entry) => entry.action === "redact" && entry.find?.includes("secrets"));
    const covered = fileGuardsOf(everyTool).map(({ conditions: [only] }) => only.path);
    return tool.guards.flatMap((guard) => {
      const [{ op, path }] = guard.conditions;
      if (!redacts && (!like || op !== "path_like")) return [];
      if (!isFileGuard(guard)) return guard;
      if (covered.includes(path)) return [];
      return like ? { ...like, conditions: [{ ...like.conditions[0], path }] } : guard;
    });
  }

  choose(tool, verdict) {
    const { document } = this;
    const missing = this.missingGuards(tool);
    const [own, earlier] = [this.rule(tool), this.earlier.get(tool) ?? {}];
    if (own) earlier[kindOf(own)] = parse(stringify(own));
    this.earlier.set(tool, earlier);
    document.hide = (document.hide ?? []).filter((name) => name !== tool.name);
    document.tools ??= Object.create(null);
    if (own) document.tools[tool.name] = {};
    // An action makes the tool's rule replace its category's.
    const category = document.categories?.[tool.category];
    const guards = [own, ...Object.values(earlier), category].flatMap((rule) => rule?.deny_if ?? []).filter(isGuard).concat(missing);
    const unique = [...new Map(guards.map((guard) => [JSON.stringify(guard), guard])).values()];
    const base = { ...(category && { action: "allow" }), ...(unique.length > 0 && { deny_if: unique }) };
    // A verdict that the tool has from its category stays on the same terms, and who approves always does.
    const inherited = (kind) => (category && kindOf(category) === kind ? parse(stringify(category)) : {});
    const approvers = Object.entries(category ?? {}).filter(([key]) => ["two_person", "approvers"].includes(key));
    // Custom changes nothing until something is added, so it starts from the rule that holds now.
    const asInCategory = () => {
      const { deny_if: denials = [], ...rule } = category && category.action !== "deny" ? parse(stringify(category)) : {};
      const all = [...unique, ...denials.filter((denial) => !isGuard(denial))];
      return { ...base, ...rule, ...(all.length > 0 && { deny_if: all }) };
    };
    const fresh = {
      allow: () => base,
      limit: () => ({ ...base, limits: [this.newLimit(tool)] }),
      approve: () => ({ ...inherited("approve"), ...Object.fromEntries(approvers), ...base, action: "require_approval" }),
      deny: () => ({ action: "deny" }),
      custom: () => (own && own.action !== "deny" ? own : asInCategory()),
    };
    if (verdict === "hide") {
      document.hide.push(tool.name);
      delete document.tools[tool.name];
    } else {
      document.tools[tool.name] = (verdict !== "allow" && earlier[verdict]) || fresh[verdict]();
    }
    if (document.hide.length === 0) delete document.hide;
  }
}
