// Sends forms from the page, so that a failure shows in place and nothing typed is lost.
import { all, coded, make, one, post } from "./dom.js";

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

async function submit(event) {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post" || "native" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  if (form.dataset.confirm && !(await confirmed(submitter.textContent, form.dataset.confirm))) return;
  one("#failure")?.remove();
  for (const input of all("[aria-invalid]", form)) input.removeAttribute("aria-invalid");
  form.ariaBusy = "true";
  const fields = new FormData(form, submitter);
  let answer = await post(form.getAttribute("action"), fields);
  if (answer.field === "confirm") {
    if (!(await confirmed(submitter.textContent, answer.error))) return void (form.ariaBusy = "false");
    fields.set("confirm", "true");
    answer = await post(form.getAttribute("action"), fields);
  }
  if (answer.location) {
    form.dispatchEvent(new Event("saved"));
    location.assign(answer.location);
  } else {
    form.ariaBusy = "false";
    showFailure(form, answer);
  }
}

document.addEventListener("submit", submit);
addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => (form.ariaBusy = "false")));
