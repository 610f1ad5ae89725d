// Keeps the page as the reader left it, for each step of the browser's history. Back, Forward and a
// reload then bring back what was unfolded, filtered, sorted and zoomed, with the scroll and focus.
"use strict";

/** How to save and restore each kind of state, by name. They are restored in the order of adding. */
const keepers = new Map();

/** The elements that can have the focus or the mark. Their positions here identify them. */
const landmarks = [...document.querySelectorAll("a, button, input, summary, pre, [id]")];

/** The saved steps. They also go to sessionStorage, which outlives a reload, where it is allowed. */
const savedSteps = new Map();
let currentStep = null;

/** A report that is written again to the same file must not get the state of the earlier one. */
const storageKey = (step) => `${document.body.dataset.run} ${landmarks.length} ${step}`;

/** Notes the focus. A link that a script made is noted by its target and its holder. */
function saveFocus() {
  let holder = document.activeElement;
  while (holder && !landmarks.includes(holder)) holder = holder.parentElement;
  const href = holder === document.activeElement ? null : document.activeElement.getAttribute("href");
  return { position: landmarks.indexOf(holder), href };
}

function restoreFocus({ position, href }) {
  const holder = landmarks[position];
  const element = href ? holder?.querySelector(`a[href="${href}"]`) : holder;
  if (element) focusOn(element);
  else document.activeElement.blur();
}

/** Moves the focus to an element, so that Tab goes on from there. */
function focusOn(element) {
  if (!element.matches("a, button, input, summary, [tabindex]")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function saveStep() {
  const state = { scrollY, focus: saveFocus() };
  for (const [name, keeper] of keepers) state[name] = keeper.save();
  savedSteps.set(currentStep, state);
  try {
    sessionStorage.setItem(storageKey(currentStep), JSON.stringify(state));
  } catch {
    // Without storage, Back still works, and a reload follows the URL.
  }
}

function savedStep(step) {
  try {
    return savedSteps.get(step) ?? JSON.parse(sessionStorage.getItem(storageKey(step)));
  } catch {
    return null;
  }
}

/** Gives the history's current step a name if it has none, and restores it if it was saved. */
function enterStep() {
  currentStep = history.state?.step ?? Math.random().toString(36).slice(2);
  history.replaceState({ step: currentStep }, "");
  const state = savedStep(currentStep);
  if (!state) return false;
  for (const [name, keeper] of keepers) keeper.restore(state[name]);
  restoreFocus(state.focus);
  scrollTo(0, state.scrollY);
  return true;
}

history.scrollRestoration = "manual";
addEventListener("pagehide", saveStep);
