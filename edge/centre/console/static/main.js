import { showCards } from "./cards.js";
import { $, showError, nowS, post, request, timeOf, setText } from "./common.js";
import { refreshFound, search } from "./history.js";
import { showPlan } from "./plan.js";
import { play } from "./sound.js";
import { liveTracks, connect, isUpToDate, isRecent, state } from "./state.js";
import { showNodes } from "./nodes.js";

const MAX_CARDS = 20, MAX_TILES_BESIDE_PLAN = 24, MAX_COUNTED = 10_000, CONFIRM_MS = 5000;
let newestId = 0, pending = null;

function faultText() {
  if (state.isConnected === false) {
    const since = state.updatedS ? ` since ${timeOf(state.updatedS)}` : "";
    return `No contact with the console${since}. What you see is out of date. Reconnecting…`;
  }
  if (state.faults.disk) return `The console cannot store alerts (${state.faults.disk}). They wait at the broker and the nodes, unseen.`;
  return state.faults.broker ? `The console cannot receive alerts from the broker (${state.faults.broker}).` : "";
}

function showStatus() {
  const fault = faultText(), count = state.waiting < MAX_COUNTED ? String(state.waiting || "") : `${MAX_COUNTED - 1}+`;
  setText($("#fault"), fault);
  setText($("#contact"), fault ? "No contact" : state.isConnected ? "Connected" : "Connecting");
  setText($("#waiting"), count);
  setText($("#clock"), timeOf(nowS()));
  $("#contact").className = `dot ${isUpToDate() ? "quiet" : "blind"}`;
  document.body.classList.toggle("stale", Boolean(fault));
  const title = `${fault ? "NO CONTACT · " : count && `(${count}) `}drone-edge`;
  if (document.title !== title) document.title = title;
  if (fault) play("fault");
}

function soundAlerts(tracks) {
  const waiting = tracks.filter((track) => !track.verdict);
  if (waiting.some((track) => !track.data.test && (!track.is_late || isRecent(track)))) play("alarm");
  else if (waiting.some((track) => track.id > newestId)) play("chime");
  newestId = Math.max(newestId, ...tracks.map((track) => track.id));
}

function showAlerts(tracks) {
  const shown = tracks.slice(0, MAX_CARDS), unseen = state.waiting - shown.filter((track) => !track.verdict).length;
  const emptyText = isUpToDate() && !tracks.length ? "No alerts. Nothing awaits you." : "";
  showCards($("#cards"), shown);
  setText($("#calm"), unseen > 0 ? `${unseen} more ${unseen === 1 ? "is" : "are"} waiting.` : emptyText);
  $("#acknowledge-all").hidden = state.waiting < 2;
}

function draw() {
  showAlerts(pending.tracks);
  if (pending.nodes) showNodes(document.body.dataset.view === "nodes" ? Infinity : MAX_TILES_BESIDE_PLAN);
  if (pending.nodes || pending.plan) showPlan();
  pending = null;
}

/** Drawing waits for a frame, so a slow screen skips some and never falls behind. A hidden tab gets none, yet must sound. */
function show(update) {
  if (!pending) requestAnimationFrame(draw);
  pending = { tracks: liveTracks(), nodes: pending?.nodes || update.nodes || !isUpToDate(), plan: pending?.plan || update.air };
  showStatus();
  soundAlerts(pending.tracks);
  refreshFound(update.tracks ?? []);
}

function route() {
  const view = ["nodes", "history"].find((name) => location.hash === `#${name}-view`) ?? "live";
  document.body.dataset.view = view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}-view` ? "page" : null;
  if (view === "history") search();
  show({ nodes: {} });
}

// It asks in place, because a dialog would stop the page and its alarm. What arrives after the first click stays waiting.
$("#acknowledge-all").addEventListener("click", ({ target: button }) => {
  const ask = (upTo) => {
    clearTimeout(button.timer);
    Object.assign(button, { upTo, className: upTo ? "warning" : "", timer: upTo && setTimeout(ask, CONFIRM_MS) });
    setText(button, upTo ? "Click again to confirm" : "Acknowledge all");
  };
  if (button.upTo) post("api/acknowledge-all", { up_to: button.upTo }).catch(showError("Not saved"));
  ask(button.upTo ? undefined : newestId);
});
$("#viewer").addEventListener("click", () => $("#viewer").close());
$("#logout").addEventListener("click", () => post("logout", {}).then(() => location.reload(), showError("Not logged out")));
addEventListener("hashchange", route);
route();
connect(show);
$("#logout").hidden = !(await (await request("api/operator")).json());
