// Search and zoom. Names are read from the boxes' titles, and only ever written back as text.
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
/* global addEventListener, document, innerHeight, scrollTo, scrollY */
"use strict";
(() => {
  const svg = document.documentElement;
  const element = (id) => document.getElementById(id);
  const settings = ["margin", "padding", "column", "height", "narrow"];
  const [margin, padding, column, height, narrow] = settings.map((key) => +svg.dataset[key]);
  const search = /** @type {HTMLInputElement} */ (element("search"));
  // Depth first, so a box is followed by all that stand on it.
  const bars = [...element("bars").querySelectorAll("g")].map((group) => {
    const [title, rect, text] = group.children;
    const [name, facts] = title.textContent.split("\n");
    const { depth, start, samples, short = name } = group.dataset;
    const place = { depth: +depth, start: +start, end: +start + +samples };
    return { group, rect, text, name, short, facts, ...place };
  });
  const byGroup = new Map(bars.map((bar) => [bar.group, bar]));
  let focus = bars[0];

  function fit(name, room) {
    if (room < 1) return "";
    const kept = [];
    for (const character of name) {
      // East Asian characters and emoji take two columns.
      room -= character >= "\u2e80" ? 2 : 1;
      if (room < 0) return kept.length < 3 ? "" : kept.slice(0, -1).join("") + "\u2026";
      kept.push(character);
    }
    return name;
  }

  function draw() {
    const right = svg.getBoundingClientRect().width - margin;
    const scale = (right - margin) / (focus.end - focus.start);
    for (const bar of bars) {
      const start = Math.max(bar.start, focus.start);
      const width = (Math.min(bar.end, focus.end) - start) * scale;
      bar.group.classList.toggle("hidden", width <= 0);
      if (width <= 0) continue;
      const x = margin + (start - focus.start) * scale;
      bar.group.classList.toggle("caller", bar.depth < focus.depth);
      bar.rect.setAttribute("x", `${x}`);
      bar.rect.setAttribute("width", `${width - Math.min(1, width / 4)}`);
      bar.text.setAttribute("x", `${x + padding}`);
      const room = Math.floor((width - 2 * padding) / column);
      const isCrowded = bar.name.length > room && room < narrow;
      bar.text.textContent = fit(isCrowded ? bar.short : bar.name, room);
    }
    element("controls").setAttribute("transform", `translate(${right})`);
    element("reset").classList.toggle("hidden", focus === bars[0]);
    highlight();
  }

  // Text that is in some name is taken as it stands, so that `JS:*hot` needs no escapes.
  function matcher(query) {
    const flags = query === query.toLowerCase() ? "i" : "";
    const literal = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);
    try {
      return bars.some((bar) => literal.test(bar.name)) ? literal : new RegExp(query, flags);
    } catch {
      return literal;
    }
  }

  function highlight() {
    const pattern = search.value && matcher(search.value);
    let matched = 0;
    let countedTo = 0;
    for (const bar of bars) {
      const isMatch = Boolean(pattern) && bar.depth > 0 && pattern.test(bar.name);
      bar.group.classList.toggle("match", isMatch);
      if (isMatch && bar.start >= countedTo) {
        matched += bar.end - bar.start;
        countedTo = bar.end;
      }
    }
    const share = ((100 * matched) / bars[0].end).toFixed(1);
    const samples = svg.dataset.counted === "true" ? `${matched} of ${bars[0].end}, ` : "";
    element("matched").textContent = pattern ? `Matched ${samples}${share}%` : "";
  }

  function zoom(bar) {
    focus = bar;
    draw();
  }

  function describe(bar) {
    element("detail").textContent = bar
      ? `${bar.facts}: ${bar.name}`
      : "Click a box to zoom, press / to search, and Esc to reset.";
  }

  // Keeps the header and the footer in view when the graph is taller than the window.
  function pin() {
    const below = Math.min(0, scrollY + innerHeight - height);
    element("header").setAttribute("transform", `translate(0 ${scrollY})`);
    element("footer").setAttribute("transform", `translate(0 ${below})`);
  }

  const barAt = (event) => byGroup.get(event.target.parentNode);
  svg.addEventListener("click", (event) => barAt(event) && zoom(barAt(event)));
  svg.addEventListener("mouseover", (event) => describe(barAt(event)));
  element("reset").addEventListener("click", () => zoom(bars[0]));
  search.addEventListener("input", highlight);
  addEventListener("keydown", (event) => {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (isFind || (event.key === "/" && event.target !== search)) {
      event.preventDefault();
      search.focus({ preventScroll: true });
      search.select();
    } else if (event.key === "Escape") {
      search.value = "";
      search.blur();
      zoom(bars[0]);
    }
  });
  addEventListener("scroll", pin);
  addEventListener("resize", () => {
    draw();
    pin();
  });

  svg.removeAttribute("viewBox");
  svg.setAttribute("width", "100%");
  svg.setAttribute("height", `${height}`);
  element("bars").removeAttribute("transform");
  for (const part of svg.querySelectorAll(".live")) part.classList.remove("live");
  describe();
  draw();
  scrollTo(0, height);
  pin();
})();
