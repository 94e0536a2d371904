// Signs in, chooses the page by the address, and keeps it fresh, or says that it is not.

import { ClusterPage } from "./cluster_page.js";
import { html, patch } from "./dom.js";
import { count, duration } from "./format.js";
import { JobPage } from "./job_page.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 5000;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A session is all that was fetched with one token. Once it has ended, it draws nothing more.
class Session {
  #cluster = new ClusterPage(this);
  #page = this.#cluster;
  #answeredAt = null;
  #isRefreshing = false;
  #isWantedAgain = false;

  constructor(token) {
    this.token = token;
  }

  async request(path, method = "GET") {
    const headers = { Authorization: `Bearer ${this.token}` };
    const answer = await fetch(path, { method, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const body = await answer.json();
    if (!answer.ok) throw new Refusal(answer.status, body.detail);
    return body;
  }

  open(place) {
    this.#page = place.has("job") || place.has("name") ? new JobPage(this, place) : this.#cluster;
    main.replaceChildren();
    this.refresh();
  }

  async refresh({ isRoutine = false } = {}) {
    this.#isWantedAgain ||= !isRoutine;
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    do {
      this.#isWantedAgain = false;
      await this.#draw().catch((error) => session === this && this.#report(error));
    } while (this.#isWantedAgain && session === this);
    this.#isRefreshing = false;
  }

  async #draw() {
    const page = this.#page;
    const view = await this.request(`v1/overview?submitted=false&past=${page === this.#cluster}`);
    this.topology ??= await this.request("v1/topology");
    const content = await page.draw(view, this.topology);
    if (session !== this || page !== this.#page) return;
    const running = (view.counts.running ?? 0) + view.jobs.length;
    patch(byId("summary"), [new Text(`${count(running)} running, ${count(view.counts.waiting ?? 0)} waiting. `
      + `Policy ${view.policy}. Seen as ${view.viewer}.`)]);
    patch(main, content);
    this.#answeredAt = performance.now();
    showProblems(view.problems);
  }

  #report(error) {
    this.topology = null;  // A controller that restarts may have another.
    if ([401, 403].includes(error.status)) return signOut("The controller refuses that token.");
    if ([404, 422].includes(error.status)) {
      patch(main, [html("p", {}, "There is no such job. ", html("a", { href: "#" }, "All jobs"))]);
      return showProblems([]);
    }
    const cause = error instanceof Refusal ? `The controller says: ${error.message}.` : "The controller does not answer.";
    const age = this.#answeredAt && ` This page is ${duration((performance.now() - this.#answeredAt) / 1000)} old.`;
    showProblems([`${cause}${age ?? ""} Trying again.`], { isStale: true });
    if (!(error instanceof Refusal)) console.warn(error);
  }
}

let session = null;

function showProblems(problems, { isStale = false } = {}) {
  patch(byId("problems"), problems.map((problem) => html("li", {}, problem)));
  document.body.classList.toggle("stale", isStale);
}

function begin(token, problems = []) {
  session = token && new Session(token);
  byId("sign-in").hidden = Boolean(token);
  byId("sign-out").hidden = !token;
  byId("summary").replaceChildren();
  main.replaceChildren();
  showProblems(problems);
  session?.open(new URLSearchParams(location.hash.slice(1)));
}

function signIn(token) {
  sessionStorage.setItem("token", encodeURIComponent(token.trim()));
  begin(sessionStorage.getItem("token") || null);
}

function signOut(...problems) {
  sessionStorage.removeItem("token");
  begin(null, problems);
}

// A token in the fragment is never sent to a server, and it leaves the address bar at once.
function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const token = place.get("token");
  if (token) {
    place.delete("token");
    history.replaceState(null, "", location.pathname + (place.size ? `#${place}` : ""));
    signIn(token);
  } else if (session) {
    session.open(place);
  } else {
    begin(sessionStorage.getItem("token"));
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  event.target.reset();
});
byId("sign-out").addEventListener("click", () => signOut());
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => {
  if (document.hidden || !session) return;
  document.body.classList.add("stale");  // A hidden page is not refreshed.
  session.refresh();
});
followAddress();
setInterval(() => document.hidden || session?.refresh({ isRoutine: true }), REFRESH_MS);
