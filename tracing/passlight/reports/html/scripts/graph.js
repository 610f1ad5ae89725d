// Navigates the graph. The page holds every module's drawing and every node's details, and this
// script shows one drawing and one node at a time.
"use strict";

(() => {
  const section = document.getElementById("graph");
  const viewer = section.querySelector(".viewer");
  if (!viewer) return;
  const MOST_MATCHES = 200;
  const LEAST_READABLE = 0.85;
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const nodes = [...viewer.querySelectorAll(".node")];
  let drawing = null;

  const sheet = () => drawing.querySelector(".sheet");

  /** Zooms around the middle of the view. */
  function setZoom(zoom) {
    const pane = sheet().parentElement;
    const across = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
    const down = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
    sheet().style.zoom = Math.min(2, Math.max(0.1, zoom));
    pane.scrollLeft = across * pane.scrollWidth - pane.clientWidth / 2;
    pane.scrollTop = down * pane.scrollHeight - pane.clientHeight / 2;
  }

  function centreOn(box) {
    const pane = sheet().parentElement;
    const frame = pane.getBoundingClientRect();
    const { left, top, width, height } = box.getBoundingClientRect();
    pane.scrollLeft += left + width / 2 - frame.left - pane.clientWidth / 2;
    pane.scrollTop += top + height / 2 - frame.top - pane.clientHeight / 2;
  }

  function fittingZoom() {
    const { width, height } = sheet().style;
    const pane = sheet().parentElement;
    const room = parseFloat(getComputedStyle(pane).maxHeight);
    return Math.min(1, pane.clientWidth / parseFloat(width), room / parseFloat(height)) * 0.99;
  }

  /** Zooms the drawing by a factor. A factor of 0 fits the whole drawing in view. */
  function zoomBy(factor) {
    setZoom(factor ? Number(sheet().style.zoom) * factor : fittingZoom());
    const box = drawing.querySelector(".box:focus") ?? drawing.querySelector(".box.chosen");
    if (box) centreOn(box);
  }

  function showDrawing(next) {
    if (drawing === next) return;
    if (drawing) drawing.hidden = true;
    drawing = next;
    drawing.hidden = false;
    setZoom(Math.max(LEAST_READABLE, fittingZoom()));
    const pane = sheet().parentElement;
    pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, 0);
  }

  function showDetails(id) {
    for (const node of nodes) node.hidden = node.dataset.node !== id;
    viewer.querySelector(".key").hidden = id !== null;
    viewer.querySelector("aside").scrollTop = 0;
  }

  function goTo(box) {
    for (const part of [section, viewer]) part.scrollIntoView({ block: "nearest" });
    box.scrollIntoView({ block: "nearest", inline: "nearest" });
    focusOn(box);
  }

  openers.set("module", (id) => {
    const target = document.getElementById(id);
    if (!target) return;
    const cameFrom = target.querySelector(`.box[href="#${drawing.id}"]`);
    showDrawing(target);
    showDetails(null);
    mark(null);
    goTo(cameFrom ?? topmost(target));
  });

  openers.set("node", (id) => {
    const box = document.getElementById(id);
    if (!box) return;
    showDrawing(box.closest(".drawing"));
    showDetails(id);
    mark(box);
    goTo(box);
  });

  function topmost(holder) {
    return [...holder.querySelectorAll(".box")].reduce((a, b) => (b.offsetTop < a.offsetTop ? b : a));
  }

  /** Finds the nearest box in a direction. A box that is straight ahead counts as nearer. */
  function beside(box, [dx, dy]) {
    const distance = (other) => {
      const [x, y] = [other.offsetLeft - box.offsetLeft, other.offsetTop - box.offsetTop];
      const ahead = x * dx + y * dy;
      return ahead > 0 ? ahead + Math.abs(x * dy) / 4 + Math.abs(y * dx) * 8 : Infinity;
    };
    const boxes = [...drawing.querySelectorAll(".box")].filter((candidate) => distance(candidate) < Infinity);
    return boxes.sort((a, b) => distance(a) - distance(b))[0];
  }

  viewer.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8, 0: 0 }[event.key];
    if (factor !== undefined) zoomBy(factor);
    else if (event.key === "Escape") [...drawing.querySelectorAll(".way a")].at(-1)?.click();
    else if (ARROWS[event.key] && event.target.matches(".box")) beside(event.target, ARROWS[event.key])?.focus();
    else return;
    event.preventDefault();
  });

  function matchItem(node) {
    const box = document.getElementById(node.dataset.node);
    const link = document.createElement("a");
    link.href = box.hash;
    link.textContent = box.firstElementChild.textContent;
    const where = document.createElement("small");
    const way = box.closest(".drawing").querySelector(".way").textContent;
    where.textContent = ` ${way} · ${box.children[1].textContent}`;
    const item = document.createElement("li");
    item.append(link, where);
    return item;
  }

  const input = section.querySelector("input");
  const list = section.querySelector(".matches");

  function search() {
    const words = wordsOf(input);
    const found = words.length ? nodes.filter((node) => matches(node, words)) : [];
    list.replaceChildren(...found.slice(0, MOST_MATCHES).map(matchItem));
    list.hidden = !found.length;
    const listed = found.length > MOST_MATCHES ? `; the first ${MOST_MATCHES} are listed` : "";
    const status = words.length ? matchCount(found.length, nodes.length) + listed : "";
    section.querySelector("[role=status]").textContent = status;
  }

  keepers.set("graph", {
    save: () => ({
      drawing: drawing.id,
      node: nodes.find((node) => !node.hidden)?.dataset.node ?? null,
      zoom: sheet().style.zoom,
      left: sheet().parentElement.scrollLeft,
      top: sheet().parentElement.scrollTop,
      search: input.value,
    }),
    restore(saved) {
      showDrawing(document.getElementById(saved.drawing));
      showDetails(saved.node);
      sheet().style.zoom = saved.zoom;
      sheet().parentElement.scrollTo(saved.left, saved.top);
      input.value = saved.search;
      search();
    },
  });

  input.addEventListener("input", search);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    list.querySelector("a")?.click();
  });

  for (const button of section.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => zoomBy(Number(button.dataset.zoom)));
  }
  showDrawing(viewer.querySelector(".drawing"));
})();
