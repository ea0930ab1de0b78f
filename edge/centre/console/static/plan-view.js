// What part of the site the plan shows: its projection, and the gestures that move it.

import { state } from "./state.js";

const METRES_PER_DEGREE = 111_320;
const MIN_SPAN_M = 100, MAX_AREA_DISTANCE_M = 10_000, MIN_ZOOM = 0.02, MAX_ZOOM = 50;
const RADIANS = Math.PI / 180;

export const view = { site: null, isChosen: false, zoom: 1, panM: [0, 0], pxPerM: 1, centrePx: [0, 0], fittedFixes: new Map() };

export function resetView(site, isChosen = false) {
  Object.assign(view, { site, isChosen, zoom: 1, panM: [0, 0], fittedFixes: new Map() });
}

export const toward = (azimuthDeg, length) => [length * Math.sin(azimuthDeg * RADIANS), -length * Math.cos(azimuthDeg * RADIANS)];

/** Returns a function from a place to pixels. The view only grows to take in a fix, so that it holds still. */
export function projection({ cameras, bearings, fixes, fitted, origin }, width, height) {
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
  const others = [...fence, ...fitted].map(metres);
  const [least, most] = bounds([...cameraPoints, ...aheadPoints, ...fixCorners, ...others]);

  const scales = [width - 150, height - 110].map((roomPx, axis) =>
    Math.max(roomPx, 50) / Math.max(most[axis] - least[axis], MIN_SPAN_M / 2));
  view.pxPerM = view.zoom * Math.min(...scales);
  const centreM = [0, 1].map((axis) => (least[axis] + most[axis]) / 2);
  view.centrePx = [width / 2, (height - 30) / 2];
  const pixel = (place) =>
    metres(place).map((value, axis) => (value - centreM[axis] + view.panM[axis]) * view.pxPerM + view.centrePx[axis]);
  return Object.assign(pixel, { metres });
}

export const placeOf = ([longitude_deg, latitude_deg]) => ({ longitude_deg, latitude_deg });
const cornersOf = (area) => area.rings.flat().map(placeOf);
export const isNear = (area, metres) =>
  [null, view.site].includes(area.site) && area.rings.length && Math.hypot(...metres(placeOf(area.rings[0][0]))) < MAX_AREA_DISTANCE_M;

/** Returns the lowest and the highest corner of the points' bounding box. */
export function bounds(points) {
  return [Math.min, Math.max].map((extreme) => points.reduce((a, b) => [extreme(a[0], b[0]), extreme(a[1], b[1])]));
}

/** Zooms by a factor. What is at the pixel `fixedPx` stays there. */
export function zoomBy(factor, fixedPx = view.centrePx) {
  const zoom = Math.min(Math.max(view.zoom * factor, MIN_ZOOM), MAX_ZOOM), pxPerM = (view.pxPerM * zoom) / view.zoom;
  const panM = view.panM.map((metres, axis) => metres + (fixedPx[axis] - view.centrePx[axis]) * (1 / pxPerM - 1 / view.pxPerM));
  Object.assign(view, { zoom, pxPerM, panM });
}

/** Lets one pointer drag the plan, and two fingers or the wheel zoom it. */
export function followGestures(svg, onChange) {
  const pointers = new Map(); // the pixel of each that is down

  function pixelOf({ clientX, clientY }) {
    const { x, y } = svg.getBoundingClientRect();
    return [clientX - x, clientY - y];
  }

  function grip() {
    const [a, b = a] = pointers.values();
    return { middle: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], spread: Math.hypot(a[0] - b[0], a[1] - b[1]) };
  }

  svg.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    svg.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, pixelOf(event));
  });
  for (const name of ["pointerup", "pointercancel"]) svg.addEventListener(name, ({ pointerId }) => pointers.delete(pointerId));
  svg.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = grip();
    pointers.set(event.pointerId, pixelOf(event));
    const after = grip();
    view.panM = view.panM.map((metres, axis) => metres + (after.middle[axis] - before.middle[axis]) / view.pxPerM);
    if (before.spread && after.spread) zoomBy(after.spread / before.spread, after.middle);
    onChange();
  });
  svg.addEventListener("wheel", (event) => {
    event.preventDefault();
    const stepsToDouble = event.deltaMode ? 9 : event.ctrlKey ? 100 : 300; // lines, a touchpad's pinch, or pixels
    zoomBy(2 ** (-event.deltaY / stepsToDouble), pixelOf(event));
    onChange();
  }, { passive: false });
}
