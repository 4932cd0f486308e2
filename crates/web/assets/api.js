// The token and the calls. The token goes only into a header, and lasts as long as the tab.

const KEY = "drover-token";

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const forgetToken = () => sessionStorage.removeItem(KEY);

// Takes the token alone, or the whole line that `scontrol token` prints.
export function keepToken(text) {
  sessionStorage.setItem(KEY, text.replace(/^.*SLURM_JWT=/s, "").replace(/[^\w.-]/g, ""));
}

export class Refusal extends Error {
  constructor({ status, detail }) {
    super(detail);
    this.status = status;
  }
}

// Paths are relative, so that a proxy may serve the page under a prefix.
export async function get(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`v1/${path}?${query}`, {
    headers: { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` },
    signal: AbortSignal.timeout(40_000),
  });
  const body = await response.json();
  if (!response.ok) throw new Refusal(body);
  return body;
}

// Follows the pages of a list until it has `most` entries. `more` says whether any are left.
export async function gather(path, list, most, parameters = {}) {
  let [entries, after] = [[], parameters.after];
  do {
    const limit = Math.min(most - entries.length, 10_000);
    const page = await get(path, { ...parameters, limit, after });
    [entries, after] = [entries.concat(page[list]), page.next];
  } while (after && entries.length < most);
  return { entries, more: Boolean(after) };
}
