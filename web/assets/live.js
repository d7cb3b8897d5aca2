// Keeps the parts of a page that are marked `data-live` up to date.
import { all, SCRIPT } from "./dom.js";

const INTERVAL_MS = 1500;

/** Someone who is reading or using a part shouldn't have it change under them. */
function isInUse(region) {
  const selection = getSelection();
  return region.contains(document.activeElement) || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

/** Adds at the end and greys out what has gone, so that no button moves under a finger. */
function merge(region, fresh) {
  const ids = [...fresh.children].map(({ id }) => id);
  for (const item of region.children) item.inert = !ids.includes(item.id);
  region.append(...[...fresh.children].filter(({ id }) => !document.getElementById(id)));
}

async function refresh() {
  const response = await fetch(location.href, { headers: SCRIPT });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of all("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && region.dataset.live === "keyed") merge(region, fresh);
    else if (fresh && !isInUse(region) && fresh.innerHTML !== region.innerHTML) region.replaceChildren(...fresh.childNodes);
  }
}

async function poll() {
  // A failure is tried again at the next turn.
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(poll, INTERVAL_MS);
}

if (all("[data-live]").length > 0) setTimeout(poll, INTERVAL_MS);
