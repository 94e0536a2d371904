// Follows a job's output. New text is appended, so that a selection in the old text stays.

import { html, section, select } from "./dom.js";

const MAX_CHARACTERS = 2 ** 19;
const PAGES_A_REFRESH = 8;
const COLOUR = /\x1b\[[0-9;]*m/g;

export class JobLogs {
  #choice = { stream: "all", attempt: "latest" };
  #reading = null;  // the query, its cursor, and the element that holds its text

  constructor(session) {
    this.session = session;
  }

  async draw(job) {
    const attempt = this.#choice.attempt === "latest" ? Math.max(1, job.attempts) : this.#choice.attempt;
    const { stream } = this.#choice;
    const which = { all: {}, launcher: { launcher: true } }[stream] ?? { rank: stream };
    const query = String(new URLSearchParams({ attempt, whole_lines: true, ...which }));
    if (this.#reading?.query !== query) {
      this.#reading = { query, cursor: "", text: html("pre", { "data-own": true, "data-key": query, tabindex: 0 }) };
    }
    const reading = this.#reading;
    await this.#readMore(job, reading, stream === "all" && job.workers > 1);
    const choose = (key) => (value) => { this.#choice[key] = value; this.session.refresh(); };
    const numbers = (length, first) => Array.from({ length }, (_, index) => [index + first, String(index + first)]);
    return section("logs", "Logs",
      html("div", { class: "controls" },
        select("Rank", [["all", "all"], ...numbers(job.workers, 0), ["launcher", "the launcher"]], stream, choose("stream")),
        job.attempts > 1 && select("Attempt", [["latest", "latest"], ...numbers(job.attempts, 1)], this.#choice.attempt, choose("attempt"))),
      // Once the text is on the page, an empty stand-in keeps its place.
      reading.text.isConnected ? reading.text.cloneNode() : reading.text);
  }

  async #readMore(job, reading, withRanks) {
    for (let pages = 0, more = true; more && pages < PAGES_A_REFRESH; pages++) {
      const page = await this.session.request(`v1/jobs/${job.id}/logs?${reading.query}&cursor=${reading.cursor}`);
      ({ cursor: reading.cursor, more } = page);
      append(reading.text, page.pieces.map((piece) => asShown(piece, withRanks)).join(""));
    }
  }
}

// A progress bar draws over itself, so only what follows a line's last carriage return is shown.
function asShown({ rank, text }, withRanks) {
  const lines = text.replaceAll(COLOUR, "").replace(/\n$/, "").split("\n");
  return lines.map((line) => `${withRanks ? `[${rank}] ` : ""}${line.replace(/\r+$/, "").split("\r").at(-1)}\n`).join("");
}

function append(element, text) {
  if (!text) return;
  const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 8;
  element.append(text.slice(-MAX_CHARACTERS));
  while (element.textContent.length > MAX_CHARACTERS) element.firstChild.remove();
  if (wasAtEnd) setTimeout(() => { element.scrollTop = element.scrollHeight; }, 50);
}
