// Links between the parts. The URL's fragment is the id of what was last chosen, and `follow` makes
// that show, wherever it is folded away. So a click, a reload and Back all take the same path.
"use strict";

/** For targets that need more than unfolding, a function by the first word of their ids. */
const openers = new Map();

function mark(element) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  element?.classList.add("chosen");
}

/** Moves the focus too, so that Tab goes on from the target. */
function focusOn(element) {
  if (!element.matches("a, summary, [tabindex]")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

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
  history.replaceState(null, "", `#${id}`);
}

document.addEventListener("click", (event) => {
  const summary = event.target.closest(".linked > summary");
  if (summary && !summary.parentElement.open) remember(summary.parentElement.id);

  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState({ scrollY }, "");
  history.pushState(null, "", link.hash);
  follow();
});

history.scrollRestoration = "manual";
addEventListener("popstate", (event) => {
  follow();
  if (event.state) scrollTo(0, event.state.scrollY);
});
addEventListener("load", follow);
