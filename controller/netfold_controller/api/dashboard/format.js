// Puts figures and jobs into words, the same on every page.

import { html, span } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const ofQuota = (used, quota = null) => count(used) + (quota === null ? "" : ` of ${count(quota)}`);

export function clock(at, now) {
  const [moment, today] = [new Date(at * 1000), new Date(now * 1000).toDateString()];
  const time = moment.toLocaleTimeString([], { hourCycle: "h23" });
  return moment.toDateString() === today ? time : `${moment.toLocaleDateString([], { dateStyle: "medium" })} ${time}`;
}

function scaled(value, steps) {
  const [factor, unit] = steps.find(([minimum]) => value >= minimum) ?? steps.at(-1);
  return `${Number((value / factor).toPrecision(3))} ${unit}`;
}
export const duration = (s) => scaled(Math.max(0, s), [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]]);
export const rate = (bps) => scaled(bps, [[1e9, "Gbit/s"], [1e6, "Mbit/s"], [1e3, "kbit/s"]]);

// Jobs have an `id`, and events, trees and holders of memory have a `job_id`.
const idOf = (job) => job.job_id ?? job.id;
export const keyOf = (job) => JSON.stringify([job.tenant, idOf(job), job.name]);
export const labelOf = (job) => (idOf(job) ? `${job.name} (${idOf(job)})` : job.name);

export function linkTo(job, ...content) {
  const place = new URLSearchParams(idOf(job) ? { job: idOf(job) } : { tenant: job.tenant, name: job.name });
  return html("a", { class: "name", href: `#${place}`, title: job.name }, ...content);
}

export function stateOf(job) {
  if (job.stalled_s) return span("bad", `stalled for ${duration(job.stalled_s)}`);
  const kind = { running: "", waiting: "", succeeded: "good" }[job.state] ?? "bad";
  return span(kind, job.state.replace("_", " "));
}

export const slotsOf = (job) => (job.borrowed_slots
  ? `${job.slots ? `${count(job.slots)} + ` : ""}${count(job.borrowed_slots)} borrowed` : count(job.slots));

export function deadlineOf(job, now) {
  if (job.deadline_at === null) return "";
  const left = job.deadline_at - (job.ended_at ?? now);
  if (left < 0) return span("bad", `missed by ${duration(-left)}`);
  if (job.ended_at) return job.state === "succeeded" ? span("good", "met") : "";
  if (job.stalled_s) return span("bad", `in ${duration(left)}, at risk`);
  if (!job.expected_end_at) return `in ${duration(left)}`;
  const isOnTime = job.expected_end_at <= job.deadline_at;
  return span(isOnTime ? "good" : "bad", `in ${duration(left)}, ${isOnTime ? "on time" : "at risk"}`);
}
