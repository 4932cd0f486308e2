// Who sent how much to whom: a row for each of a job's nodes, and a column for each peer.

import { element, empty, note } from "./elements.js";
import { counted, size } from "./units.js";

const MOST_ROWS = 48;
const MOST_WITH_FIGURES = 8;
const OTHERS = "others";

const byName = new Intl.Collator("en", { numeric: true }).compare;

export function matrix(traffic) {
  // The pairs come busiest first.
  const all = [...new Set(traffic.matrix.flatMap((pair) => (pair.kind === "node" ? [pair.node, pair.peer] : [pair.node])))];
  if (!all.length) return [empty("No traffic between machines was counted.")];
  const nodes = all.slice(0, MOST_ROWS).sort(byName);
  const sent = new Map(nodes.map((node) => [node, new Map()]));
  for (const pair of traffic.matrix) {
    const [row, peer] = [sent.get(pair.node), sent.has(pair.peer) ? pair.peer : null];
    row?.set(peer, (row.get(peer) ?? 0) + pair.sent_bytes);
  }
  const peers = [...sent.values()].some((row) => row.has(null)) ? [...nodes, null] : nodes;
  const most = Math.max(1, ...[...sent.values()].flatMap((row) => [...row.values()]));
  const hasFigures = peers.length <= MOST_WITH_FIGURES;
  const cell = (node, peer) => {
    const bytes = sent.get(node).get(peer) ?? 0;
    const share = bytes && 0.08 + 0.92 * Math.sqrt(bytes / most);
    const tip = () => [`${node} → ${peer ?? OTHERS}`, size(bytes)];
    const className = share > 0.7 ? "strong" : "";
    return element("td", { className, tip, "--share": share }, hasFigures && bytes > 0 && size(bytes));
  };
  const heading = (scope) => (name) => element("th", { scope }, element("span", {}, name ?? OTHERS));
  const grid = element("table", { className: `matrix ${hasFigures ? "" : "dense"}` },
    element("tr", {}, element("th"), peers.map(heading("col"))),
    nodes.map((node) => element("tr", {}, heading("row")(node), peers.map((peer) => cell(node, peer)))));
  const isCut = all.length > nodes.length || traffic.omitted > 0;
  return [
    element("div", { className: "scroller" }, grid),
    note(`Each row sent to each column. In all, ${size(traffic.sent_bytes)} sent and ${size(traffic.received_bytes)} received.`),
    isCut && note(`Only the ${counted(nodes.length, "busiest node")} have a row; drover net shows all.`),
    traffic.silent_nodes && note(`No answer from ${traffic.silent_nodes}, whose latest traffic is left out.`),
  ];
}
