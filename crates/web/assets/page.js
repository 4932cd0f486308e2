// Signing in and out, and keeping the page fresh while it is in view.

import { forgetToken, gather, get, hasToken, keepToken } from "./api.js";
import { byId, followTips, isolated } from "./elements.js";
import { loadJob } from "./job.js";
import { drawFigures, drawNodes } from "./nodes.js";
import { loadQueue } from "./queue.js";
import { loadTimeline } from "./timeline.js";

const SHORTEST_PAUSE_MILLIS = 5000;
// A cluster that is slow to answer is asked less often.
const PAUSE_PER_LOADING_TIME = 10;

let timer, isLoading, isStale;

function setStatus(className, ...text) {
  Object.assign(byId("status"), { className }).replaceChildren(...text);
}

function showEntry(refusal = "") {
  forgetToken();
  byId("job").close();
  byId("overview").hidden = byId("leave").hidden = true;
  byId("entry").hidden = false;
  byId("refusal").textContent = refusal;
  setStatus("");
  byId("token").focus();
}

function fail(error) {
  if (error.status === 401) showEntry(error.message);
  else setStatus("trouble", `${error.status ? error.message : "No answer from the cluster"}; trying again`);
}

async function load() {
  const cluster = await get("cluster");
  if (!hasToken()) return;
  byId("overview").hidden = byId("leave").hidden = false;
  byId("entry").hidden = true;
  const isNamed = cluster.name !== "drover";
  byId("cluster").textContent = isNamed ? cluster.name : "";
  document.title = isNamed ? `${cluster.name} · Drover` : "Drover";
  const loadNodes = async () => {
    const { entries } = await gather("nodes", "nodes", Infinity);
    drawFigures(cluster, entries);
    drawNodes(entries);
  };
  await Promise.all([loadNodes(), loadQueue(), loadTimeline(cluster), loadJob()]);
  setStatus("live", isolated(cluster.user));
}

// One load at a time, so that an older answer never replaces a newer one.
async function refresh() {
  clearTimeout(timer);
  isStale = isLoading;
  if (isLoading || !hasToken() || document.hidden) return;
  const began = performance.now();
  isLoading = true;
  await load().catch(fail);
  isLoading = false;
  const pause = Math.min(60_000, (performance.now() - began) * PAUSE_PER_LOADING_TIME);
  timer = setTimeout(refresh, isStale ? 0 : Math.max(SHORTEST_PAUSE_MILLIS, pause));
}

// A browser sends no server what follows the #. It is taken out of the address at once.
function takeTokenFromAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (!fragment.has("token")) return false;
  keepToken(fragment.get("token"));
  fragment.delete("token");
  history.replaceState(null, "", location.pathname + (fragment.size ? `#${fragment}` : ""));
  return true;
}

function onSubmit(form, act) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
    refresh();
  });
}

onSubmit("entry", () => {
  keepToken(byId("token").value);
  byId("token").value = "";
});
onSubmit("filters", () => {
  const id = byId("filter-job").value.trim();
  if (id) location.hash = new URLSearchParams({ job: id }).toString();
  byId("filter-job").value = "";
});
byId("nodes").addEventListener("click", ({ target: { node } }) => {
  if (!node) return;
  const filter = byId("filter-node");
  filter.value = filter.value === node.name ? "" : node.name;
  loadQueue().then(() => filter.scrollIntoView({ block: "center", behavior: "smooth" }), fail);
});
byId("leave").addEventListener("click", () => {
  forgetToken();
  location.reload();
});
byId("span").addEventListener("change", refresh);
// The address changes first, or a load under way would open the panel again.
function closeJob() {
  history.replaceState(null, "", location.pathname);
  byId("job").close();
  // Chromium gives a field its focus back but no caret, so that typing would go nowhere.
  document.activeElement.select?.();
}
byId("close").addEventListener("click", closeJob);
byId("job").addEventListener("click", ({ target, clientX }) => {
  if (target === byId("job") && clientX < target.getBoundingClientRect().left) closeJob();
});
byId("job").addEventListener("cancel", closeJob);
addEventListener("hashchange", () => {
  if (takeTokenFromAddress()) refresh();
  else if (hasToken()) loadJob().catch(fail);
});
document.addEventListener("visibilitychange", refresh);

followTips();
takeTokenFromAddress();
if (hasToken()) refresh();
else showEntry();
