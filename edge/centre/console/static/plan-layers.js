// The plan's layers, as SVG. Cones fade and bearings run off the edge, since one camera gives no range.

import { $, durationText, nowS } from "./common.js";
import { bounds, isNear, placeOf, toward, view } from "./plan-view.js";
import { state } from "./state.js";

const MAX_LABELS = 30, RELOAD_MS = 5000;
const image = $("#site-picture");

export const pictureUrl = (id) => `api/site-picture/${id}.jpg`;

function shape(name, attributes, text = "") {
  const element = document.createElementNS(image.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function wedge(azimuthDeg, halfDeg, length) {
  return `M0 0L${toward(azimuthDeg - halfDeg, length)}A${length} ${length} 0 0 1 ${toward(azimuthDeg + halfDeg, length)}Z`;
}

const outline = (rings, pixel) => rings.map((ring) => `M${ring.map(placeOf).map(pixel).join("L")}Z`).join("");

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
  const [[left, top], [right]] = bounds(area.rings[0].map(placeOf).map(pixel));
  return [
    shape("path", { class: `area-outline ${area.is_fence ? "fence" : (area.severity ?? "")}`, d: outline(area.rings, pixel) }),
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

function drawCoverage({ cameras, fixes, gaps }, pixel) {
  const layers = { covered: Object.values(cameras).flat(), fixable: fixes, gap: gaps };
  return Object.entries(layers).map(([look, polygons]) => shape("path", { class: look, d: outline(polygons.flat(), pixel) }));
}

/** Moves the site's picture into place. Its element stays, so that it is loaded only when it changes. */
export function drawPicture(picture, pixel) {
  image.toggleAttribute("hidden", !picture);
  if (!picture) return;
  if (image.getAttribute("href") !== pictureUrl(picture.id)) image.setAttribute("href", pictureUrl(picture.id));
  const [origin, ...ends] = picture.corners.map(placeOf).map(pixel), side = image.width.baseVal.value;
  const axes = ends.map((end) => end.map((px, axis) => (px - origin[axis]) / side));
  image.setAttribute("transform", `matrix(${axes} ${origin})`);
}

image.addEventListener("error", () => setTimeout(() => image.removeAttribute("href"), RELOAD_MS));

/** Draws everything that lies over the picture. The coverage takes the place of the cones of cameras that see. */
export function drawScene({ cameras, bearings, fixes, paths, origin, coverage }, pixel, width, height) {
  const at = (place) => `translate(${pixel(place)})`;
  const conePx = Math.max(width, height) * view.zoom * Math.min(0.8, 1.6 / Math.sqrt(cameras.length));
  const linePx = 4 * (width + height) * Math.max(view.zoom, 1);
  $("#fade").setAttribute("r", conePx);
  $("#drawing").replaceChildren(
    ...(coverage ? drawCoverage(coverage, pixel) : []),
    ...grid(pixel(origin), width, height),
    ...state.areas.filter((area) => isNear(area, pixel.metres)).flatMap((area) => drawArea(area, pixel)),
    ...cameras.filter((camera) => camera.field_of_view_deg && !(coverage && camera.isSeeing)).map((camera) => shape("path", {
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
