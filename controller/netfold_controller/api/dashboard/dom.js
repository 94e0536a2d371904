// Builds nodes, and updates the page from them. A user's text becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

function build(node, { style, on = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  Object.assign(node.style, style);
  for (const [event, handler] of Object.entries(on)) node[`on${event}`] = handler;
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => build(document.createElementNS(SVG, tag), attributes, children);
export const span = (kind, ...children) => html("span", { class: kind }, ...children);
export const section = (id, heading, ...children) => html("section", { id }, html("h2", {}, heading), ...children);

const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

// Makes `parent` hold `wanted`, and keeps every node that it can. That preserves the selection, the
// focus, what was typed and how far things were scrolled. A node with `data-own` keeps its children.
export function patch(parent, wanted) {
  const unused = Map.groupBy([...parent.childNodes], keyOf);
  const pairs = wanted.filter(Boolean).map((node) => [unused.get(keyOf(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  pairs.forEach(([old, node], index) => {
    if (old) update(old, node);
    const place = parent.childNodes[index] ?? null;
    if (place !== (old ?? node)) parent.insertBefore(old ?? node, place);
  });
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;  // The CSP forbids the attribute.
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const handler of ["onclick", "oninput"]) old[handler] = node[handler];
  if (!("own" in old.dataset)) patch(old, [...node.childNodes]);
}

// A column is its heading, what to show of a row, and its classes.
export function table(rows, keyOfRow, columns, whenEmpty) {
  if (!rows.length) return html("p", { class: "quiet" }, whenEmpty);
  return html("table", {},
    html("thead", {}, html("tr", {}, columns.map(([heading, , kind]) => html("th", { class: kind }, heading)))),
    html("tbody", {}, rows.map((row) => html("tr", { "data-key": keyOfRow(row) },
      columns.map(([heading, show, kind]) => html("td", { class: kind, "data-label": heading }, show(row)))))));
}

// An option is its value and its label.
export function select(label, options, chosen, choose) {
  return html("label", {}, `${label} `, html("select", { "aria-label": label, on: { input: (event) => choose(event.target.value) } },
    options.map(([value, text]) => html("option", { value, "data-key": value, selected: String(value) === String(chosen) }, text))));
}
