"use strict";
// Everything here is a convenience: the page reads the same without it.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filter = document.getElementById("filter");
let unfolded = [];

// What the filter searches: an item's keywords, those of its data-scope, and the text that it shows.
function searchText(item) {
  const parts = item.matches("tr") ? all("th, td, small", item) : [item.querySelector("[data-text]") ?? item];
  const scope = item.closest("[data-scope]")?.dataset.scope;
  return [scope, item.dataset.find, ...parts.map((part) => part.textContent)].join(" ").toLowerCase();
}

// "fused=True" and "fused," both ask for "fused".
function wordsOf(text) {
  const words = text.toLowerCase().replace(/=\S*/g, " ").split(/[\s,()]+/);
  return words.map((word) => (word === "pytorch" ? "torch" : word)).filter(Boolean);
}

function applyFilter() {
  const words = wordsOf(filter.value);
  const items = all("[data-find], .ledger tbody tr");
  for (const item of items) {
    item.searchText ??= searchText(item);
    item.hidden = !words.every((word) => item.searchText.includes(word));
  }
  const shown = items.filter((item) => !item.hidden);
  showGroups(shown, words.length > 0);

  // A word that is nowhere was mistyped or not measured, so an empty section must not look like good news.
  const unknown = words.filter((word) => !items.some((item) => item.searchText.includes(word)));
  for (const note of all("[data-none]")) {
    const cards = all(".finding:not(.plain)", note.closest("section"));
    note.hidden = !words.length || cards.some((card) => !card.hidden);
    note.original ??= note.textContent;
    note.textContent = unknown.length ? `Nothing here is called “${unknown[0]}”. It may not have been measured.` : note.original;
    note.className = unknown.length ? "card plain" : "card good";
  }
  for (const count of all("[data-count]")) {
    count.total ??= count.textContent;
    const left = all(count.dataset.count).filter((card) => !card.hidden).length;
    count.textContent = words.length ? `${left} of ${count.total}` : count.total;
  }
  const matches = shown.length === 1 ? "1 match" : `${shown.length || "No"} matches`;
  document.getElementById("matches").textContent = words.length ? matches : "";
}

// Hides each data-group that has no match, and unfolds the others.
function showGroups(shown, isFiltered) {
  const live = new Set();
  for (const item of shown) {
    let group = item.parentElement.closest("[data-group]");
    while (group && !live.has(group)) {
      live.add(group);
      group = group.parentElement.closest("[data-group]");
    }
  }
  for (const group of all("[data-group]")) group.hidden = isFiltered && !live.has(group);
  for (const fold of unfolded) fold.open = false;
  unfolded = isFiltered && shown.length < 200 ? [...live].filter((group) => group.open === false) : [];
  for (const fold of unfolded) fold.open = true;
}

function setFilter(text) {
  filter.value = text;
  applyFilter();
  const address = new URL(location.href);
  address.search = text ? new URLSearchParams({ q: text }) : "";
  try {
    history.replaceState(null, "", address);
  } catch {
    // A sandboxed frame has no address of its own to keep it in.
  }
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (filter && target.closest("[hidden]")) setFilter("");
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (target.matches(".finding")) for (const fold of all("details", target)) fold.open = true;
  target.scrollIntoView();
}

if (filter) {
  filter.parentElement.hidden = false;
  filter.addEventListener("input", () => setFilter(filter.value));
  const asked = new URLSearchParams(location.search).get("q");
  if (asked) setFilter(asked);
}
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.hash);
});
reveal(location.hash);

for (const block of all("pre > code")) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
  block.before(button);
}

let printed = [];
addEventListener("beforeprint", () => {
  printed = all("details[data-print]:not([open])");
  for (const fold of printed) fold.open = true;
});
addEventListener("afterprint", () => printed.forEach((fold) => (fold.open = false)));
