// Building elements. A string only ever becomes a text node, so users' text stays text.

export const byId = (id) => document.getElementById(id);

// Properties that start with two dashes are CSS variables.
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) made.style.setProperty(name, value);
    else made[name] = value;
  }
  made.append(...children.flat().filter((child) => child !== null && child !== false));
  return made;
}

// Right-to-left text leaves its neighbours alone. Controls are spelled out, because some can end
// the isolation and reorder the line.
const spelled = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
export const isolated = (text) => element("bdi", {}, text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, spelled));
export const note = (text) => element("p", { className: "note" }, text);
export const empty = (text) => element("p", { className: "empty" }, text);
export const jobAddress = (job) => `#job=${encodeURIComponent(job.id)}`;

const TONES = {
  PENDING: "waiting", SUSPENDED: "waiting", RUNNING: "running", COMPLETING: "running",
  COMPLETED: "completed", CANCELLED: "stopped", REQUEUED: "stopped", PREEMPTED: "stopped",
};
export const toneOf = (job) => TONES[job.state] ?? "failed";
export const stateOf = (job) => job.state.toLowerCase().replaceAll("_", " ");
export const badge = (job) => element("span", { className: `badge ${toneOf(job)}` }, stateOf(job));

export function fillLegend(list, entries) {
  const item = ([tone, text]) => element("li", {}, element("i", { className: tone }), text);
  list.replaceChildren(...entries.map(item));
}

// Each column is a heading, a class, and a function from a record to the cell's content.
export function table(columns, records) {
  const heading = ([text, className]) => element("th", { className, scope: "col" }, text);
  const row = (record) =>
    element("tr", {}, columns.map(([, className, read]) => element("td", { className }, read(record))));
  const head = element("thead", {}, element("tr", {}, columns.map(heading)));
  const whole = element("table", {}, head, element("tbody", {}, records.map(row)));
  return element("div", { className: "scroller" }, whole);
}

// Replaces the content, unless the reader is selecting some of it, and keeps their place in it.
export function redraw(parent, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && parent.contains(selection.anchorNode)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.href;
  const places = [...parent.querySelectorAll(".scroller")].map((box) => [box.scrollLeft, box.scrollTop]);
  parent.replaceChildren(...children.filter(Boolean));
  parent.querySelectorAll(".scroller").forEach((box, index) => places[index] && box.scrollTo(...places[index]));
  if (focused) [...parent.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

// An element has a tooltip if its `tip` is a function that gives the lines. One listener serves
// them all, however many nodes there are.
export function followTips() {
  const tip = byId("tip");
  const show = ({ target }) => {
    const lines = target.tip?.().filter(Boolean);
    tip.togglePopover(Boolean(lines));
    if (!lines) return;
    tip.replaceChildren(...lines.map((line) => element("div", {}, isolated(line))));
    const [box, own] = [target.getBoundingClientRect(), tip.getBoundingClientRect()];
    const left = Math.min(box.left + box.width / 2 - own.width / 2, innerWidth - own.width - 8);
    tip.style.left = `${Math.max(8, left)}px`;
    tip.style.top = `${box.top > own.height + 16 ? box.top - own.height - 8 : box.bottom + 8}px`;
  };
  addEventListener("pointerover", show);
  addEventListener("focusin", show);
  addEventListener("scroll", () => tip.togglePopover(false), true);
}
