// The node map and the summary above it. Cells shrink as the cluster grows, and are reused from
// one refresh to the next.

import { byId, element, fillLegend } from "./elements.js";
import { count, megabytes, sum } from "./units.js";

// As the style sheet has it, with the gap.
const NAMED_WIDTH = 112;
const MOST_NAMED_ROWS = 6;
const TONES = { idle: "idle", mixed: "mixed", allocated: "running", completing: "mixed", down: "failed" };

const stateOf = (node) => (node.responding || node.state === "down" ? node.state : "not responding");
const toneOf = (node) => (node.responding ? (TONES[node.state] ?? "waiting") : "failed");
const takesWork = (node) => node.responding && !["down", "drained", "draining"].includes(node.state);

function describe(node) {
  return [
    `${node.name} · ${stateOf(node)}`,
    `${node.allocated_cpus} of ${node.cpus} CPUs`,
    `${megabytes(node.allocated_memory_mb)} of ${megabytes(node.memory_mb)}`,
    node.gpus > 0 && `${node.allocated_gpus} of ${node.gpus} GPUs`,
    node.partitions.join(", "),
    node.reason,
  ];
}

function paint(cell, node, hasName) {
  cell.node = node;
  const look = [node.name, stateOf(node), node.allocated_cpus, node.cpus, hasName].join();
  if (cell.look === look) return;
  cell.look = look;
  cell.className = `node ${toneOf(node)}`;
  cell.ariaLabel = `${node.name}, ${stateOf(node)}`;
  // Thousands of stops would trap a keyboard, which has the queue's filter instead.
  cell.tabIndex = hasName ? 0 : -1;
  cell.style.setProperty("--share", node.allocated_cpus / node.cpus);
  const use = takesWork(node) && node.allocated_cpus ? `${node.allocated_cpus}/${node.cpus} CPUs` : stateOf(node);
  cell.replaceChildren(...(hasName ? [element("b", {}, node.name), element("span", {}, use)] : []));
}

export function drawNodes(nodes) {
  const map = byId("nodes");
  const hasNames = nodes.length <= Math.floor(map.clientWidth / NAMED_WIDTH) * MOST_NAMED_ROWS;
  map.className = hasNames ? "named" : "dense";
  const side = Math.sqrt((map.clientWidth * 300) / Math.max(nodes.length, 1));
  map.style.setProperty("--side", `${Math.round(Math.max(5, Math.min(30, side)))}px`);
  const cells = [...map.children];
  cells.splice(nodes.length).forEach((cell) => cell.remove());
  const states = new Map();
  nodes.forEach((node, index) => {
    const cell = cells[index] ?? map.appendChild(element("button", { tip: () => describe(cell.node) }));
    paint(cell, node, hasNames);
    const state = stateOf(node);
    states.set(state, [toneOf(node), (states.get(state)?.[1] ?? 0) + 1]);
  });
  const entries = [...states].sort().map(([state, [tone, number]]) => [tone, `${count(number)} ${state}`]);
  fillLegend(byId("node-legend"), entries);
}

function figure(label, value, total, show = count) {
  const isShare = total !== undefined;
  return element("div", { className: "card figure" },
    element("span", {}, label),
    element("p", {}, element("b", {}, show(value)), isShare && element("span", {}, `of ${show(total)}`)),
    isShare && element("div", { className: "meter", "--share": total ? value / total : 0 }));
}

export function drawFigures(cluster, nodes) {
  const total = (key) => sum(nodes, (node) => node[key]);
  const figures = [
    figure("Running jobs", cluster.running_jobs),
    figure("Pending jobs", cluster.pending_jobs),
    figure("Nodes in service", nodes.filter(takesWork).length, nodes.length),
    figure("CPUs allocated", total("allocated_cpus"), total("cpus")),
    figure("Memory allocated", total("allocated_memory_mb"), total("memory_mb"), megabytes),
    total("gpus") > 0 && figure("GPUs allocated", total("allocated_gpus"), total("gpus")),
  ];
  byId("figures").replaceChildren(...figures.filter(Boolean));
}
