// Keeps the parts of a page that are marked `data-live` up to date.
import { all, freshPage, make, one } from "./dom.js";

const INTERVAL_MS = 1500;

/** Someone who is reading or using a part shouldn't have it change under them. */
function isInUse(region) {
  const selection = getSelection();
  return region.contains(document.activeElement) || (!selection.isCollapsed && region.contains(selection.anchorNode));
}

/** Adds at the end and greys out what has gone, so that no button moves under a finger. */
function merge(region, fresh) {
  const ids = [...fresh.children].map(({ id }) => id);
  // Ids rise with time, and an item that has slipped to the next page may still be open.
  const isBeyond = (item) => "hasMore" in fresh.dataset && item.matches("article") && item.id < ids.at(-1);
  for (const item of [...region.children].filter((each) => !isBeyond(each))) {
    const [expiry, later] = [item, fresh.ownerDocument.getElementById(item.id)].map((card) => card && all("time", card).at(-1));
    item.inert = !ids.includes(item.id);
    if (expiry) expiry.textContent = later?.textContent ?? "No longer open: it was decided, or has ended";
  }
  region.append(...[...fresh.children].filter(({ id }) => !document.getElementById(id)));
}

function showSignedOut(isSignedOut) {
  for (const sign of all("header .pulse")) sign.hidden = isSignedOut;
  if (!isSignedOut) return one("#signed-out")?.remove();
  if (one("#signed-out")) return;
  const link = make("a", { href: "/signin", target: "_blank" }, "Sign in again");
  one("main").prepend(make("p", { className: "notice danger", role: "alert", id: "signed-out" }, "You are signed out, so this page has stopped updating. ", link));
}

async function refresh() {
  const page = await freshPage();
  showSignedOut(!page);
  if (!page) return;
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
