// One job's panel: its record, its network matrix and its checkpoints.

import { Refusal, get } from "./api.js";
import { badge, byId, element, empty, isolated, note, redraw, table } from "./elements.js";
import { matrix } from "./matrix.js";
import { counted, duration, megabytes, moment, size } from "./units.js";

function facts(job) {
  const resources = [counted(job.node_count, "node"), counted(job.cpus, "CPU"), job.gpus && counted(job.gpus, "GPU"), job.memory_mb && megabytes(job.memory_mb)];
  const entries = [
    ["State", [badge(job), job.reason && ` ${job.reason}`]],
    ["User", isolated(job.user)],
    ["Partition", job.partitions.join(", ")],
    ["Account", job.account && isolated(job.account)],
    ["Resources", resources.filter(Boolean).join(", ")],
    ["Nodes", job.nodes],
    ["Submitted", moment(job.submitted)],
    ["Started", job.started && moment(job.started)],
    ["Ended", job.ended && moment(job.ended)],
    ["Elapsed", job.started && duration(job.elapsed_seconds)],
    ["Time limit", job.time_limit_seconds && duration(job.time_limit_seconds)],
    ["Exit", job.ended && (job.exit_signal ? `signal ${job.exit_signal}` : `status ${job.exit_code}`)],
    ["Attempt", job.attempt && job.attempt + 1],
    ["Directory", isolated(job.working_directory)],
    ["Command", job.command && isolated(job.command)],
    ["Comment", job.comment && isolated(job.comment)],
  ];
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  return element("dl", {}, entries.filter(([, value]) => value).flatMap(pair));
}

const CHECKPOINT_COLUMNS = [
  ["Number", "", (image) => image.number],
  ["Saved", "", (image) => moment(image.time)],
  ["Size", "number", (image) => (image.bytes === null ? "–" : size(image.bytes))],
  ["Took", "number", ({ save_millis: millis }) => (millis < 1000 ? `${millis}ms` : `${(millis / 1000).toFixed(1)}s`)],
  ["Nodes", "text", (image) => image.nodes],
];

function checkpoints(record) {
  const last = record.saves.at(-1);
  const trouble = (text) => element("p", { className: "trouble" }, isolated(text));
  return [
    record.checkpoints.length ? table(CHECKPOINT_COLUMNS, record.checkpoints) : empty("It has no checkpoint."),
    record.saving && note(`Save ${record.saving} is under way.`),
    record.restoring && note(`Checkpoint ${record.restoring} is being restored.`),
    record.restarts && note(`${counted(record.restarts, "restart")} so far.`),
    last?.error && trouble(`Save ${last.number} failed with ${last.error}`),
    record.restore_error && trouble(`Its restore failed with ${record.restore_error}`),
  ];
}

// A part that is refused says why in its own place. Other users' traffic is private, for one.
async function part(path, draw) {
  try {
    return await draw(await get(path));
  } catch (error) {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    return [empty(error.status === 403 ? "Only its owner and administrators may see this." : error.message)];
  }
}

export const wantedJob = () => new URLSearchParams(location.hash.slice(1)).get("job");

export async function loadJob() {
  const [panel, id] = [byId("job"), wantedJob()];
  if (!id) return panel.close();
  const path = `jobs/${encodeURIComponent(id)}`;
  let name = "";
  const content = await part(path, async (job) => {
    name = job.name;
    const [traffic, saves] = await Promise.all([
      job.started === null ? [empty("It has not started.")] : part(`${path}/traffic`, matrix),
      job.checkpointable ? part(`${path}/checkpoints`, checkpoints) : [empty("It was not submitted with --checkpoint.")],
    ]);
    return [facts(job), element("h3", {}, "Network"), ...traffic, element("h3", {}, "Checkpoints"), ...saves];
  });
  if (id !== wantedJob()) return;
  byId("job-title").replaceChildren(element("span", { className: "faint" }, `Job ${id} `), isolated(name));
  redraw(byId("job-body"), ...content);
  if (!panel.open) panel.showModal();
}
