// One card for each track, on the live list and in the history.

import { $, syncChildren, showError, cloneTemplate, dateOf, nowS, post, durationText, timeOf, setText } from "./common.js";
import { isOpen, keyOf, state } from "./state.js";

const COMPASS_POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"];
const SNAPSHOT_DELAY_MS = 250; // in a flood, most cards have left the list by then
const VERDICTS = { acknowledged: "Acknowledged", false_alarm: "False alarm" };

export function showCards(parent, tracks, { withDates = false } = {}) {
  const cards = syncChildren(parent, tracks.map((track) => track.id), makeCard);
  cards.forEach((card, index) => fill(card, tracks[index], withDates));
}

function makeCard() {
  const card = cloneTemplate("#card");
  card.addEventListener("click", ({ target, detail: clicks }) => {
    if (clicks > 1) return; // the second half of a double click would land on the next card
    if (target.matches(".actions button")) {
      post("api/verdict", { tracks: [card.key], verdict: target.value || null }).catch(showError("Not saved"));
    } else if (target.closest(".snapshot") && $("img", card).src) {
      $("#viewer img").src = $("img", card).src;
      $("#viewer").showModal();
    }
  });
  return card;
}

function fill(card, track, withDates) {
  const { data } = track, key = keyOf(track), image = $("img", card);
  const phase = isOpen(track) ? "live" : track.is_ended ? "ended" : "silent";
  const classes = ["card", phase, track.is_late && "is-late", data.test && "is-test", track.verdict ?? "waiting"];
  const className = classes.filter(Boolean).join(" ");
  if (card.className !== className) card.className = className;
  if (track.has_snapshot && image.hidden) {
    image.hidden = false;
    setTimeout(() => card.isConnected && (image.src = `api/snapshots/${track.id}.jpg`), SNAPSHOT_DELAY_MS);
  }

  const who = track.judged_by ? ` by ${track.judged_by}` : "", fix = state.fixes.get(key);
  const lines = {
    label: `${data.label} ${Math.round(100 * track.confidence)}%`,
    phase: { live: "In view", ended: "Ended", silent: "No news" }[phase],
    age: withDates ? dateOf(track.first_s) : `${durationText(nowS() - track.first_s)} ago`,
    where: [`${track.node} · ${data.camera}`, ...data.zones].join(" · "),
    bearing: bearingText(state.bearings.get(key) ?? { ...data, error_deg: data.bearing_error_deg }),
    fix: fix ? fixText("Fix", fix) : track.fix ? fixText("Last fix", track.fix) : "",
    verdict: track.verdict ? `${VERDICTS[track.verdict]}${who} at ${timeOf(track.judged_s)}` : "",
  };
  for (const [name, text] of Object.entries(lines)) setText($(`.${name}`, card), text);
}

function bearingText({ azimuth_deg, elevation_deg, error_deg }) {
  if (azimuth_deg === null || elevation_deg === null) return "No bearing";
  const degrees = ((Math.round(azimuth_deg) % 360) + 360) % 360;
  const error = error_deg ? ` ±${error_deg.toFixed(1)}°` : "";
  const slope = `${Math.abs(elevation_deg).toFixed(0)}° ${elevation_deg < 0 ? "down" : "up"}`;
  return `Bearing ${String(degrees).padStart(3, "0")}° ${COMPASS_POINTS[Math.round(degrees / 45) % 8]}${error}, ${slope}`;
}

function fixText(title, fix) {
  const place = `${fix.latitude_deg.toFixed(5)}, ${fix.longitude_deg.toFixed(5)}`;
  return `${title} ${place} ±${Math.ceil(fix.major_m)}\u00a0m, height\u00a0${Math.round(fix.height_m)}\u00a0m`;
}
