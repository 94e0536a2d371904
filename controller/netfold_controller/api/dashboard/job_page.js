// One job: its state, its rate and slots over time, its tree, its logs and its events.

import { PALETTE, stepChart, swatch } from "./charts.js";
import { html, section, span, table } from "./dom.js";
import { clock, count, deadlineOf, duration, labelOf, ofQuota, rate, slotsOf, stateOf } from "./format.js";
import { JobLogs } from "./job_logs.js";
import { drawTopology } from "./topology.js";

export class JobPage {
  // `place` has the job's id, or else the tenant and name of a job that was not submitted.
  constructor(session, place) {
    Object.assign(this, { session, place, logs: new JobLogs(session) });
  }

  async draw(view, topology) {
    const id = this.place.get("job");
    const submitted = id && await this.session.request(`v1/jobs/${encodeURIComponent(id)}`);
    const { tenant, name } = submitted || Object.fromEntries(this.place);
    const timeline = await this.session.request(`v1/timeline?${new URLSearchParams({ tenant, name, job_id: id ?? "" })}`);
    const [job, now] = [submitted || timeline.job, timeline.now_at];
    const tree = { ...timeline.tree, label: name, colour: PALETTE[0] };
    return [
      html("p", {}, html("a", { href: "#" }, "All jobs")),
      section("job", labelOf({ id, name }),
        job ? drawFacts(job, now) : html("p", {}, "It has ended, or sends no heartbeats."),
        !id && html("p", { class: "quiet" }, "It was not started by netfold submit, so netfold has no logs of it and cannot stop it."),
        id && !job.ended_at && html("button", { on: { click: () => this.#cancel(job) } }, "Cancel the job")),
      drawCharts(timeline, view),
      view.switches.length > 1 && tree.links.length > 0 && section("network", "Its tree",
        drawTopology(topology, [tree], view.switches.filter((one) => !one.connected).map((one) => one.name))),
      id && await this.logs.draw(job),
      section("events", "Events", table(timeline.events, ({ at, text }) => at + text, [
        ["at", ({ at }) => clock(at, now)], ["what", ({ text }) => text, "prose"],
      ], "There are none since the controller started.")),
    ];
  }

  async #cancel(job) {
    if (!confirm(`Cancel ${labelOf(job)}?`)) return;
    await this.session.request(`v1/jobs/${job.id}/cancel`, "POST")
      .catch((error) => alert(`It may not have been cancelled: ${error.message}`));
    this.session.refresh();
  }
}

function expectedEnd(job, now) {
  if (job.expected_end_at) return `${clock(job.expected_end_at, now)}, in ${duration(job.expected_end_at - now)}`;
  if (job.stalled_s) return "unknown while it is stalled";
  return job.total_steps ? "unknown until its steps are measured" : "unknown, since it declares no steps";
}

function drawFacts(job, now) {
  const isRunning = job.state === "running";
  const command = job.spec?.command;
  const facts = {
    state: [stateOf(job), job.reason && `: ${job.reason}`],
    "exit code": job.ended_at && String(job.exit_code),
    tenant: job.tenant,
    command: command && html("code", {}, [command].flat().join(" ")),
    workers: [count(job.workers), job.hosts?.length > 0 && ` on ${[...new Set(job.hosts)].join(", ")}`],
    slots: isRunning && `${slotsOf(job)}: ${job.slots_reason}`,
    "all-reduce": job.rate_bps > 0 && `${rate(job.rate_bps)}${job.path ? `, by ${job.path}` : ""}`,
    steps: job.started_at && [ofQuota(job.steps, job.total_steps), !job.stalled_s && job.step_s && `, of ${duration(job.step_s)} each`],
    submitted: clock(job.submitted_at, now),
    "run time": job.started_at && duration((job.ended_at ?? now) - job.started_at),
    "expected end": isRunning && expectedEnd(job, now),
    ended: job.ended_at && clock(job.ended_at, now),
    deadline: deadlineOf(job, now),
  };
  return html("dl", {}, Object.entries(facts).map(([term, fact]) =>
    fact && html("div", { "data-key": term }, html("dt", {}, term), html("dd", {}, fact))));
}

function drawCharts({ samples, tree, now_at: now }, view) {
  const outages = view.switches.filter((one) => tree.switches.includes(one.name)).flatMap((one) => one.outages);
  const chart = (id, label, format, ...keys) => {
    const series = keys.map(([key, name], index) => ({ label: name, colour: PALETTE[index], values: samples.map((one) => one[key]) }));
    const top = Math.max(...samples.map((one) => keys.reduce((sum, [key]) => sum + one[key], 0)));
    if (samples.length < 2) return section(id, label, html("p", { class: "quiet" }, "Nothing has been measured since the controller started."));
    return section(id, label, stepChart({ label, series, times: samples.map(({ at }) => at), now, top, format, outages }),
      keys.length > 1 && html("div", { class: "legend" }, series.map((one) => span("", swatch(one.colour), one.label))));
  };
  return html("div", { class: "grid" },
    chart("throughput", "All-reduce rate", rate, ["rate_bps", "rate"]),
    chart("slots", "Slots", count, ["slots", "its own"], ["borrowed_slots", "borrowed"]));
}
