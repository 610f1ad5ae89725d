// Follows links between the parts of the page. The URL's fragment is the id of the element that was
// last chosen, and `follow` reveals that element even if it is folded away. So a click and a
// bookmark work in the same way. A step that was seen before is restored by history.js.
"use strict";

/** The functions that reveal targets which need more than unfolding, by the first word of the id. */
const openers = new Map();

function mark(element) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  element?.classList.add("chosen");
}

const folds = [...document.querySelectorAll("details")];

keepers.set("folds", {
  save: () => folds.map((fold) => Number(fold.open)),
  restore: (saved) => folds.forEach((fold, position) => (fold.open = Boolean(saved[position]))),
});

keepers.set("mark", {
  save: () => landmarks.indexOf(document.querySelector(".chosen")),
  restore: (position) => mark(landmarks[position]),
});

function reveal(target) {
  const item = target.closest(".item");
  if (item?.hidden) unhide(item);
  for (let at = target; at; at = at.parentElement) {
    if (at.matches("details")) at.open = true;
  }
  const isSection = target.matches("section");
  mark(isSection ? null : target);
  (target.closest(".card") ?? target).scrollIntoView({ block: target.matches(".row") ? "center" : "start" });
  focusOn(target.querySelector(":scope > summary") ?? target);
}

function follow() {
  const id = location.hash.slice(1);
  const open = openers.get(id.split("-")[0]);
  const target = document.getElementById(id);
  if (open) open(id);
  else if (target) reveal(target);
}

/** Puts a choice into the URL, without a step in the history. */
function remember(id) {
  history.replaceState(history.state, "", `#${id}`);
}

/** Whether the last click followed a link, and so may have moved the page under the pointer. */
let hasJustFollowed = false;

/** Keeps the rest of a double click on a link from acting on whatever is now in its place. */
function ignoreRepeat(event) {
  if (event.detail < 2) {
    hasJustFollowed = false;
  } else if (hasJustFollowed) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

for (const name of ["mousedown", "click", "dblclick"]) addEventListener(name, ignoreRepeat, true);

document.addEventListener("click", (event) => {
  const summary = event.target.closest(".linked > summary");
  if (summary && !summary.parentElement.open) remember(summary.parentElement.id);

  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  hasJustFollowed = true;
  saveStep();
  history.pushState(null, "", link.hash);
  arrive();
});

function arrive() {
  if (!enterStep()) follow();
}

addEventListener("popstate", () => {
  saveStep();
  arrive();
});
addEventListener("load", arrive);
