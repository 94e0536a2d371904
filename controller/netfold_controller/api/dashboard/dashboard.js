// Draws /v1/overview. Whatever came from a user enters the page as a text node, never as markup.

const REFRESH_MS = 2000;
const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800",
  "#6a51a3", "#8c564b", "#17797e", "#c2185b", "#7cb342"];
const OTHERS = "#9aa5b1";
let colours = new Map();

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const span = (className, text) => element("span", { className }, text);
const swatch = (background) => element("span", { className: "swatch", style: { background } });
const count = (number) => number.toLocaleString("en");
const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });
const ofQuota = (used, quota) => count(used) + (quota === null ? "" : ` of ${count(quota)}`);

function scaled(value, steps) {
  const [factor, unit] = steps.find(([minimum]) => value >= minimum) ?? steps.at(-1);
  return `${Number((value / factor).toPrecision(3))} ${unit}`;
}
const duration = (s) => scaled(Math.max(0, s), [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]]);
const rate = (bps) => scaled(bps, [[1e9, "Gbit/s"], [1e6, "Mbit/s"], [1e3, "kbit/s"]]);

const keyOf = (job) => JSON.stringify([job.tenant, job.job_id ?? job.id, job.name]);
const labelOf = (job) => (job.job_id ? `${job.name} (${job.job_id})` : job.name);

// A job keeps its colour for as long as it is shown, and takes the one that is least in use.
function assignColours(switches) {
  const keys = new Set(switches.flatMap((one) => one.holders.map(keyOf)));
  colours = new Map([...colours].filter(([key]) => keys.has(key)));
  const uses = (colour) => [...colours.values()].filter((used) => used === colour).length;
  for (const key of keys) {
    if (!colours.has(key)) colours.set(key, PALETTE.toSorted((a, b) => uses(a) - uses(b))[0]);
  }
}

function drawSwitch(one, now) {
  const series = one.holders.map((holder) => ({
    label: labelOf(holder), colour: colours.get(keyOf(holder)), slots: [...holder.past, holder.slots],
  }));
  const rest = [...one.past_used, one.slots_used].map(
    (used, index) => series.reduce((left, { slots }) => left - slots[index], used));
  if (rest.some(Boolean)) series.push({ label: "other jobs", colour: OTHERS, slots: rest });
  const total = Math.max(1, one.slots_total);
  const holding = series.filter(({ slots }) => slots.at(-1));
  return element("div", { className: "switch" },
    element("h3", {}, `${one.name} `,
      span("", `${ofQuota(one.slots_used, one.slots_total)} slots in use `),
      span("bad", one.connected ? "" : "unreachable")),
    element("div", { className: "bar" }, ...holding.map(({ label, colour, slots }) => element("span", {
      title: `${label}: ${slots.at(-1)} slots`,
      style: { background: colour, width: `${(100 * slots.at(-1)) / total}%` },
    }))),
    drawHistory(series, [...one.past_at, now], total),
    element("div", { className: "legend" }, ...series.map(({ label, colour, slots }) =>
      element("span", { className: slots.at(-1) ? "" : "quiet" }, swatch(colour), `${label}: ${count(slots.at(-1))}`))));
}

// Draws a stacked step chart, since an allocation changes in an instant.
function drawHistory(series, times, total) {
  const spanS = Math.max(1, times.at(-1) - times[0]);
  const x = (index) => (times[Math.min(index, times.length - 1)] - times[0]) / spanS;
  const edge = (levels) => levels.flatMap((slots, index) =>
    [x(index), x(index + 1)].map((at) => `${at},${1 - slots / total}`));
  let below = times.map(() => 0);
  const areas = series.map(({ label, colour, slots }) => {
    const above = below.map((level, index) => level + slots[index]);
    const points = [...edge(above), ...edge(below).reverse()].join(" ");
    below = above;
    return shape("polygon", { points, fill: colour }, shape("title", {}, label));
  });
  const picture = { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": "Slots over time" };
  return element("div", { className: "chart" },
    element("div", { className: "scale" }, span("", count(total)), span("", "slots"), span("", "0")),
    shape("svg", picture, ...areas),
    element("div", { className: "times" }, span("", `${duration(spanS)} ago`), span("", "now")));
}

// A column is its heading, what to show of a row, and its class.
function drawTable(id, rows, columns, whenEmpty, more = 0) {
  const line = (tag, content) => element("tr", {}, ...columns.map(
    (column) => element(tag, { className: column[2] ?? "" }, ...[content(column) ?? ""].flat())));
  const table = element("table", {},
    element("thead", {}, line("th", ([heading]) => heading)),
    element("tbody", {}, ...rows.map((row) => line("td", ([, show]) => show(row)))));
  const note = rows.length ? (more > 0 ? `and ${count(more)} more` : "") : whenEmpty;
  byId(id).replaceChildren(rows.length ? table : "", element("p", { className: "quiet" }, note));
}

function deadlineOf(job, now) {
  if (job.deadline_at === null) return "";
  const left = job.deadline_at - now;
  if (left < 0) return span("bad", `missed by ${duration(-left)}`);
  if (!job.expected_end_at) return `in ${duration(left)}`;
  const isOnTime = job.expected_end_at <= job.deadline_at;
  return span(isOnTime ? "good" : "bad", `in ${duration(left)}, ${isOnTime ? "on time" : "at risk"}`);
}

function draw(view) {
  const now = view.now_at;
  assignColours(view.switches);
  const running = view.jobs.filter((job) => job.state === "running");
  const waiting = view.jobs.filter((job) => job.state === "waiting");
  const ended = view.jobs.filter((job) => job.ended_at !== null);
  const named = (job) => (colours.has(keyOf(job)) ? [swatch(colours.get(keyOf(job))), job.name] : job.name);
  const who = [["id", (job) => job.id, "number"], ["job", named, "prose"], ["tenant", (job) => job.tenant]];
  const workers = ["workers", (job) => job.workers, "number"];
  const deadline = ["deadline", (job) => deadlineOf(job, now)];

  byId("summary").textContent = `${count(Math.max(running.length, view.counts.running ?? 0))} running, `
    + `${count(view.counts.waiting ?? 0)} waiting. Policy ${view.policy}. Seen as ${view.viewer}.`;
  byId("switches").replaceChildren(...view.switches.map((one) => drawSwitch(one, now)));
  drawTable("running", running, [
    ...who, workers,
    ["slots", (job) => count(job.slots), "number"],
    ["borrowed", (job) => (job.borrowed_slots ? count(job.borrowed_slots) : ""), "number"],
    ["path", (job) => job.path],
    ["all-reduce", (job) => (job.rate_bps ? rate(job.rate_bps) : ""), "number"],
    ["step time", (job) => job.step_s && duration(job.step_s), "number"],
    ["steps", (job) => ofQuota(job.steps, job.total_steps), "number"],
    ["run time", (job) => duration(now - job.started_at), "number"],
    deadline,
  ], "No job is running.", view.counts.running - running.length);
  drawTable("waiting", waiting, [
    ...who, workers,
    ["priority", (job) => job.priority, "number"],
    ["waited", (job) => duration(now - job.submitted_at), "number"],
    deadline,
    ["reason", (job) => job.reason, "prose"],
  ], "No job is waiting.", view.counts.waiting - waiting.length);
  drawTable("tenants", view.tenants, [
    ["tenant", (tenant) => [tenant.name, span("bad", tenant.revoked ? " revoked" : "")]],
    ["weight", (tenant) => tenant.weight, "number"],
    ["workers", (tenant) => ofQuota(tenant.workers, tenant.max_workers), "number"],
    ["slots", (tenant) => ofQuota(tenant.slots, tenant.max_slots), "number"],
    ["members", (tenant) => ofQuota(tenant.members, tenant.max_members), "number"],
  ], "There are none. `netfold tenant add` makes one.");
  drawTable("ended", ended, [
    ...who,
    ["state", (job) => span(job.state === "succeeded" ? "good" : "bad", job.state.replace("_", " "))],
    ["reason", (job) => job.reason, "prose"],
  ], "No job has ended.");
  drawTable("decisions", view.decisions, [
    ["at", (decision) => clock(decision.at)],
    ["job", labelOf, "prose"],
    ["what", (decision) => decision.text, "prose"],
  ], "Nothing has been decided.");
}

function showProblems(problems) {
  byId("problems").replaceChildren(...problems.map((problem) => element("li", {}, problem)));
}

async function refresh() {
  const token = sessionStorage.getItem("token");
  byId("sign-in").hidden = Boolean(token);
  if (!token) return;
  try {
    const answer = await fetch("v1/overview", { headers: { Authorization: `Bearer ${token}` } });
    if (answer.ok) {
      const view = await answer.json();
      draw(view);
      showProblems(view.problems);
    } else if ([401, 403].includes(answer.status)) {
      sessionStorage.removeItem("token");
      byId("sign-in").hidden = false;
      showProblems(["The controller refuses that token."]);
    } else {
      throw new Error(`status ${answer.status}`);
    }
    document.querySelector("main").hidden = !answer.ok;
    document.body.classList.remove("stale");
  } catch (error) {
    document.body.classList.add("stale");
    showProblems([`The controller does not answer (${error.message}). Trying again.`]);
  }
}

function signIn(token) {
  sessionStorage.setItem("token", encodeURIComponent(token.trim()));
  refresh();
}

// A fragment is never sent to a server, and it leaves the address bar at once.
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  signIn(token);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  event.target.reset();
});
addEventListener("hashchange", takeTokenFromLink);
takeTokenFromLink();
refresh();
setInterval(() => document.hidden || refresh(), REFRESH_MS);
