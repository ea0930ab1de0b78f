// The dialog that starts a quiet period.

import { $, byName, dateOf, errorText, nowS, post, setOptions, setText, siteOf } from "./common.js";
import { state } from "./state.js";

const dialog = $("#quiet"), form = $("form", dialog);
let spotOf = null; // the incident whose spot is to be quiet

export const quietText = ({ is_maintenance, scope, until_s, reason, operator }) =>
  `${is_maintenance ? "Maintenance" : "Quiet"}: ${scope} until ${dateOf(until_s)} · ${reason}${operator ? ` (${operator})` : ""}`;

/** Returns each site, area, node and camera, as the request's fields and a text. */
function scopes() {
  const nodes = [...state.nodes.keys()].sort(byName);
  return [...new Set(nodes.map(siteOf))].flatMap((site) => [
    [{ site }, `All of ${site}`],
    ...state.areas.filter((area) => [null, site].includes(area.site)).map(({ name }) => [{ site, area: name }, `${site}: the area ${name}`]),
    ...nodes.filter((node) => siteOf(node) === site).flatMap((node) => {
      const cameras = Object.keys(state.nodes.get(node).cameras);
      return [[{ site, node }, node], ...(cameras.length > 1 ? cameras : []).map((camera) => [{ site, node, camera }, `${node} · ${camera}`])];
    }),
  ]);
}

function open(incident, hours) {
  spotOf = incident;
  form.reset();
  const until = new Date(1000 * (nowS() + 3600 * hours));
  form.until.value = new Date(until - 60_000 * until.getTimezoneOffset()).toISOString().slice(0, 16);
  setOptions(form.scope, scopes().map(([fields, text]) => [JSON.stringify(fields), text]));
  dialog.className = incident ? "for-spot" : "";
  form.scope.disabled = Boolean(incident);
  setText($(".problem", form), "");
  dialog.showModal();
}

export const askToQuiet = () => open(null, 1);
export const askToQuietSpot = (incident) => open(incident, 24);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const terms = { until_s: new Date(form.until.value) / 1000, reason: form.reason.value };
  try {
    if (spotOf) await post(`api/incidents/${spotOf.id}/quiet-spot`, terms);
    else await post("api/quiets", { ...terms, ...JSON.parse(form.scope.value), is_maintenance: form.is_maintenance.checked });
    dialog.close();
  } catch (error) {
    setText($(".problem", form), `Not started: ${errorText(error)}.`);
  }
});
$(".cancel", form).addEventListener("click", () => dialog.close());
