// The card of one incident.

import { $, cloneTemplate, dateOf, durationText, nowS, post, setText, showError, showLines, toast } from "./common.js";
import { enlarge, loadPicture } from "./pictures.js";
import { askToQuietSpot } from "./quiet.js";
import { isFresh, phaseOf, seenS, state } from "./state.js";

const COMPASS_POINTS = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"];
const PICTURE_DELAY_MS = 250; // in a flood, most cards have left the list by then

export function makeCard(id) {
  const card = cloneTemplate("#card");
  $(".open", card).href = `#incident-view?id=${id}`;
  setTimeout(() => card.isConnected && showPictures(Object.assign(card, { wantsPictures: true })), PICTURE_DELAY_MS);
  card.addEventListener("click", ({ target, detail: clicks }) => {
    if (clicks > 1) return; // the second half of a double click would land on another button
    if (target.matches(".actions [value]")) {
      post(`api/incidents/${id}/verdict`, { verdict: target.value || null }).catch(showError("Not saved"));
    } else if (target.matches(".quiet-spot")) {
      askToQuietSpot(card.incident);
    } else if (target.matches(".copy")) {
      copy($(".position", card));
    } else if (target.closest(".snapshot")) {
      enlarge(card);
    }
  });
  return card;
}

export function fillCard(card, incident, { withDates = false } = {}) {
  const { fix, cameras } = (card.incident = incident), phase = phaseOf(incident), tracks = state.tracks.get(incident.id) ?? [];
  const verdict = incident.is_waiting ? "waiting" : incident.verdict, hadFocus = card.contains(document.activeElement);
  const flags = ["late", "test", "held"].filter((flag) => incident[`is_${flag}`]).map((flag) => `is-${flag}`);
  const className = ["card", phase, `is-${incident.severity}`, ...flags, incident.picture && "has-picture", verdict].filter(Boolean).join(" ");
  if (card.className !== className) {
    card.className = className;
    if (hadFocus && !document.activeElement.checkVisibility()) $(incident.verdict ? ".undo" : ".primary", card).focus();
  }

  const fixAgeS = fix && nowS() - fix.time_s, isFixCurrent = phase === "live" && fixAgeS < 4;
  const track = tracks.find((each) => each.bearing && isFresh(each)), seenBy = track ?? cameras[0];
  const lines = {
    label: `${incident.label} ${Math.round(100 * incident.confidence)}%`,
    phase: { live: "In view", ended: "Ended", silent: `No news for ${durationText(nowS() - seenS(incident))}` }[phase],
    severity: incident.severity === "alarm" ? "" : incident.severity,
    age: withDates ? dateOf(incident.first_s) : `${durationText(nowS() - incident.first_s)} ago`,
    where: cameras.map(({ node, camera, zones }) => [node, camera, ...zones].join(" · ")).sort().join("\n"),
    place: fix ? (isFixCurrent ? "" : `Last located ${durationText(fixAgeS)} ago: `) + (incident.place ?? "") : "",
    bearing: isFixCurrent ? "" : bearingText(track?.bearing ?? cameras[0], phase === "live", cameras.length > 1 && seenBy.node),
    position: fix ? `${fix.latitude_deg.toFixed(5)}, ${fix.longitude_deg.toFixed(5)}` : "",
    error: fix ? `±${Math.ceil(fix.major_m)}\u00a0m, height\u00a0${Math.round(fix.height_m)}\u00a0m` : "",
  };
  for (const [name, text] of Object.entries(lines)) setText($(`.${name}`, card), text);
  $(".fix", card).hidden = !fix;
  showLines($(".verdicts", card), incident.verdicts);
  showPictures(card);
}

/** The close-up comes from the oldest track that is in view, so that it does not jump between cameras. */
function showPictures(card) {
  if (!card.wantsPictures) return;
  const { id, picture } = card.incident, closeUp = $(".close-up", card);
  const track = state.tracks.get(id)?.find((each) => each.close_up_s && isFresh(each));
  if (track) loadPicture(`api/close-up.jpg?${new URLSearchParams({ node: track.node, track_id: track.track_id, at: track.close_up_s })}`, closeUp);
  if (picture) loadPicture(`api/snapshots/${picture}.jpg`, $(".scene", card), ...(track || closeUp.dataset.shown ? [] : [closeUp]));
}

/** A page without HTTPS has no clipboard, so there the text is only selected. */
function copy(element) {
  getSelection().selectAllChildren(element);
  navigator.clipboard?.writeText(element.textContent).then(() => toast("Copied."), () => {});
}

function bearingText({ azimuth_deg, elevation_deg, bearing_error_deg }, isCurrent, node) {
  if (azimuth_deg === null || elevation_deg === null) return "No bearing";
  const degrees = ((Math.round(azimuth_deg) % 360) + 360) % 360;
  const direction = `${String(degrees).padStart(3, "0")}° ${COMPASS_POINTS[Math.round(degrees / 45) % 8]}`;
  const error = bearing_error_deg ? ` ±${bearing_error_deg.toFixed(1)}°` : "";
  const slope = `${Math.abs(elevation_deg).toFixed(0)}° ${elevation_deg < 0 ? "down" : "up"}`;
  return `${isCurrent ? "Bearing" : "Last bearing"} ${direction}${error}, ${slope}${node ? `, from ${node.split("/")[1]}` : ""}`;
}
