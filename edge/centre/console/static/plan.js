// The site from above, north up.

import { $, setOptions, siteOf } from "./common.js";
import { coverageOf, onCoverageChange } from "./plan-coverage.js";
import { drawPicture, drawScene } from "./plan-layers.js";
import { editPicture } from "./plan-picture.js";
import { liveScene, recordScene } from "./plan-scenes.js";
import { followGestures, placeOf, projection, resetView, view, zoomBy } from "./plan-view.js";
import { state } from "./state.js";

const svg = $("#plan svg"), picker = $("#site");
let record = null; // the incident whose page is open

/** Unless the operator has chosen one, the plan stays on a site while a drone is in view there. */
function chooseSite() {
  const active = new Set([...state.air].filter(([, site]) => site.tracks.some((track) => track.bearing)).map(([name]) => name));
  const sites = [...new Set([...active, ...[...state.nodes.keys()].map(siteOf)])].sort();
  if (!sites.includes(view.site) || (!view.isChosen && active.size && !active.has(view.site))) {
    resetView([...active].at(-1) ?? sites[0]);
  }
  setOptions(picker, sites.map((site) => [site, active.has(site) ? `${site} ●` : site]));
  if (picker.value !== view.site) picker.value = view.site;
  picker.hidden = sites.length < 2;
}

/** Shows one incident's path in place of the live site. Null goes back. */
export function focusOn(incidentRecord) {
  if (incidentRecord?.incident.id !== record?.incident.id) resetView(incidentRecord?.incident.site ?? view.site);
  record = incidentRecord;
  picker.hidden ||= Boolean(record);
  showPlan();
}

export function showPlan() {
  if (!record) chooseSite();
  const scene = record ? recordScene(record) : liveScene(view.site), picture = state.pictures.get(view.site);
  const { width, height } = svg.getBoundingClientRect();
  const seen = scene.cameras[0] ?? scene.bearings[0] ?? scene.fixes[0];
  if (picture && !seen) scene.fitted = picture.corners.map(placeOf);
  scene.origin = seen ?? scene.fitted[0];
  scene.coverage = coverageOf(record || !width ? null : view.site);
  $("#no-pose").hidden = Boolean(seen);
  $("#show-coverage").hidden = $("#edit-picture").hidden = Boolean(record) || !view.site;

  const pixel = scene.origin && width && projection(scene, width, height);
  drawPicture(pixel && picture, pixel);
  if (pixel) drawScene(scene, pixel, width, height);
  else $("#drawing").replaceChildren();
}

function on(element, event, change) {
  element.addEventListener(event, (details) => {
    change(details);
    showPlan();
  });
}

on(picker, "change", () => resetView(picker.value, true));
on($("#fit"), "click", () => resetView(view.site));
on($("#zoom-in"), "click", () => zoomBy(1.5));
on($("#zoom-out"), "click", () => zoomBy(1 / 1.5));
$("#edit-picture").addEventListener("click", () => editPicture(view.site));
onCoverageChange(showPlan);
followGestures(svg, showPlan);
new ResizeObserver(showPlan).observe(svg);
