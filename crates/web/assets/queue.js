// The table of running and waiting jobs.

import { gather } from "./api.js";
import { badge, byId, element, empty, isolated, jobAddress, note, redraw, table } from "./elements.js";
import { count, duration } from "./units.js";

// Of each kind.
const MOST_ROWS = 200;

function time(job) {
  const limit = job.time_limit_seconds;
  const of = limit !== null && element("span", { className: "faint" }, ` / ${duration(limit)}`);
  return [job.started === null ? "–" : duration(job.elapsed_seconds), of];
}

const COLUMNS = [
  ["Job", "id", (job) => element("a", { href: jobAddress(job) }, job.id)],
  ["Name", "text", (job) => isolated(job.name)],
  ["User", "text", (job) => isolated(job.user)],
  ["State", "", badge],
  ["Partition", "text wide", (job) => job.partitions.join(",")],
  ["CPUs", "number wide", (job) => count(job.cpus)],
  ["Time", "number wide", time],
  ["Nodes or reason", "text wide", (job) => job.nodes || element("span", { className: "faint" }, job.reason ?? "")],
];

export async function loadQueue() {
  const filter = { user: byId("filter-user").value.trim(), node: byId("filter-node").value.trim() };
  const list = (state) => gather("jobs", "jobs", MOST_ROWS, { ...filter, state });
  let running, waiting;
  try {
    [running, waiting] = await Promise.all([list("running,suspended,completing"), list("pending")]);
  } catch (error) {
    if (error.status !== 400) throw error;
    return redraw(byId("queue"), empty(error.message));
  }
  const jobs = [...running.entries, ...waiting.entries.sort((one, other) => other.priority - one.priority)];
  const nothing = filter.user || filter.node ? "No job in the queue matches." : "The queue is empty.";
  redraw(byId("queue"),
    jobs.length ? table(COLUMNS, jobs) : empty(nothing),
    (running.more || waiting.more) &&
      note(`At most the ${MOST_ROWS} oldest running and ${MOST_ROWS} oldest waiting jobs are shown. Name a user or nodes to see others.`));
}
