// Charts of values over time, and the colours that tell jobs apart.

import { html, span, svg } from "./dom.js";
import { duration, keyOf } from "./format.js";

export const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800",
  "#6a51a3", "#8c564b", "#17797e", "#c2185b", "#7cb342"];
export const OTHERS = "#9aa5b1";
let colours = new Map();

// A job keeps its colour for as long as it is shown, and takes the one that is least in use.
export function assignColours(jobs) {
  const keys = new Set(jobs.map(keyOf));
  colours = new Map([...colours].filter(([key]) => keys.has(key)));
  const uses = (colour) => [...colours.values()].filter((used) => used === colour).length;
  for (const key of keys) {
    if (!colours.has(key)) colours.set(key, PALETTE.toSorted((a, b) => uses(a) - uses(b))[0]);
  }
}

export const colourOf = (job) => colours.get(keyOf(job));
export const swatch = (background) => background && html("span", { class: "swatch", style: { background } });

// Draws a stacked step chart, since an allocation changes in an instant. Each series has a label, a
// colour, and a value at each of `times`. Outages are shaded.
export function stepChart({ label, series, times, now, top, format, outages = [] }) {
  const spanS = Math.max(1, times.at(-1) - times[0]);
  const x = (at) => Math.max(0, (at - times[0]) / spanS);
  const edge = (levels) => levels.flatMap((value, index) =>
    [times[index], times[index + 1] ?? times[index]].map((at) => `${x(at)},${1 - value / (top || 1)}`));
  let below = times.map(() => 0);
  const areas = series.map(({ label: name, colour, values }) => {
    const above = below.map((level, index) => level + values[index]);
    const points = [...edge(above), ...edge(below).reverse()].join(" ");
    below = above;
    return svg("polygon", { points, fill: colour }, svg("title", {}, name));
  });
  const shades = outages.map(({ began_at: from, ended_at: to }) => svg("rect", {
    class: "outage", x: x(from), width: Math.max(x(to ?? now) - x(from), x(from) && 0.004), height: 1,
  }, svg("title", {}, `down for ${duration((to ?? now) - from)}`)));
  const ago = (at) => (now - at < 3 ? "now" : `${duration(now - at)} ago`);
  return html("div", { class: "chart" },
    html("div", { class: "scale" }, span("", format(top)), span("", "0")),
    svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": label }, areas, shades),
    html("div", { class: "times" }, span("", ago(times[0])), span("", ago(times.at(-1)))));
}
