// The part of a camera's frame that is on the screen, and the pointer over it.
// A place is [x, y] in fractions of the frame's width and height.

import { camera, redraw } from "./camera-state.js";
import { $ } from "./common.js";

const MAX_SCALE = 16; // screen pixels for one of the frame
const CAPTION_PX_PER_LETTER = 7;
const DRAG_PX = 4; // a shorter move is a tap
const REACH_PX = { mouse: 10, touch: 22, pen: 14 };

const area = $("#picture-area"), overlay = $("svg", area);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const areaSize = () => [area.clientWidth, area.clientHeight];
const viewOf = () => (camera.view ??= { centre: [0.5, 0.5], zoom: 1 });
const fittingScale = () => Math.min(...areaSize().map((side, axis) => side / camera.still.frame_size[axis]));
const frameOnScreen = () => camera.still.frame_size.map((side) => side * fittingScale() * viewOf().zoom);

export const toScreen = (place) => frameOnScreen().map((side, axis) => (place[axis] - viewOf().centre[axis]) * side + areaSize()[axis] / 2);
const toPlace = (point) => frameOnScreen().map((side, axis) => (point[axis] - areaSize()[axis] / 2) / side + viewOf().centre[axis]);
const inFrame = (place) => place.map((value) => Number(clamp(value, 0, 1).toFixed(5)));
export const placeOf = (pixel, frameSize = camera.still.frame_size) => pixel.map((value, axis) => value / frameSize[axis]);
export const pixelOf = (place) => place.map((value, axis) => value * camera.still.frame_size[axis]);

/** The visible x, y, width and height in the frame's pixels, or null for the whole frame. */
export function visibleRegion() {
  if (!camera.still || viewOf().zoom === 1) return null;
  const [left, top] = pixelOf(inFrame(toPlace([0, 0]))).map(Math.floor);
  const [right, bottom] = pixelOf(inFrame(toPlace(areaSize()))).map(Math.ceil);
  return [left, top, right - left, bottom - top];
}

/** Returns an SVG element for the overlay. */
export function mark(tag, className, attributes, text = "") {
  const element = document.createElementNS(overlay.namespaceURI, tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

export function circle(className, place, r) {
  const [cx, cy] = toScreen(place);
  return mark("circle", className, { cx, cy, r });
}

export function caption(className, place, text, [right, down]) {
  const [x, y] = toScreen(place), isOnTheRight = x + CAPTION_PX_PER_LETTER * (String(text).length + 1) > area.clientWidth;
  return mark("text", className, { x: isOnTheRight ? x - right : x + right, y: y + down, "text-anchor": isOnTheRight ? "end" : "start" }, text);
}

/** Moves the view so that a place lies under a point of the screen, as far as the frame's edges allow. */
function pin(place, point) {
  viewOf().centre = frameOnScreen().map((side, axis) => {
    const half = Math.min(areaSize()[axis] / 2 / side, 0.5);
    return clamp(place[axis] - (point[axis] - areaSize()[axis] / 2) / side, half, 1 - half);
  });
}

function zoom(factor, point = areaSize().map((side) => side / 2)) {
  if (!camera.still) return;
  const place = toPlace(point);
  viewOf().zoom = Math.max(1, Math.min(viewOf().zoom * factor, MAX_SCALE / fittingScale()));
  pin(place, point);
  redraw();
}

function pointOf(event) {
  const { left, top } = area.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/**
 * Calls `press(place, nearest)` when the pointer goes down in the picture.
 * That may return what to do on a `tap`, a `drag` and a `drop`. Without a `drag`, the view pans.
 * `nearest(places)` is the one of them that the pointer is on.
 */
export function followPointer(press) {
  let gesture = null;
  overlay.addEventListener("pointerdown", (event) => {
    if (!camera.still || !event.isPrimary || event.button) return;
    const start = pointOf(event), place = toPlace(start);
    const distance = (other) => Math.hypot(...toScreen(other).map((value, axis) => value - start[axis]));
    const nearest = (places) => places.filter((each) => distance(each) <= REACH_PX[event.pointerType]).sort((a, b) => distance(a) - distance(b))[0];
    gesture = { start, place, ...press(inFrame(place), nearest) };
    overlay.setPointerCapture(event.pointerId);
  });
  overlay.addEventListener("pointermove", (event) => {
    if (!gesture || !event.isPrimary) return;
    const point = pointOf(event);
    gesture.isDrag ||= Math.hypot(point[0] - gesture.start[0], point[1] - gesture.start[1]) > DRAG_PX * (event.pointerType === "touch" ? 2 : 1);
    if (!gesture.isDrag) return;
    if (gesture.drag) gesture.drag(inFrame(toPlace(point)));
    else pin(gesture.place, point);
    redraw();
  });
  for (const type of ["pointerup", "pointercancel"]) {
    overlay.addEventListener(type, (event) => {
      if (!gesture || !event.isPrimary) return;
      if (gesture.isDrag) gesture.drop?.();
      else if (type === "pointerup") gesture.tap?.();
      gesture = null;
      redraw();
    });
  }
}

overlay.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(2 ** (-event.deltaY / 300), pointOf(event));
}, { passive: false });
$("#picture-in").addEventListener("click", () => zoom(2));
$("#picture-out").addEventListener("click", () => zoom(0.5));
$("#picture-fit").addEventListener("click", () => zoom(0));
new ResizeObserver(() => area.clientWidth && camera && zoom(1)).observe(area);
