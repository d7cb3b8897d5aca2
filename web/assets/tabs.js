// Tabs, by mouse and by arrow keys. Without this script, every panel shows.
import { all, one } from "./dom.js";

const panelOf = (tab) => document.getElementById(tab.getAttribute("aria-controls"));

/** @type {(chosen: HTMLElement) => void} */
export function choose(chosen) {
  for (const tab of all("[role=tab]", chosen.parentElement)) {
    tab.ariaSelected = String(tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    panelOf(tab).hidden = tab !== chosen;
  }
  panelOf(chosen).dispatchEvent(new Event("shown"));
}

for (const list of all("[role=tablist]")) {
  const tabs = all("[role=tab]", list);
  tabs.forEach((tab, index) => {
    tab.onclick = () => choose(tab);
    tab.onkeydown = ({ key }) => {
      const place = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[key];
      if (place === undefined) return;
      choose(tabs.at(place));
      tabs.at(place).focus();
    };
  });
  choose(one("[aria-selected=true]", list));
}
