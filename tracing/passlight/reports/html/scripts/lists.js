// Filters and sorts lists of cards or rows. A list shows only its first few items at first.
"use strict";

/** Splits a search into its words, all of which must match. */
const wordsOf = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);

const searchTexts = new WeakMap();

/** Returns an element's text, including what its cells cut off, with a space between cells. */
function searchText(element) {
  if (!searchTexts.has(element)) {
    const pieces = [element.dataset.uncut ?? ""];
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const piece = walker.currentNode;
      if (!piece.parentElement.closest(".unsearched")) pieces.push(piece.data);
    }
    searchTexts.set(element, pieces.join(" ").toLowerCase());
  }
  return searchTexts.get(element);
}

const matches = (element, words) => words.every((word) => searchText(element).includes(word));

const matchCount = (found, all) => (found ? `${found} of ${all} match` : "No matches");

function refreshList(list) {
  const input = list.querySelector("input");
  const words = input ? wordsOf(input) : [];
  const items = [...list.querySelectorAll(".item")];
  const found = items.filter((item) => matches(item, words));
  // One or two more items are shown at once, since a button would take as much room as they do.
  const isLong = found.length > Number(list.dataset.shown) + 2 && !words.length;
  const isCut = isLong && !list.classList.contains("whole");
  const shown = new Set(isCut ? found.slice(0, list.dataset.shown) : found);
  for (const item of items) item.hidden = !shown.has(item);
  for (const rest of list.querySelectorAll(".rest")) {
    rest.open = words.some((word) => searchText(rest).includes(word));
  }
  const button = list.querySelector(".all");
  button.hidden = !isLong;
  button.textContent = isCut ? `Show all ${items.length}` : "Show fewer";
  if (input) {
    input.nextElementSibling.textContent = words.length ? matchCount(found.length, items.length) : "";
  }
}

/** Makes a hidden item show, for a link that leads into it. */
function unhide(item) {
  const list = item.closest(".list");
  const input = list.querySelector("input");
  if (input) input.value = "";
  refreshList(list);
  item.hidden = false;
}

function sortBy(header) {
  const numeric = header.classList.contains("number");
  const previous = header.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : numeric;
  for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const compare = (a, b) =>
    numeric
      ? (a.dataset.value ?? -1) - (b.dataset.value ?? -1)
      : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  const body = header.closest("table").tBodies[0];
  const cell = (row) => row.cells[header.cellIndex];
  body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b)) * (descending ? -1 : 1)));
  refreshList(header.closest(".list"));
}

/** Colours a diff when it is first shown, which keeps the page quick to load. */
function colourDiffs(holder) {
  for (const diff of holder.querySelectorAll(".diff:not(.coloured)")) {
    const lines = diff.textContent.split("\n").map((line) => {
      const element = document.createElement({ "+": "ins", "-": "del" }[line[0]] ?? "span");
      element.textContent = `${line}\n`;
      return element;
    });
    diff.replaceChildren(...lines);
    diff.classList.add("coloured");
  }
}

for (const list of document.querySelectorAll(".list")) {
  list.querySelector("input")?.addEventListener("input", () => refreshList(list));
  list.querySelector(".all").addEventListener("click", (event) => {
    const isWhole = list.classList.toggle("whole");
    refreshList(list);
    if (!isWhole) event.target.scrollIntoView({ block: "nearest" });
  });
  for (const header of list.querySelectorAll("th")) {
    header.addEventListener("click", () => sortBy(header));
  }
  refreshList(list);
}

document.addEventListener("toggle", (event) => colourDiffs(event.target), true);
