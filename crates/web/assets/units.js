// Numbers as people read them.

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (records, read) => records.reduce((total, record) => total + read(record), 0);

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  const digits = power > 0 && value < 10 ? 1 : 0;
  return `${value.toFixed(digits)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export const megabytes = (number) => size(number * 2 ** 20);

// The two largest units.
export function duration(seconds) {
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"], [seconds % 60, "s"]];
  const whole = parts.map(([number, unit]) => [Math.floor(number), unit]);
  const first = whole.findIndex(([number]) => number > 0);
  if (first < 0) return "0s";
  return whole.slice(first, first + 2).filter(([number]) => number).map((part) => part.join("")).join(" ");
}

export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
