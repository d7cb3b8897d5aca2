// Sends forms from the page, so that a failure shows in place and nothing typed is lost.
import { all, coded, freshPage, make, one, post } from "./dom.js";

/** The page may stay, as when a client's own application takes over. */
const NATIVE_BUSY_MS = 10_000;

function confirmed(title, consequence) {
  const dialog = make(
    "dialog",
    { className: "card", "aria-label": title },
    make(
      "form",
      { method: "dialog", className: "stack" },
      make("h2", {}, `${title}?`),
      make("p", {}, consequence),
      make(
        "div",
        { className: "actions" },
        make("button", { className: "button", value: "" }, "Cancel"),
        make("button", { className: "button danger", value: "yes" }, "Confirm"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

function showFailure(form, { error, field, status }) {
  const notice = make("p", { className: "notice danger", role: "alert", id: "failure" }, coded(error));
  const hasRoom = form.matches(".stack, .fields");
  (hasRoom ? form : one("main")).prepend(notice);
  notice.scrollIntoView({ block: "nearest" });
  const input = field && form.elements.namedItem(field);
  input?.setAttribute?.("aria-invalid", "true");
  input?.focus?.();
  for (const advice of all("[data-conflict]", form)) advice.hidden = status !== 409;
}

/** What a form would send if nobody had touched it. */
function storedValues(form) {
  const untouched = form.cloneNode(true);
  untouched.reset();
  return JSON.stringify([...new FormData(untouched)].filter(([name]) => name !== "csrf"));
}

/** A form marked `data-edits` sends every field, so it would put back what someone else has changed. */
async function staleness(form) {
  const page = await freshPage().catch(() => null);
  const fresh = page && all("form[data-edits]", page).find((other) => other.getAttribute("action") === form.getAttribute("action"));
  const isStale = fresh && storedValues(fresh) !== storedValues(form);
  return isStale && "Someone has changed this since you opened the page, so nothing was saved. Reload it, and make your change again.";
}

async function submit(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post") return;
  // A second click would spend a link that the first has used.
  if (form.ariaBusy === "true") return event.preventDefault();
  if ("native" in form.dataset) {
    form.ariaBusy = "true";
    return void setTimeout(() => (form.ariaBusy = "false"), NATIVE_BUSY_MS);
  }
  event.preventDefault();
  if (form.dataset.confirm && !(await confirmed(submitter.textContent, form.dataset.confirm))) return;
  one("#failure")?.remove();
  for (const input of all("[aria-invalid]", form)) input.removeAttribute("aria-invalid");
  form.ariaBusy = "true";
  // A listener may add a promise of what keeps the form from being sent.
  const detail = "edits" in form.dataset ? [staleness(form)] : [];
  form.dispatchEvent(new CustomEvent("preparing", { detail }));
  const error = (await Promise.all(detail)).find(Boolean);
  const [address, fields] = [form.getAttribute("action") ?? location.href, new FormData(form, submitter)];
  let answer = error ? { error } : await post(address, fields);
  if (answer.field === "confirm" && !form.elements.namedItem("confirm")) {
    if (!(await confirmed(submitter.textContent, answer.error))) return void (form.ariaBusy = "false");
    fields.set("confirm", "true");
    answer = await post(address, fields);
  }
  if (answer.location) {
    form.dispatchEvent(new Event("saved"));
    for (const note of all("[data-keep]")) if (note.value && !form.contains(note)) sessionStorage.setItem(note.dataset.keep, note.value);
    location.assign(answer.location);
  } else {
    form.ariaBusy = "false";
    showFailure(form, answer);
  }
}

for (const note of all("[data-keep]")) {
  note.value ||= sessionStorage.getItem(note.dataset.keep) ?? "";
  sessionStorage.removeItem(note.dataset.keep);
}
document.addEventListener("submit", submit);
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = "false")));
