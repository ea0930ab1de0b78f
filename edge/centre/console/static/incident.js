// The page of one incident.

import { fillCard, makeCard } from "./cards.js";
import { $, cloneTemplate, dateOf, errorText, getJson, post, route, saveAs, setText, showError, showLines, syncChildren, throttled } from "./common.js";
import { enlarge, loadPicture } from "./pictures.js";
import { focusOn } from "./plan.js";
import { makePlayer } from "./player.js";

const REFRESH_MS = 700;
let record = null;

const wantedId = () => route().view === "incident" && Number(route().parameters.get("id"));

const refresh = throttled(async () => {
  const id = wantedId();
  try {
    const fetched = await getJson(`api/incidents/${id}`);
    if (id === wantedId()) show(fetched);
  } catch (error) {
    if (!record || error.status === 404) setText($("#incident-missing"), `Not shown: ${errorText(error)}.`);
  }
}, REFRESH_MS);

/** Call it whenever the view changes. */
export function openIncident() {
  record = null;
  $("#incident-body").hidden = $("#incident-tools").hidden = true;
  $("#videos").replaceChildren();
  setText($("#incident-missing"), "");
  focusOn(null);
  if (route().view === "incident") refresh();
}

/** An incident that is over is read again only when it changes, or while its video is on the way. */
export function noteIncident(update) {
  const id = record?.incident.id;
  const isNamed = update.board || update.incidents?.some((incident) => incident.id === id) || update.merged?.[id];
  if (!record || isNamed || record.incident.is_open || record.videos.some(({ state }) => state !== "stored")) refresh();
  if (record) showCard();
}

function showCard() {
  const [card] = syncChildren($("#incident-card"), [record.incident.id], makeCard);
  fillCard(card, record.incident, { withDates: true });
}

function show(fetched) {
  const { incident, ends, zones, timeline, log, videos, pictures } = (record = fetched);
  $("#incident-body").hidden = $("#incident-tools").hidden = false;
  setText($("#incident-missing"), "");
  setText($("#incident h2"), `Incident ${incident.id} at ${incident.site}`);
  setText($("#hold"), incident.is_held ? "Release for deletion" : "Hold back from deletion");
  setText($("#zones"), zones.length ? `Zones: ${zones.join(", ")}` : "");
  showCard();
  showLines($("#ends"), ends);
  showLines($("#timeline"), timeline);
  showLines($("#incident-log"), log);
  const keys = videos.map(({ id, node, camera }) => id || `${node}/${camera}`);
  syncChildren($("#videos"), keys, () => cloneTemplate("#figure")).forEach((figure, index) => fillVideo(figure, videos[index]));
  syncChildren($("#pictures"), pictures.map(({ id }) => id), () => cloneTemplate("#picture")).forEach((figure, index) => {
    const { id, node, camera, first_s } = pictures[index];
    loadPicture(`api/snapshots/${id}.jpg`, ...figure.querySelectorAll("canvas"));
    setText($("figcaption", figure), `${node} · ${camera} · ${dateOf(first_s)}`);
  });
  focusOn(record);
}

function fillVideo(figure, video) {
  const { id, node, camera, state, reason, fraction, start_s } = video;
  if (state === "stored" && !$(".player", figure)) figure.prepend(makePlayer(`api/videos/${id}.mp4`, video));
  const start = start_s === null ? "Its time is not known" : dateOf(start_s);
  const status = state === "stored" ? start : reason + (state === "fetching" ? ` ${Math.floor(100 * fraction)}%` : "");
  setText($("figcaption", figure), `${node} · ${camera} · ${status}`);
}

$("#pictures").addEventListener("click", ({ target }) => target.closest(".snapshot") && enlarge(target.closest(".snapshot")));
$("#hold").addEventListener("click", () =>
  post(`api/incidents/${record.incident.id}/hold`, { is_held: !record.incident.is_held }).catch(showError("Not saved")));
$("#export").addEventListener("click", async ({ target: button }) => {
  const { id } = record.incident;
  button.disabled = true;
  await post(`api/incidents/${id}/export`, {}).then((response) => saveAs(`incident-${id}.zip`, response)).catch(showError("Nothing exported"));
  button.disabled = false;
});
