// The live list of incidents, with its alarm.

import { CardList } from "./card-list.js";
import { $, post, route, setText, showError } from "./common.js";
import { play } from "./sound.js";
import { isRecent, isUpToDate, phaseOf, state } from "./state.js";

const MAX_CARDS = 20, CONFIRM_MS = 5000, DOUBLE_CLICK_MS = 600, UNDO_MS = 60_000;
const list = new CardList($("#cards"));
const unseen = new Set(); // the incidents that have arrived, and have not been on the screen
const merged = new Set();
let newestId = 0, waitingIds = null, goneIds = new Set();

export function noteIncidents(incidents, update) {
  const waiting = incidents.filter((incident) => incident.is_waiting);
  const urgent = waiting.filter((incident) => !incident.is_test && (!incident.is_late || isRecent(incident)));
  const arrived = waiting.filter(({ id }) => !waitingIds?.has(id) && (id > newestId || !update.board));
  const acknowledged = incidents.filter((incident) => incident.verdict === "acknowledged");
  const returned = acknowledged.filter((incident) => goneIds.has(incident.id) && phaseOf(incident) === "live");
  goneIds = new Set(acknowledged.filter((incident) => incident.is_ended).map(({ id }) => id));
  if (urgent.some((incident) => incident.severity === "alarm")) play("alarm");
  else if (urgent.length) play("warning");
  else if (arrived.length || returned.length) play("chime");

  if (waitingIds) for (const { id } of arrived) unseen.add(id);
  if (waitingIds || update.board) waitingIds = new Set(waiting.map(({ id }) => id));
  for (const id of unseen) if (!waitingIds.has(id)) unseen.delete(id);
  for (const id of Object.keys(update.merged ?? {})) merged.add(Number(id));
  newestId = Math.max(newestId, ...incidents.map(({ id }) => id));
}

export function showLive(incidents) {
  const cards = route().view === "live" ? list.show(incidents.slice(0, MAX_CARDS), ({ id }) => merged.has(id)) : [];
  const more = state.waiting - cards.filter((card) => card.incident.is_waiting).length;
  const isCalm = isUpToDate() && !state.waiting && ![...state.nodes.values()].some((node) => node.outage);
  merged.clear();
  setText($("#calm"), more > 0 ? `${more} more ${more === 1 ? "is" : "are"} waiting.` : isCalm ? "Nothing awaits you." : "");
  $("#acknowledge-all").hidden = state.waiting < 2;
  showUnseen();
}

function showUnseen() {
  const frame = $("#cards").parentElement.getBoundingClientRect();
  const top = Math.max(frame.top, $(".top").getBoundingClientRect().bottom), bottom = Math.min(frame.bottom, innerHeight);
  for (const card of $("#cards").children) {
    const title = $(".what", card).getBoundingClientRect();
    if (title.height && title.top >= top && title.bottom <= bottom) unseen.delete(card.key);
  }
  setText($("#unseen"), unseen.size ? `Show ${unseen.size === 1 ? "the new alert" : `${unseen.size} new alerts`}` : "");
}

$("#unseen").addEventListener("click", () => {
  const id = Math.max(...unseen);
  unseen.clear();
  location.hash = "live-view";
  list.release();
  dispatchEvent(new Event("hashchange"));
  requestAnimationFrame(() => {
    const cards = [...$("#cards").children];
    (cards.find((card) => card.key === id) ?? cards[0])?.scrollIntoView({ block: "center" });
  });
});
addEventListener("scroll", showUnseen, { capture: true, passive: true });

// It asks in place, because a dialog would stop the page and its alarm. What arrives after the first click stays waiting.
$("#acknowledge-all").addEventListener("click", ({ target: button, timeStamp }) => {
  const ask = (upTo) => {
    clearTimeout(button.timer);
    Object.assign(button, { upTo, askedMs: timeStamp, className: upTo ? "warning" : "", timer: upTo && setTimeout(ask, CONFIRM_MS) });
    setText(button, upTo ? "Click again to confirm" : "Acknowledge all");
  };
  if (!button.upTo) return ask(newestId);
  if (timeStamp - button.askedMs < DOUBLE_CLICK_MS) return;
  post("api/acknowledge-all", { up_to: button.upTo }).then(offerUndo, showError("Not saved"));
  ask();
});

async function offerUndo(response) {
  const { count, judged_s } = await response.json(), button = $("#undo-all");
  clearTimeout(button.timer);
  Object.assign(button, { judged_s, timer: setTimeout(setText, UNDO_MS, button, "") });
  setText(button, `Undo all ${count}`);
}

$("#undo-all").addEventListener("click", ({ target: button, detail: clicks }) => {
  if (clicks < 2) post("api/undo-all", { judged_s: button.judged_s }).then(() => setText(button, ""), showError("Not undone"));
});
