// The site from above, north up. Cones fade and bearings run off the edge, since one camera gives no range.

import { $, nowS, setOptions, siteOf, durationText } from "./common.js";
import { isDismissed, isFresh, isUpToDate, state } from "./state.js";

const METRES_PER_DEGREE = 111_320;
const MIN_SPAN_M = 100, MAX_LABELS = 30, TRAIL_POINTS = 240, MAX_AREA_DISTANCE_M = 10_000;
const RADIANS = Math.PI / 180;

const svg = $("#plan svg"), picker = $("#site");
const view = { site: null, isChosen: false, zoom: 1, panM: [0, 0], pxPerM: 1, fittedFixes: new Map() };
const trails = new Map(); // by incident
let record = null; // the incident whose page is open

function shape(name, attributes, text = "") {
  const element = document.createElementNS(svg.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

const toward = (azimuthDeg, length) => [length * Math.sin(azimuthDeg * RADIANS), -length * Math.cos(azimuthDeg * RADIANS)];

function wedge(azimuthDeg, halfDeg, length) {
  return `M0 0L${toward(azimuthDeg - halfDeg, length)}A${length} ${length} 0 0 1 ${toward(azimuthDeg + halfDeg, length)}Z`;
}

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

function resetView(site, isChosen = false) {
  Object.assign(view, { site, isChosen, zoom: 1, panM: [0, 0], fittedFixes: new Map() });
}

const countPlaces = (poses) => new Set(Object.values(poses).map((pose) => `${pose.latitude_deg} ${pose.longitude_deg}`)).size;

function camerasOfSite() {
  return [...state.nodes].filter(([name]) => siteOf(name) === view.site).flatMap(([name, node]) =>
    Object.entries(node.poses).map(([camera, pose]) => ({
      ...pose,
      name: name.split("/")[1] + (countPlaces(node.poses) > 1 ? `/${camera}` : ""),
      isSeeing: isUpToDate() && ["quiet", "degraded"].includes(node.state) && node.cameras[camera]?.sight === "ok",
    })));
}

/** Returns a function from a place to pixels. The view only grows to take in a fix, so that it holds still. */
function projection({ cameras, bearings, fixes, paths, origin }, width, height) {
  const metres = ({ latitude_deg, longitude_deg }) => {
    const eastDeg = ((longitude_deg - origin.longitude_deg + 540) % 360) - 180;
    const southDeg = origin.latitude_deg - latitude_deg;
    return [eastDeg * METRES_PER_DEGREE * Math.cos(origin.latitude_deg * RADIANS), southDeg * METRES_PER_DEGREE];
  };

  // Fit the cameras, a point ahead of each, and the fixes with their errors.
  const cameraPoints = [origin, ...cameras, ...bearings].map(metres);
  const [low, high] = bounds(cameraPoints);
  const aheadM = Math.max(MIN_SPAN_M, high[0] - low[0], high[1] - low[1]);
  const aheadPoints = cameras.filter((camera) => camera.field_of_view_deg).map((camera) =>
    metres(camera).map((value, axis) => value + toward(camera.heading_deg, aheadM)[axis]));
  if (!bearings.length) view.fittedFixes.clear();
  for (const fix of fixes) view.fittedFixes.set(String(metres(fix).map((value) => Math.round(value / 20))), fix);
  const fixCorners = [...view.fittedFixes.values()].flatMap((fix) =>
    [-1, 1].map((side) => metres(fix).map((value) => value + side * fix.major_m)));
  const fence = state.areas.filter((area) => area.is_fence && isNear(area, metres)).flatMap(cornersOf);
  const others = [...fence, ...(record ? paths.flat() : [])].map(metres);
  const [least, most] = bounds([...cameraPoints, ...aheadPoints, ...fixCorners, ...others]);

  const scales = [width - 150, height - 110].map((roomPx, axis) =>
    Math.max(roomPx, 50) / Math.max(most[axis] - least[axis], MIN_SPAN_M / 2));
  view.pxPerM = view.zoom * Math.min(...scales);
  const centreM = [0, 1].map((axis) => (least[axis] + most[axis]) / 2);
  const centrePx = [width / 2, (height - 30) / 2];
  const pixel = (place) =>
    metres(place).map((value, axis) => (value - centreM[axis] + view.panM[axis]) * view.pxPerM + centrePx[axis]);
  return Object.assign(pixel, { metres });
}

const placeOf = ([longitude_deg, latitude_deg]) => ({ longitude_deg, latitude_deg });
const cornersOf = (area) => area.rings.flat().map(placeOf);
const isNear = (area, metres) =>
  [null, view.site].includes(area.site) && area.rings.length && Math.hypot(...metres(placeOf(area.rings[0][0]))) < MAX_AREA_DISTANCE_M;

/** Returns the lowest and the highest corner of the points' bounding box. */
function bounds(points) {
  return [Math.min, Math.max].map((extreme) => points.reduce((a, b) => [extreme(a[0], b[0]), extreme(a[1], b[1])]));
}

function grid([x, y], width, height) {
  const decade = 10 ** Math.floor(Math.log10(50 / view.pxPerM));
  const stepM = decade * [1, 2, 5, 10].find((factor) => factor * decade * view.pxPerM >= 50), step = stepM * view.pxPerM;
  let lines = "";
  for (let at = x % step; at < width; at += step) lines += `M${at} 0V${height}`;
  for (let at = y % step; at < height; at += step) lines += `M0 ${at}H${width}`;
  return [
    shape("path", { class: "grid", d: lines }),
    shape("path", { class: "ruler", d: `M16 ${height - 22}v6h${step}v-6M${width - 24} 52v-18m-5 7l5-7l5 7` }),
    shape("text", { x: 16 + step / 2, y: height - 24 }, stepM < 1000 ? `${+stepM.toPrecision(1)} m` : `${stepM / 1000} km`),
    shape("text", { x: width - 24, y: 27 }, "N"),
  ];
}

function drawArea(area, pixel) {
  const rings = area.rings.map((ring) => ring.map(placeOf).map(pixel)), [[left, top], [right]] = bounds(rings[0]);
  return [
    shape("path", { class: `area-outline ${area.is_fence ? "fence" : (area.severity ?? "")}`, d: rings.map((ring) => `M${ring.join("L")}Z`).join("") }),
    shape("text", { x: (left + right) / 2, y: top + 15 }, area.is_fence || right - left < 30 ? "" : area.name),
  ];
}

function drawFix(fix, pixel) {
  const [x, y] = pixel(fix), [rx, ry] = [fix.minor_m * view.pxPerM, fix.major_m * view.pxPerM], ageS = nowS() - fix.time_s;
  const age = ageS > 3 ? ` · ${durationText(ageS)} ago` : "", look = age ? " old" : "";
  const text = fix.label ?? `±${Math.ceil(fix.major_m)} m · height ${Math.round(fix.height_m)} m${age}`;
  return [
    shape("ellipse", { class: `fix${look}`, rx, ry, transform: `translate(${x} ${y}) rotate(${fix.major_azimuth_deg})` }),
    shape("circle", { class: `object${look}`, cx: x, cy: y, r: 5 }),
    shape("text", { class: "callout", x, y: y + (fix.isBelow ? 22 + Math.min(ry, 70) : -10 - Math.min(ry, 70)) }, text),
  ];
}

/** Returns the latest fix of each incident on the live list, which stays after the drone has gone. */
function latestFixes() {
  const fixes = new Map([...state.incidents.values()].filter(({ fix }) => fix).map(({ id, site, fix }) => [id, { ...fix, incident: id, site }]));
  for (const [site, air] of state.air) for (const fix of air.fixes) fixes.set(fix.incident, { ...fix, site });
  for (const id of trails.keys()) if (!fixes.has(id)) trails.delete(id);
  for (const [id, fix] of fixes) {
    const trail = trails.get(id) ?? [];
    if (!(trail.at(-1)?.time_s >= fix.time_s)) trails.set(id, [...trail.slice(-TRAIL_POINTS), fix]);
  }
  return [...fixes.values()];
}

function liveScene() {
  chooseSite();
  const tracks = (state.air.get(view.site)?.tracks ?? []).filter((track) => track.bearing);
  const look = (track) => (!isFresh(track) || isDismissed(track) ? "old" : track.is_test ? "is-test" : "");
  const fixes = latestFixes().filter((fix) => fix.site === view.site && !isDismissed(fix)).slice(0, MAX_LABELS);
  const bearings = tracks.map((track) => ({ ...track.bearing, look: look(track) }));
  return { cameras: camerasOfSite(), bearings, fixes, paths: fixes.map((fix) => trails.get(fix.incident)) };
}

/** Without a path, it shows the first and the last bearing. */
function recordScene() {
  const { path, bearings, landmarks } = record;
  const ends = [{ ...path.at(-1), label: "Last located", isBelow: true }, { ...path[0], label: "First located" }].slice(0, path.length);
  const cameras = Object.entries(landmarks).map(([name, position]) => ({ ...position, name, isSeeing: true }));
  return { cameras, bearings: path.length ? [] : bearings, fixes: ends, paths: [path] };
}

/** Shows one incident's path in place of the live site. Null goes back. */
export function focusOn(incidentRecord) {
  if (incidentRecord?.incident.id !== record?.incident.id) resetView(incidentRecord?.incident.site ?? view.site);
  record = incidentRecord;
  picker.hidden ||= Boolean(record);
  showPlan();
}

export function showPlan() {
  const scene = record ? recordScene() : liveScene(), { cameras, bearings, fixes, paths } = scene;
  const origin = cameras[0] ?? bearings[0] ?? fixes[0], { width, height } = svg.getBoundingClientRect();
  $("#no-pose").hidden = Boolean(origin);
  if (!origin || !width) return $("#drawing").replaceChildren();

  const pixel = projection({ ...scene, origin }, width, height);
  const at = (place) => `translate(${pixel(place)})`;
  const conePx = Math.max(width, height) * view.zoom * Math.min(0.8, 1.6 / Math.sqrt(cameras.length));
  const linePx = 4 * (width + height) * Math.max(view.zoom, 1);
  $("#fade").setAttribute("r", conePx);
  $("#drawing").replaceChildren(
    ...grid(pixel(origin), width, height),
    ...state.areas.filter((area) => isNear(area, pixel.metres)).flatMap((area) => drawArea(area, pixel)),
    ...cameras.filter((camera) => camera.field_of_view_deg).map((camera) => shape("path", {
      class: camera.isSeeing ? "cone" : "cone dark",
      "fill-opacity": Math.min(1, 3 / cameras.length ** 0.8),
      transform: at(camera),
      d: wedge(camera.heading_deg, camera.field_of_view_deg / 2, camera.isSeeing ? conePx : conePx / 4),
    })),
    ...bearings.flatMap(({ look = "", azimuth_deg, bearing_error_deg, ...place }) => [
      shape("path", { class: `bearing-error ${look}`, transform: at(place), d: wedge(azimuth_deg, 2 * bearing_error_deg, linePx) }),
      shape("path", { class: `ray ${look}`, transform: at(place), d: `M0 0L${toward(azimuth_deg, linePx)}` }),
    ]),
    ...cameras.map((camera) => shape("circle", { class: camera.isSeeing ? "camera" : "camera dark", transform: at(camera), r: 6 })),
    ...(cameras.length > MAX_LABELS ? [] : cameras).map((camera) => shape("text", { transform: at(camera), y: 23 }, camera.name)),
    ...paths.map((path) => shape("polyline", { class: "trail", points: path.map(pixel).join(" ") })),
    ...fixes.flatMap((fix) => drawFix(fix, pixel)),
  );
}

function on(element, event, change) {
  element.addEventListener(event, (details) => {
    change(details);
    showPlan();
  });
}

on(picker, "change", () => resetView(picker.value, true));
on($("#fit"), "click", () => resetView(view.site));
on($("#zoom-in"), "click", () => (view.zoom = Math.min(view.zoom * 1.5, 50)));
on($("#zoom-out"), "click", () => (view.zoom = Math.max(view.zoom / 1.5, 0.02)));
svg.addEventListener("pointerdown", ({ pointerId, clientX, clientY }) => {
  svg.setPointerCapture(pointerId);
  view.drag = { pointerId, fromPx: [clientX, clientY], fromM: view.panM };
});
svg.addEventListener("pointermove", ({ pointerId, clientX, clientY }) => {
  if (pointerId !== view.drag?.pointerId || !svg.hasPointerCapture(pointerId)) return;
  view.panM = [clientX, clientY].map((px, axis) => view.drag.fromM[axis] + (px - view.drag.fromPx[axis]) / view.pxPerM);
  showPlan();
});
new ResizeObserver(showPlan).observe(svg);
