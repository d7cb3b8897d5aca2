// The builder's small controls. Each changes one key of an object, and then tells its form.
import { button, make, select } from "../dom.js";

/**
 * What controls are drawn for. `changed` is for a new value; `reshape` wraps a change that adds or removes controls.
 * @typedef {{model: any, tool: any, changed: (_?: any) => void, reshape: (change: (value?: any) => any) => (value?: any) => void}} Form
 */

export const row = (...children) => make("div", { className: "actions" }, ...children);
export const clause = (...children) => make("div", { className: "stack clause" }, ...children);
export const withoutArgs = (path) => path.replace(/^args\.?/, "");
export const withArgs = (name) => name && (/^args\b/.test(name) ? name : `args${name.startsWith("[") ? "" : "."}${name}`);
/** A member that has a comma stands in double quotes, with each of its own doubled. */
export const commaSeparated = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g)].map(([part, quoted]) => quoted?.replaceAll('""', '"') ?? part.trim()).filter(Boolean);

export const withCommas = (members) => members.map((member) => (/[,"]|^\s|\s$/.test(member) ? `"${member.replaceAll('"', '""')}"` : member)).join(", ");

export const input = (label, value, set, placeholder = "") =>
  make("input", { "aria-label": label, placeholder, value, spellcheck: false, oninput: ({ target }) => set(target.value) });

/** A field whose text may be unreadable. `take` gives what is wrong with it, and the policy can't be saved meanwhile. */
export function checkedInput(label, value, take, placeholder = "") {
  const problem = make("span", { className: "notice danger", role: "alert", hidden: true });
  const check = (typed) => {
    const fault = take(typed) ?? "";
    field.setCustomValidity(fault);
    Object.assign(problem, { textContent: fault, hidden: !fault });
  };
  const field = input(label, value, check, placeholder);
  field.setAttribute("form", "policy");
  // That would have Enter save a rule that is half built.
  field.onkeydown = (event) => void (event.key === "Enter" && event.preventDefault());
  return [field, problem];
}

/** Left empty, the key goes. */
export const text = (form, object, key, label, placeholder = label) =>
  input(label, object[key] ?? "", (typed) => form.changed((object[key] = typed || undefined)), placeholder);

export const words = (form, object, key, label) =>
  input(label, withCommas(object[key] ?? []), (typed) => form.changed((object[key] = commaSeparated(typed))), "With commas");

export const argument = (form, object, key, label, placeholder) =>
  input(label, withoutArgs(object[key] ?? ""), (typed) => form.changed((object[key] = withArgs(typed.trim()) || undefined)), placeholder);

export const choice = (form, object, key, label, options) =>
  select(label, options, object[key] ?? "", (chosen) => form.changed((object[key] = chosen || undefined)));

export const checkbox = (label, checked, set) =>
  make("label", { className: "inline" }, make("input", { type: "checkbox", checked, onchange: ({ target }) => set(target.checked) }), label);

export const flag = (form, object, key, label) => checkbox(label, object[key] === true, (isOn) => form.changed((object[key] = isOn || undefined)));

export const remover = (form, list, item, label = "Remove") => button(label, form.reshape(() => list.splice(list.indexOf(item), 1)));

const unfolded = new WeakSet();

/** Controls that few need. They stay open once they have been opened. */
export function more(object, keys, ...children) {
  const ontoggle = ({ target }) => (target.open ? unfolded.add(object) : unfolded.delete(object));
  const open = unfolded.has(object) || keys.some((key) => object[key] !== undefined);
  return make("details", { open, ontoggle }, make("summary", {}, "More"), make("div", { className: "stack" }, ...children));
}

/** Draws again after a change, with the focus where it was. */
export function redrawing(element, change, draw) {
  return (value) => {
    const controls = () => [...element.querySelectorAll("button, input, select")];
    const place = controls().indexOf(document.activeElement);
    change(value);
    draw();
    (controls()[place] ?? controls().at(-1))?.focus();
  };
}
