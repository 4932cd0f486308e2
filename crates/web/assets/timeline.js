// A bar for each attempt from its start to its end, packed into as few lanes as will hold them.

import { gather } from "./api.js";
import { byId, element, empty, fillLegend, isolated, jobAddress, note, redraw, stateOf, toneOf } from "./elements.js";
import { count, counted, duration } from "./units.js";

const MOST_JOBS = 1500;
const FITTED_SPANS = [60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400];
const TICK_SECONDS = [10, 30, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400, 172800];
const FULL_HEIGHT = 300;
const STARTED = "running,suspended,completing,completed,cancelled,failed,timeout,node_fail,out_of_memory,requeued,preempted";

// Pages run from the oldest job on, so a busy cluster's latest ones are found by their ids.
async function latestJobs(from, cluster) {
  const list = (after) => gather("history", "jobs", MOST_JOBS, { from, after, attempts: true, state: STARTED });
  const first = await list();
  if (!first.more) return first;
  const after = Math.max(cluster.next_job_id - MOST_JOBS - 1, 0);
  const latest = await list(after);
  // The latest ids may all be waiting.
  return { entries: (latest.entries.length > MOST_JOBS / 10 ? latest : first).entries, more: true };
}

function pack(jobs, from, now, shortest) {
  const ends = [];
  return jobs.sort((one, other) => one.started - other.started).map((job) => {
    const start = Math.max(job.started, from);
    const end = Math.max(job.ended ?? now, start + shortest);
    const free = ends.findIndex((taken) => taken <= start);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = end;
    return { job, start, end, lane };
  });
}

function ticks(from, span, width) {
  const step = TICK_SECONDS.find((seconds) => span / seconds <= width / 80) ?? span;
  const zone = new Date().getTimezoneOffset() * 60;
  const form = step >= 86400
    ? { month: "short", day: "numeric" }
    : { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined, hourCycle: "h23" };
  const made = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at < from + span * (1 - 56 / width); at += step) {
    const label = new Date(at * 1000).toLocaleString(undefined, form);
    made.push(element("span", { className: "tick", "--from": (at - from) / span }, label));
  }
  return made;
}

function describe(job) {
  return [
    `${job.id} · ${job.name}`,
    `${job.user}, ${stateOf(job)}`,
    `${counted(job.cpus, "CPU")} on ${job.nodes}`,
    `Waited ${duration(job.started - job.submitted)}, ran ${duration(job.elapsed_seconds)}`,
  ];
}

export async function loadTimeline(cluster) {
  const [box, chosen, now] = [byId("timeline"), Number(byId("span").value), cluster.now + 1];
  const longest = chosen || FITTED_SPANS.at(-1);
  const { entries, more } = await latestJobs(now - longest, cluster);
  const jobs = entries.filter((job) => job.started !== null);
  const age = now - Math.min(...jobs.map((job) => job.started));
  const span = chosen || (FITTED_SPANS.find((seconds) => seconds >= age) ?? longest);
  const [from, width] = [now - span, box.clientWidth];
  const bars = pack(jobs, from, now, (span * 4) / width);
  const lanes = 1 + Math.max(...bars.map((bar) => bar.lane));
  const height = Math.max(4, Math.min(24, Math.floor(FULL_HEIGHT / lanes)));
  const bar = ({ job, start, end, lane }) => {
    const hasLabel = height >= 18 && ((end - start) / span) * width > 40;
    return element("a", {
      className: `bar ${toneOf(job)}`,
      href: jobAddress(job),
      ariaLabel: `Job ${job.id}, ${stateOf(job)}`,
      tabIndex: hasLabel ? 0 : -1,
      tip: () => describe(job),
      "--from": (start - from) / span,
      "--length": (end - start) / span,
      "--lane": lane,
    }, hasLabel && [`${job.id} `, isolated(job.name)]);
  };
  const tones = new Set(jobs.map(toneOf));
  const names = [["running", "running"], ["waiting", "suspended"], ["completed", "completed"], ["failed", "failed"], ["stopped", "cancelled or requeued"]];
  fillLegend(byId("timeline-legend"), names.filter(([tone]) => tones.has(tone)));
  if (!jobs.length) return redraw(box, empty(`No job has run in the last ${chosen ? byId("span").selectedOptions[0].text.replace(/^1 /, "") : "day"}.`));
  const plot = element("div", { className: "lanes", "--lanes": lanes, "--height": `${height}px` }, bars.map(bar));
  redraw(box,
    element("div", { className: "plot" }, ticks(from, span, width), element("div", { className: "scroller" }, plot)),
    more && note(`Only ${count(jobs.length)} of this period's jobs are shown.`));
}
