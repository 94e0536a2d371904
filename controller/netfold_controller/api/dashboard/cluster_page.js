// The first page: switch memory, the network, the jobs, the tenants and the latest decisions.

import { OTHERS, assignColours, colourOf, stepChart, swatch } from "./charts.js";
import { html, section, select, span, table } from "./dom.js";
import { clock, count, deadlineOf, duration, keyOf, labelOf, linkTo, ofQuota, rate, slotsOf, stateOf } from "./format.js";
import { drawTopology } from "./topology.js";

const PAGE_ROWS = { running: 20, waiting: 10, ended: 10 };
const ENDINGS = [["ended", "any way"], ["succeeded", "succeeded"], ["failed", "failed"],
  ["timed_out", "timed out"], ["cancelled", "cancelled"]];

export class ClusterPage {
  #filter = { name: "", tenant: "", ending: "ended" };
  #offsets = { running: 0, waiting: 0, ended: 0 };

  // `session` has `request`, which calls the API, and `refresh`, which draws the page again.
  constructor(session) {
    this.session = session;
  }

  async draw(view, topology) {
    const external = view.jobs.filter(({ name, tenant }) =>
      name.toLowerCase().includes(this.#filter.name.toLowerCase()) && [tenant, ""].includes(this.#filter.tenant));
    const [running, waiting, ended] = await Promise.all(
      [this.#list("running", external), this.#list("waiting"), this.#list("ended")]);
    assignColours([...view.switches.flatMap((one) => one.holders), ...view.trees]);
    const now = view.now_at;
    const who = [
      ["id", (job) => job.id, "number"],
      ["job", (job) => linkTo(job, swatch(colourOf(job)), job.name), "title"],
      ["tenant", (job) => span("name", job.tenant)],
    ];
    const workers = ["workers", (job) => job.workers, "number minor"];
    const deadline = ["deadline", (job) => deadlineOf(job, now), "words"];
    const reason = ["why", (job) => job.reason, "prose"];
    return [
      section("switches", "Switch memory", html("div", { class: "grid" }, view.switches.map((one) => drawSwitch(one, now)))),
      view.switches.length > 1 && drawNetwork(view, topology),
      this.#drawFilter(view),
      this.#drawJobs("running", "Running", running, [
        ...who, workers,
        ["slots", slotsOf, "number words"],
        ["why", (job) => job.reason || job.slots_reason, "prose"],
        ["path", (job) => job.path, "minor"],
        ["all-reduce", (job) => (job.stalled_s ? stateOf(job) : job.rate_bps > 0 && rate(job.rate_bps)), "number words"],
        ["step time", (job) => !job.stalled_s && job.step_s && duration(job.step_s), "number minor"],
        ["steps", (job) => ofQuota(job.steps, job.total_steps), "number words"],
        ["run time", (job) => duration(now - job.started_at), "number minor"],
        deadline,
      ], "No job is running."),
      this.#drawJobs("waiting", "Queue", waiting, [
        ...who, workers,
        ["priority", (job) => job.priority, "number minor"],
        ["waited", (job) => duration(now - job.submitted_at), "number"],
        deadline, reason,
      ], "No job is waiting."),
      this.#drawJobs("ended", "Ended", ended, [
        ...who, ["state", stateOf], ["at", (job) => clock(job.ended_at, now), "words"], deadline, reason,
      ], "No job has ended."),
      html("div", { class: "grid" }, drawTenants(view), drawDecisions(view)),
    ];
  }

  // Jobs that were not submitted are not in the controller's list, and follow those that are.
  async #list(kind, external = []) {
    const { name, tenant, ending } = this.#filter;
    const [offset, limit] = [this.#offsets[kind], PAGE_ROWS[kind]];
    const query = { state: kind === "ended" ? ending : kind, name, offset, limit, ...(tenant && { tenant }) };
    const { jobs, matching } = await this.session.request(`v1/jobs?${new URLSearchParams(query)}`);
    const total = matching + external.length;
    if (offset && offset >= total) {
      this.#offsets[kind] = Math.max(0, Math.ceil(total / limit) - 1) * limit;
      return this.#list(kind, external);
    }
    return { rows: [...jobs, ...external.slice(Math.max(0, offset - matching))].slice(0, limit), offset, total };
  }

  #drawFilter(view) {
    const set = (key) => (value) => {
      this.#filter[key] = value;
      this.#offsets = { running: 0, waiting: 0, ended: 0 };
      this.session.refresh();
    };
    const tenants = ["operator", ...view.tenants.map(({ name }) => name)].map((name) => [name, name]);
    return html("div", { id: "filter", class: "controls" },
      html("label", {}, "Name ", html("input", {
        type: "search", maxlength: 200, value: this.#filter.name, on: { input: (event) => set("name")(event.target.value) },
      })),
      view.operator && select("Tenant", [["", "all"], ...tenants], this.#filter.tenant, set("tenant")),
      select("Ended", ENDINGS, this.#filter.ending, set("ending")));
  }

  #drawJobs(kind, heading, { rows, offset, total }, columns, whenEmpty) {
    const turn = (label, to) => html("button", {
      disabled: to < 0 || to >= total,
      on: { click: () => { this.#offsets[kind] = to; this.session.refresh(); } },
    }, label);
    const { name, tenant, ending } = this.#filter;
    const isFiltered = name || tenant || (kind === "ended" && ending !== kind);
    return section(kind, heading,
      table(rows, keyOf, columns, isFiltered ? "None matches the filter." : whenEmpty),
      total > PAGE_ROWS[kind] && html("div", { class: "controls" },
        span("quiet", `${count(offset + 1)} to ${count(offset + rows.length)} of ${count(total)}`),
        turn("Previous", offset - PAGE_ROWS[kind]), turn("Next", offset + PAGE_ROWS[kind])));
  }
}

function drawSwitch(one, now) {
  const series = one.holders.map((holder) => ({
    holder, label: labelOf(holder), colour: colourOf(holder), values: [...holder.past, holder.slots],
  }));
  const rest = [...one.past_used, one.slots_used].map(
    (used, index) => series.reduce((left, { values }) => left - values[index], used));
  if (rest.some(Boolean)) series.push({ label: "other jobs", colour: OTHERS, values: rest });
  const top = one.slots_total;
  return html("div", { "data-key": one.name },
    html("h3", {}, `${one.name} `, span("quiet", `${ofQuota(one.slots_used, top)} slots in use `), describeOutages(one, now)),
    html("div", { class: "bar" }, series.map(({ label, colour, values }) => values.at(-1) > 0 && html("span", {
      title: `${label}: ${values.at(-1)} slots`, style: { background: colour, width: `${(100 * values.at(-1)) / top}%` },
    }))),
    stepChart({ label: "Slots over time", series, times: [...one.past_at, now], now, top, format: count, outages: one.outages }),
    html("div", { class: "legend" }, series.map(({ holder, label, colour, values }) =>
      html("span", { class: values.at(-1) ? "" : "quiet", "data-key": label },
        swatch(colour), holder ? linkTo(holder, label) : label, `: ${count(values.at(-1))}`))));
}

function describeOutages({ connected, outages }, now) {
  const last = outages.at(-1);
  if (!connected) return span("bad", last && !last.ended_at ? `down for ${duration(now - last.began_at)}` : "down");
  if (!last?.ended_at) return null;
  const earlier = outages.length > 1 ? `, and ${outages.length - 1} more times before` : "";
  return span("warning", `was down for ${duration(last.ended_at - last.began_at)} at ${clock(last.began_at, now)}${earlier}`);
}

function drawNetwork(view, topology) {
  const trees = view.trees.map((tree) => ({ ...tree, label: labelOf(tree), colour: colourOf(tree) }));
  return section("network", "Network",
    drawTopology(topology, trees, view.switches.filter((one) => !one.connected).map((one) => one.name)),
    html("div", { class: "legend" }, trees.map((tree) => span("", swatch(tree.colour), linkTo(tree, tree.label)))),
    html("p", { class: "quiet" }, "A dot marks a switch in a job's tree. Up to twelve jobs are drawn, and each job's page has its own."));
}

function drawTenants(view) {
  const rows = view.operator ? [{ name: "operator", ...view.operator }, ...view.tenants] : view.tenants;
  return section("tenants", "Tenants", table(rows, (tenant) => tenant.name, [
    ["tenant", (tenant) => [span("name", tenant.name), tenant.revoked && span("bad", " revoked")], "title"],
    ["weight", (tenant) => tenant.weight, "number"],
    ["workers", (tenant) => ofQuota(tenant.workers, tenant.max_workers), "number"],
    ["slots", (tenant) => ofQuota(tenant.slots, tenant.max_slots), "number"],
    ["members", (tenant) => ofQuota(tenant.members, tenant.max_members), "number"],
  ]));
}

function drawDecisions(view) {
  return section("decisions", "Recent decisions", html("div", { class: "scrolling" }, table(view.decisions, (one) => one.number, [
    ["at", (decision) => clock(decision.at, view.now_at)],
    ["job", (decision) => decision.name && linkTo(decision, labelOf(decision)), "title"],
    ["what", (decision) => decision.text, "prose"],
  ], "Nothing has been decided.")));
}
