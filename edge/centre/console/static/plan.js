// The site from above, north up. Cones fade and bearings run off the edge, since one camera gives no range.

import { $, syncChildren, nowS, siteOf, durationText } from "./common.js";
import { isUpToDate, state } from "./state.js";

const METRES_PER_DEGREE = 111_320;
const MIN_SPAN_M = 100, MAX_LABELS = 30, TRAIL_POINTS = 120;
const RADIANS = Math.PI / 180;

const svg = $("#plan svg"), picker = $("#site");
const view = { site: null, isChosen: false, zoom: 1, panM: [0, 0], pxPerM: 1, fittedFixes: new Map() };
let trails = new Map();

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

/** Unless the operator has chosen one, the plan stays on a site while it has a bearing. */
function chooseSite() {
  const active = new Set(state.air.bearings.map(({ node }) => siteOf(node)));
  const sites = [...new Set([...active, ...[...state.nodes.keys()].map(siteOf)])].sort();
  if (!sites.includes(view.site) || (!view.isChosen && active.size && !active.has(view.site))) {
    resetView([...active].at(-1) ?? sites[0]);
  }
  for (const option of syncChildren(picker, sites, () => new Option())) {
    const text = active.has(option.key) ? `${option.key} ●` : option.key;
    if (option.text !== text) Object.assign(option, { value: option.key, text });
  }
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
function projection(cameras, bearings, fixes, width, height) {
  const origin = cameras[0] ?? bearings[0];
  const metres = ({ latitude_deg, longitude_deg }) => {
    const eastDeg = ((longitude_deg - origin.longitude_deg + 540) % 360) - 180;
    const southDeg = origin.latitude_deg - latitude_deg;
    return [eastDeg * METRES_PER_DEGREE * Math.cos(origin.latitude_deg * RADIANS), southDeg * METRES_PER_DEGREE];
  };

  // Fit the cameras, a point ahead of each, and the fixes with their errors.
  const cameraPoints = [...cameras, ...bearings].map(metres);
  const [low, high] = bounds(cameraPoints);
  const aheadM = Math.max(MIN_SPAN_M, high[0] - low[0], high[1] - low[1]);
  const aheadPoints = cameras.map((camera) =>
    metres(camera).map((value, axis) => value + toward(camera.heading_deg, aheadM)[axis]));
  if (!bearings.length) view.fittedFixes.clear();
  for (const fix of fixes) view.fittedFixes.set(String(metres(fix).map((value) => Math.round(value / 20))), fix);
  const fixCorners = [...view.fittedFixes.values()].flatMap((fix) =>
    [-1, 1].map((side) => metres(fix).map((value) => value + side * fix.major_m)));
  const [least, most] = bounds([...cameraPoints, ...aheadPoints, ...fixCorners]);

  const scales = [width - 150, height - 110].map((roomPx, axis) =>
    Math.max(roomPx, 50) / Math.max(most[axis] - least[axis], MIN_SPAN_M / 2));
  view.pxPerM = view.zoom * Math.min(...scales);
  const centreM = [0, 1].map((axis) => (least[axis] + most[axis]) / 2);
  const centrePx = [width / 2, (height - 30) / 2];
  return (place) =>
    metres(place).map((value, axis) => (value - centreM[axis] + view.panM[axis]) * view.pxPerM + centrePx[axis]);
}

/** Returns the lowest and the highest corner of the points' bounding box. */
function bounds(points) {
  const xs = points.map(([x]) => x);
  const ys = points.map(([, y]) => y);
  return [[Math.min(...xs), Math.min(...ys)], [Math.max(...xs), Math.max(...ys)]];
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

function extendTrails() {
  trails = new Map(state.air.fixes.map((fix) => {
    const trail = trails.get(String(fix.tracks[0])) ?? [];
    return [String(fix.tracks[0]), trail.at(-1)?.time_s === fix.time_s ? trail : [...trail.slice(-TRAIL_POINTS), fix]];
  }));
}

function drawFix(fix, pixel) {
  const [x, y] = pixel(fix), [rx, ry] = [fix.minor_m * view.pxPerM, fix.major_m * view.pxPerM], ageS = nowS() - fix.time_s;
  const age = ageS > 3 ? ` · ${durationText(ageS)} ago` : "";
  return [
    shape("polyline", { class: "trail", points: trails.get(String(fix.tracks[0])).map(pixel).join(" ") }),
    shape("ellipse", { class: "fix", rx, ry, transform: `translate(${x} ${y}) rotate(${fix.major_azimuth_deg})` }),
    shape("circle", { class: "object", cx: x, cy: y, r: 5 }),
    shape("text", { class: "callout", x, y: y - Math.min(ry, 70) - 10 }, `±${Math.ceil(fix.major_m)} m · height ${Math.round(fix.height_m)} m${age}`),
  ];
}

export function showPlan() {
  chooseSite();
  extendTrails();
  const cameras = camerasOfSite();
  const bearings = state.air.bearings.filter(({ node }) => siteOf(node) === view.site);
  const fixes = state.air.fixes.filter(({ tracks }) => siteOf(tracks[0][0]) === view.site);
  const { width, height } = svg.getBoundingClientRect(), isEmpty = !cameras.length && !bearings.length;
  $("#no-pose").hidden = !isEmpty;
  if (isEmpty || !width) return $("#drawing").replaceChildren();

  const pixel = projection(cameras, bearings, fixes, width, height);
  const at = (place) => `translate(${pixel(place)})`;
  const conePx = Math.max(width, height) * view.zoom * Math.min(0.8, 1.6 / Math.sqrt(cameras.length));
  const linePx = 4 * (width + height) * Math.max(view.zoom, 1);
  $("#fade").setAttribute("r", conePx);
  $("#drawing").replaceChildren(
    ...grid(pixel(cameras[0] ?? bearings[0]), width, height),
    ...cameras.map((camera) => shape("path", {
      class: camera.isSeeing ? "cone" : "cone dark",
      "fill-opacity": Math.min(1, 3 / cameras.length ** 0.8),
      transform: at(camera),
      d: wedge(camera.heading_deg, camera.field_of_view_deg / 2, camera.isSeeing ? conePx : conePx / 4),
    })),
    ...bearings.flatMap((bearing) => [
      shape("path", { class: "bearing-error", transform: at(bearing), d: wedge(bearing.azimuth_deg, 2 * bearing.error_deg, linePx) }),
      shape("path", { class: bearing.is_test ? "ray is-test" : "ray", transform: at(bearing), d: `M0 0L${toward(bearing.azimuth_deg, linePx)}` }),
    ]),
    ...cameras.map((camera) => shape("circle", { class: camera.isSeeing ? "camera" : "camera dark", transform: at(camera), r: 6 })),
    ...(cameras.length > MAX_LABELS ? [] : cameras).map((camera) => shape("text", { transform: at(camera), y: 23 }, camera.name)),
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
svg.addEventListener("pointermove", ({ buttons, movementX, movementY }) => {
  if (!buttons) return;
  view.panM = [view.panM[0] + movementX / view.pxPerM, view.panM[1] + movementY / view.pxPerM];
  showPlan();
});
new ResizeObserver(showPlan).observe(svg);
