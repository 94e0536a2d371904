// Draws the network, with each job's tree on it in the job's colour.

import { html, svg } from "./dom.js";

const [MIN_COLUMN, ROW, STROKE, CHARACTER] = [44, 76, 3, 7];

// Leaves stand side by side in depth-first order, and each other node above the middle of its own.
// A switch with nothing below it in the spanning tree, such as a second spine, goes to the top row.
function layOut(nodes) {
  const column = Math.max(MIN_COLUMN, ...nodes.map(({ name }) => CHARACTER * name.length + 20));
  const children = Map.groupBy(nodes, (node) => node.parent);
  const places = new Map();
  let leaves = 0;
  function place(node) {
    const below = (children.get(node.name) ?? []).map(place).filter(Boolean);
    if (node.is_switch && !below.length) return null;
    const x = below.length ? (below[0].x + below.at(-1).x) / 2 : column * (leaves++ + 0.5);
    return places.set(node.name, { x, level: Math.max(-1, ...below.map(({ level }) => level)) + 1 }).get(node.name);
  }
  const root = place(nodes[0]);
  const spares = nodes.filter(({ name }) => !places.has(name));
  const width = column * Math.max(leaves, 2 * (spares.length + 1));
  [nodes[0], ...spares].forEach(({ name }, index) => {
    if (spares.length) places.set(name, { x: (width * (index + 0.5)) / (spares.length + 1), level: root.level });
  });
  for (const spot of places.values()) spot.y = 20 + ROW * (root.level - spot.level);
  return { places, column, width, height: 40 + ROW * root.level };
}

// Each tree has a label, a colour, its links and the switches that sum for it.
export function drawTopology({ nodes, links }, trees, down) {
  const { places, column, width, height } = layOut(nodes);
  const line = ([a, b], shift, attributes, ...children) => {
    const [from, to] = [places.get(a), places.get(b)].toSorted((p, q) => p.y - q.y);
    const length = Math.hypot(to.x - from.x, to.y - from.y) || 1;
    const [dx, dy] = [(shift * (to.y - from.y)) / length, (shift * (from.x - to.x)) / length];
    return svg("line", { x1: from.x + dx, y1: from.y + dy, x2: to.x + dx, y2: to.y + dy, ...attributes }, ...children);
  };
  const uses = Map.groupBy(trees.flatMap((tree) => tree.links.map((link) => ({ tree, link }))), ({ link }) => String(link));
  const branches = [...uses.values()].flatMap((sharing) => sharing.map(({ tree, link }, index) => line(
    link, STROKE * (index - (sharing.length - 1) / 2),
    { class: "branch", stroke: tree.colour }, svg("title", {}, `${tree.label}: ${link.join(" to ")}`))));
  const boxes = nodes.map(({ name, is_switch: isSwitch }) => {
    const { x, y } = places.get(name);
    const summing = trees.filter((tree) => tree.switches.includes(name));
    return svg("g", { class: `${isSwitch ? "switch" : "host"}${down.includes(name) ? " down" : ""}` },
      svg("rect", { x: x - column / 2 + 4, y: y - 11, width: column - 8, height: 22, rx: isSwitch ? 3 : 11 }),
      svg("text", { x, y: y + 4 }, name),
      summing.map(({ label, colour }, index) => svg("circle", { cx: x + column / 2 + 2 + 9 * index, cy: y, r: 4, fill: colour },
        svg("title", {}, `${name} sums for ${label}`))));
  });
  const picture = { viewBox: `0 0 ${width + 40} ${height}`, width: 1.25 * (width + 40), role: "img", "aria-label": "The network" };
  return html("div", { class: "topology" },
    svg("svg", picture, links.map((link) => line(link, 0, { class: "link" })), branches, boxes));
}
