// "Try a call": a form made from the tool's schema, judged by the policy as it stands.
import { coded, make, one } from "../dom.js";
import { digits, isNumber } from "./model.js";

const OUTCOMES = { allow: "Allowed", deny: "Denied", approve: "Needs approval" };

function field({ name, kind, required, choices }) {
  const offered = kind === "boolean" ? [true, false] : choices;
  const options = offered.map((choice) => make("option", { value: JSON.stringify(choice) }, digits(choice)));
  const placeholder = { array: "With commas, or as JSON", object: "As JSON" }[kind] ?? kind;
  const input = options.length > 0 ? make("select", {}, make("option", { value: "" }, "Left out"), options) : make("input", { placeholder });
  /** The argument as JSON text, so that a number keeps its digits. */
  const json = () => {
    const text = input.value;
    if (options.length > 0 || (kind !== "string" && (isNumber(text) || /^\s*[[{]/.test(text)))) return text;
    return JSON.stringify(kind === "array" ? text.split(",").map((part) => part.trim()) : text);
  };
  return {
    label: make("label", {}, required ? name : `${name} (optional)`, input),
    member: () => input.value && `${JSON.stringify(name)}: ${json()}`,
  };
}

function outcome({ error, decision, message, rule }) {
  if (error) return make("p", { className: "notice danger" }, coded(error));
  const why = rule && make("small", {}, "Rule ", make("code", {}, rule));
  return make("p", { className: `notice is-${decision}` }, make("strong", {}, `${OUTCOMES[decision]}. `), decision !== "allow" && message, why);
}

/** @type {(tools: any[], judge: (call: {tool: string, args: string}) => Promise<any>) => void} */
export function startTrial(tools, judge) {
  const chooser = one("#trial-tool");
  let fields = [];
  chooser.append(...tools.map((tool) => make("option", {}, tool.shown)));
  chooser.onchange = () => {
    fields = (tools[chooser.selectedIndex]?.parameters ?? []).filter(({ name }) => name !== null).map(field);
    one("#trial-arguments").replaceChildren(...fields.map(({ label }) => label));
    one("#trial-result").replaceChildren();
  };
  chooser.onchange();
  one("#trial-run").disabled = tools.length === 0;
  one("#trial-run").onclick = async () => {
    const args = `{${fields.map(({ member }) => member()).filter(Boolean).join(", ")}}`;
    one("#trial-result").replaceChildren(outcome(await judge({ tool: tools[chooser.selectedIndex].name, args })));
  };
}
