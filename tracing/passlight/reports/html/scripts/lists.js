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

const lists = [...document.querySelectorAll(".list")];

/** The items of each list, in the order in which the page was written. */
const itemsOf = new Map(lists.map((list) => [list, [...list.querySelectorAll(".item")]]));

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

/** Compares two cells. In a column of numbers, a cell without one is last in both directions. */
function compareCells(a, b, isNumeric, sign) {
  if (!isNumeric) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  const isBlank = (cell) => cell.dataset.value === undefined;
  if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
  return sign * (a.dataset.value - b.dataset.value);
}

/** Sorts a table by a column's number. Without a direction, the rows get their first order back. */
function sortTable(list, column, direction) {
  const headers = list.querySelectorAll("th");
  for (const header of headers) header.removeAttribute("aria-sort");
  const rows = [...itemsOf.get(list)];
  if (direction) {
    headers[column].setAttribute("aria-sort", direction);
    const isNumeric = headers[column].classList.contains("number");
    const sign = direction === "descending" ? -1 : 1;
    rows.sort((a, b) => compareCells(a.cells[column], b.cells[column], isNumeric, sign));
  }
  list.querySelector("tbody").append(...rows);
}

function sortBy(header) {
  const previous = header.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : header.classList.contains("number");
  const list = header.closest(".list");
  sortTable(list, header.cellIndex, descending ? "descending" : "ascending");
  refreshList(list);
}

function saveList(list) {
  const sorted = list.querySelector("[aria-sort]");
  return {
    filter: list.querySelector("input")?.value,
    isWhole: list.classList.contains("whole"),
    column: sorted?.cellIndex,
    direction: sorted?.getAttribute("aria-sort"),
    shown: itemsOf.get(list).flatMap((item, position) => (item.hidden ? [] : [position])),
  };
}

function restoreList(list, saved) {
  const input = list.querySelector("input");
  if (input) input.value = saved.filter;
  list.classList.toggle("whole", saved.isWhole);
  if (saved.direction || list.querySelector("[aria-sort]")) sortTable(list, saved.column, saved.direction);
  refreshList(list);
  for (const position of saved.shown) itemsOf.get(list)[position].hidden = false;
}

keepers.set("lists", {
  save: () => lists.map(saveList),
  restore: (saved) => lists.forEach((list, position) => restoreList(list, saved[position])),
});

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

for (const list of lists) {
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
