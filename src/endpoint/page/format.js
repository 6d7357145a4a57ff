// Numbers and names as people read them.

const significant = (value) => String(Number(value.toPrecision(3)));

export function duration(seconds) {
  if (seconds === 0) return "0 ms";
  if (seconds < 0.0009995) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${significant(seconds * 1e3)} ms`;
  if (seconds < 120) return `${significant(seconds)} s`;
  if (seconds < 7200) return `${significant(seconds / 60)} min`;
  return seconds < 172800
    ? `${significant(seconds / 3600)} h`
    : `${significant(seconds / 86400)} d`;
}

export function ago(seconds) {
  const step = seconds < 120 ? 1 : 60;
  return seconds < 1 ? "just now" : `${duration(seconds - (seconds % step))} ago`;
}

export const percent = (share) =>
  share > 0 && share < 0.001
    ? "<0.1%"
    : `${(share * 100).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** `file:line` of a site or a frame, or nothing in a build without line tables. */
export const place = ({ file, line }) => (file && line ? `${file}:${line}` : (file ?? ""));

/** A frame's function, or else the address from which `loopwatch symbolize` finds it. */
export const functionOf = (frame) =>
  frame.function ?? `${frame.module ?? "unknown"}+0x${frame.offset.toString(16)}`;

/** Says what a loop was doing, in words that can follow "blocked for 2 s". */
export const CAUSES = {
  cpu: "computing",
  sleep: "sleeping",
  lock: "waiting on a lock",
  file: "waiting for a file",
  network: "waiting on a socket",
  pipe: "waiting on a pipe",
  process: "waiting for a child process",
  memory: "waiting for memory",
  wait: "waiting in a system call",
  overload: "by many short handlers together",
  starved: "without a CPU",
  paused: "while the whole process stood still",
};
