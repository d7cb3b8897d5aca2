// What every page has: copying, menus that close, and filtering a table.
import { all, one } from "./dom.js";
import "./forms.js";
import "./live.js";
import "./tabs.js";

async function copy(button) {
  const code = one("pre", button.parentElement);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // There is no clipboard over plain HTTP.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function closeMenus(kept) {
  for (const menu of all(".menu[open]")) menu.open = menu.contains(kept);
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.matches("[data-copy]")) copy(target);
  closeMenus(target);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));

for (const input of all("[data-filter]")) {
  input.oninput = () => {
    const wanted = input.value.trim().toLowerCase();
    for (const row of all(`${input.dataset.filter} [data-text]`)) row.hidden = !row.dataset.text.toLowerCase().includes(wanted);
  };
}

// On a phone the navigation scrolls sideways.
const current = one(".sidebar [aria-current]");
current?.parentElement.scrollTo({ left: current.offsetLeft - innerWidth / 3 });
