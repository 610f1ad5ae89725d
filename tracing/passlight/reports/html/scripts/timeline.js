// Draws the timeline. Only the bars in view become elements, and crowds of thin bars share one.
// Times are in nanoseconds. The wheel scrolls the page, unless Ctrl is held, as it is in a pinch.
"use strict";

(() => {
  const holder = document.getElementById("bars");
  if (!holder) return;
  const ROW = 24;
  const AXIS = 22;
  const TICK_ROOM = 90;
  const SHORTEST_VIEW = 10;
  const THIN = 2;
  const UNITS = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];
  const bars = JSON.parse(document.getElementById("timeline-data").textContent).map(
    ([start, length, row, name, style, details, change, line], number) => (
      { start, length, row, name, style, details, change, line, number, end: start + length }
    ),
  );
  const total = bars.reduce((most, bar) => Math.max(most, bar.end), SHORTEST_VIEW);
  const view = { start: 0, length: total };
  let chosen = null;
  holder.style.height = `${AXIS + ROW * bars.reduce((most, bar) => Math.max(most, bar.row + 1), 1) + 4}px`;

  function made(tag, className, words) {
    return Object.assign(document.createElement(tag), { className, textContent: words });
  }

  function ticks(scale) {
    const least = TICK_ROOM / scale;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => power * factor >= least));
    const [unit, size] = UNITS.find(([, unitNs]) => view.length >= 2 * unitNs);
    const digits = Math.max(0, -Math.floor(Math.log10(step / size)));
    // Far into a run, absolute times would differ only in their last digits.
    const zero = view.start > 20 * view.length ? view.start : 0;
    const found = [];
    for (let at = Math.ceil((view.start - zero) / step) * step; at < view.start - zero + view.length; at += step) {
      const tick = made("span", "tick", `${zero ? "+" : ""}${(at / size).toFixed(digits)} ${unit}`);
      tick.style.left = `${(at + zero - view.start) * scale}px`;
      found.push(tick);
    }
    return found;
  }

  /** Places the bars in view, in pixels. Thin neighbours become one piece, which counts them. */
  function pieces(width, scale) {
    const found = [];
    const lastInRow = new Map();
    for (const bar of bars) {
      const left = Math.max(0, (bar.start - view.start) * scale);
      const right = Math.min(width, (bar.end - view.start) * scale);
      if (right < left) continue;
      const canJoin = bar.length * scale < THIN && bar !== chosen && bar.style !== "error";
      const last = lastInRow.get(bar.row);
      if (canJoin && last?.canJoin && left - last.right < THIN) {
        last.right = right;
        last.count += 1;
      } else {
        found.push({ bar, left, right, canJoin, count: 1 });
        lastInRow.set(bar.row, found.at(-1));
      }
    }
    return found;
  }

  /** Makes a piece's element. A crowd is striped, so that it is not taken for one slow step. */
  function elementOf({ bar, left, right, count }) {
    const element = made("div", `bar bar-${bar.style}`, "");
    element.title = count > 1 ? `${count} short ones` : bar.name;
    if (right - left > 28) element.append(made("span", "", element.title));
    element.classList.toggle("many", count > 1);
    element.classList.toggle("current", bar === chosen);
    const size = Math.max(1, right - left - 1);
    element.style.cssText = `left:${left}px;width:${size}px;top:${AXIS + bar.row * ROW}px`;
    return element;
  }

  /** Removes each figure that does not fit whole, since 366 would read as 36. */
  function dropClippedFigures() {
    const rightOf = (element) => element.getBoundingClientRect().right;
    const figures = [...holder.querySelectorAll(".tick, .many span")];
    const clipped = figures.filter((figure) => rightOf(figure) > rightOf(figure.parentElement));
    for (const figure of clipped) figure.remove();
  }

  function draw() {
    const width = holder.clientWidth;
    const scale = width / view.length;
    holder.replaceChildren(...ticks(scale), ...pieces(width, scale).map(elementOf));
    dropClippedFigures();
  }

  function show(start, length) {
    view.length = Math.min(total, Math.max(SHORTEST_VIEW, length));
    view.start = Math.min(total - view.length, Math.max(0, start));
    draw();
  }

  /** Zooms around the point that is this far across the view, or else around the chosen bar. */
  function zoom(factor, across) {
    const at = chosen ? (chosen.start + chosen.length / 2 - view.start) / view.length : -1;
    const fixed = across ?? (at >= 0 && at <= 1 ? at : 0.5);
    show(view.start + view.length * fixed * (1 - factor), view.length * factor);
  }

  function describe(bar) {
    const title = made("p", "", ` · ${bar.details} `);
    title.prepend(made("b", "", bar.name));
    for (const [id, words] of [[bar.line, "Show the source"], [bar.change, "Show among the changes"]]) {
      if (id) title.append(Object.assign(made("a", "", words), { href: `#${id}` }), " ");
    }
    const change = document.getElementById(bar.change)?.querySelector(".change");
    if (change) colourDiffs(change);
    document.getElementById("bar-details").replaceChildren(title, change?.cloneNode(true) ?? "");
  }

  /** Chooses a bar. With `bringClose`, it zooms in on a thin bar, and out to hold a long one. */
  function choose(bar, bringClose) {
    if (!bar) return;
    chosen = bar;
    remember(`span-${bar.number}`);
    describe(bar);
    const isThin = (bar.length / view.length) * holder.clientWidth < 4;
    let length = view.length;
    if (bringClose && isThin) length = bar.length * 8;
    if (bringClose && bar.length > view.length) length = bar.length * 1.1;
    const isInView = bar.end > view.start && bar.start < view.start + view.length;
    if (isInView && length === view.length) draw();
    else show(bar.start + bar.length / 2 - length / 2, length);
  }

  function neighbour(key) {
    if (!chosen) return bars.find((bar) => bar.end > view.start);
    const inRow = (step) => bars.filter((bar) => bar.row === chosen.row + step);
    const overlaps = (bar) => bar.start < chosen.end && bar.end > chosen.start;
    if (key === "ArrowUp") return inRow(-1).find(overlaps);
    if (key === "ArrowDown") return inRow(1).find(overlaps);
    const level = inRow(0);
    return level[level.indexOf(chosen) + (key === "ArrowRight" ? 1 : -1)];
  }

  holder.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": 0.5, "=": 0.5, "-": 2, _: 2 }[event.key];
    if (factor) zoom(factor);
    else if (event.key.startsWith("Arrow")) choose(neighbour(event.key), true);
    else if (event.key === "Enter" && chosen) show(chosen.start, chosen.length);
    else if (event.key === "0" || event.key === "Escape") show(0, total);
    else return;
    event.preventDefault();
  });

  /** Finds the nearest bar in the pointer's row, within the reach of a finger. */
  function barAt(event) {
    const frame = holder.getBoundingClientRect();
    const pixel = view.length / holder.clientWidth;
    const at = view.start + (event.clientX - frame.left - holder.clientLeft) * pixel;
    const row = Math.floor((event.clientY - frame.top - AXIS) / ROW);
    const distance = (bar) => Math.max(0, bar.start - at, at - bar.end);
    const near = bars.filter((bar) => bar.row === row && distance(bar) <= 8 * pixel);
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }

  let drag = null;
  holder.addEventListener("pointerdown", (event) => {
    drag = { x: event.clientX, start: view.start, hasMoved: false };
    holder.setPointerCapture(event.pointerId);
  });
  holder.addEventListener("pointermove", (event) => {
    if (!holder.hasPointerCapture(event.pointerId)) return;
    const moved = event.clientX - drag.x;
    drag.hasMoved ||= Math.abs(moved) > 4;
    if (drag.hasMoved) show(drag.start - (moved * view.length) / holder.clientWidth, view.length);
  });
  holder.addEventListener("click", (event) => drag?.hasMoved || choose(barAt(event), false));
  holder.addEventListener("dblclick", () => chosen && show(chosen.start, chosen.length));
  holder.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const across = (event.clientX - holder.getBoundingClientRect().left) / holder.clientWidth;
    zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, across);
  }, { passive: false });

  const buttons = document.querySelectorAll("#timeline button");
  for (const button of buttons) {
    const { start, length, zoom: factor } = button.dataset;
    button.addEventListener("click", () => (factor ? zoom(Number(factor)) : show(Number(start), Number(length))));
  }

  openers.set("span", (id) => {
    choose(bars[Number(id.split("-")[1])], true);
    document.getElementById("timeline").scrollIntoView();
    focusOn(holder);
  });
  keepers.set("timeline", {
    save: () => ({ ...view, chosen: chosen?.number }),
    restore(saved) {
      chosen = bars[saved.chosen] ?? null;
      if (chosen) describe(chosen);
      else document.getElementById("bar-details").replaceChildren();
      show(saved.start, saved.length);
    },
  });
  addEventListener("resize", draw);
  buttons[0].click();
})();
