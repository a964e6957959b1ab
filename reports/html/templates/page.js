"use strict";
// Everything here is a convenience: the page reads the same without it.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filter = document.getElementById("filter");
let unfolded = [];

// An element with data-find is shown if each word is in its own text or in an enclosing data-scope.
function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const fold of unfolded) fold.open = false;
  const shown = all("[data-find], .ledger tbody tr").filter((item) => {
    item.text ??= `${item.closest("[data-scope]")?.dataset.scope ?? ""} ${item.dataset.find ?? ""} ${
      item.matches("tr") ? [...item.cells].map((cell) => cell.textContent).join(" ") : item.firstElementChild.textContent
    }`.toLowerCase();
    return !(item.hidden = !words.every((word) => item.text.includes(word)));
  });
  const live = new Set();
  for (let item of shown) while ((item = item.parentElement.closest("[data-group]")) && !live.has(item)) live.add(item);
  for (const group of all("[data-group]")) group.hidden = words.length > 0 && !live.has(group);
  unfolded = words.length && shown.length < 200 ? [...live].filter((group) => group.open === false) : [];
  for (const fold of unfolded) fold.open = true;
  document.getElementById("matches").textContent =
    !words.length ? "" : shown.length === 1 ? "1 match" : `${shown.length || "No"} matches`;
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (filter && target.closest("[hidden]")) {
    filter.value = "";
    applyFilter();
  }
  for (let fold = target; (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
  target.scrollIntoView();
}

if (filter) {
  filter.parentElement.hidden = false;
  filter.addEventListener("input", applyFilter);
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
