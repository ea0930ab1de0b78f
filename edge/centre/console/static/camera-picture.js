// A camera's latest picture, with its age, its tracks and its sharpness.

import { camera, isSame, read, redraw } from "./camera-state.js";
import { caption, mark, placeOf, toScreen, visibleRegion } from "./camera-viewport.js";
import { $, durationText, setText } from "./common.js";

const STALE_S = 4;
const BEST_OF_MS = 60000;

const area = $("#picture-area"), canvas = $("canvas", area);
const ageS = (still) => (Date.now() - still.askedMs) / 1000; // by this clock, as the node's may be wrong
const trackText = ({ label, score, withheld }) => `${label} ${Math.round(100 * score)}%, ${withheld ? `withheld: ${withheld}` : "alerting"}`;

export async function readStill(own) {
  const region = visibleRegion(), askedMs = Date.now();
  try {
    const still = await read(own, "still", region && { region });
    const jpeg = Uint8Array.from(atob(still.jpeg.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0));
    Object.assign(still, { askedMs, bitmap: await createImageBitmap(new Blob([jpeg])) });
    // Sharpness can be compared only within one region.
    const recent = isSame(still.region, own.still?.region) ? own.sharpnesses.filter(([timeMs]) => askedMs - timeMs < BEST_OF_MS) : [];
    const before = [own.still, own.whole];
    Object.assign(own, { still, whole: region ? own.whole : still, stillError: null, sharpnesses: [...recent, [askedMs, still.sharpness]] });
    for (const old of before) if (old !== own.whole) old?.bitmap.close();
  } catch (error) {
    own.stillError = error;
  }
  redraw();
}

function paint() {
  Object.assign(canvas, { width: area.clientWidth * devicePixelRatio, height: area.clientHeight * devicePixelRatio });
  if (!camera.still) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  // After a pan, an older picture of the whole frame fills in around the region, dimmed.
  for (const still of new Set([camera.whole, camera.still])) {
    const [x, y, width, height] = still.region;
    const [left, top] = toScreen(placeOf([x, y], still.frame_size));
    const [right, bottom] = toScreen(placeOf([x + width, y + height], still.frame_size));
    context.globalAlpha = still === camera.still ? 1 : 0.5;
    context.imageSmoothingEnabled = right - left < 4 * still.bitmap.width;
    context.drawImage(still.bitmap, left, top, right - left, bottom - top);
  }
}

export function showPicture() {
  const { still } = camera, isStale = Boolean(still) && ageS(still) > STALE_S;
  paint();
  area.classList.toggle("is-stale", isStale);
  setText($("#picture-age"), isStale ? `This picture is ${durationText(ageS(still))} old` : "");
  $("#focus").hidden = !still;
  if (!still) return setText($("#camera-tracks"), "There is no picture yet.");
  const best = Math.max(...camera.sharpnesses.map(([, sharpness]) => sharpness));
  $("#focus meter").value = best && still.sharpness / best;
  setText($("#sharpness"), `Sharpness ${Number(still.sharpness.toPrecision(3))}, recent best ${Number(best.toPrecision(3))}`);
  const lines = [...still.tracks.map(trackText), still.tracks_left_out && `${still.tracks_left_out} more`];
  setText($("#camera-tracks"), lines.filter(Boolean).join(" · ") || "No tracks.");
}

export function trackMarks() {
  return camera.still.tracks.flatMap(({ box, label, withheld }) => {
    const corner = placeOf(box.slice(0, 2)), className = withheld ? "withheld" : "alerted";
    const [[left, top], [right, bottom]] = [corner, placeOf(box.slice(2))].map(toScreen);
    return [
      mark("rect", className, { x: left - 3, y: top - 3, width: right - left + 6, height: bottom - top + 6 }),
      caption(className, corner, withheld && withheld !== label ? `${label}: ${withheld}` : label, [-3, -8]),
    ];
  });
}
