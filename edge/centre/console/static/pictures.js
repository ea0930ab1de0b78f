// Snapshots and close-ups. The page cuts a snapshot into its parts, as encoding them would hold up the console's alerts.

import { $, request } from "./common.js";

const RETRY_MS = 2000;

/** Draws a picture once it has loaded, so that the old one stays meanwhile. If it fails, a later call tries again. */
export async function loadPicture(url, ...canvases) {
  const due = canvases.filter((canvas) => canvas.wanted !== url && !canvas.isLoading);
  const mark = (wanted, isLoading) => due.forEach((canvas) => Object.assign(canvas, { wanted, isLoading }));
  if (!due.length) return;
  mark(url, true);
  try {
    const response = await request(url), boxes = JSON.parse(response.headers.get("Part-Boxes")) ?? {};
    const image = await createImageBitmap(await response.blob());
    for (const canvas of due) {
      draw(canvas, image, boxes[canvas.className]);
      canvas.dataset.shown = url;
    }
    image.close();
    mark(url, false);
  } catch {
    setTimeout(mark, RETRY_MS, null, false);
  }
}

function draw(canvas, image, [left, top, right, bottom] = [0, 0, image.width, image.height]) {
  Object.assign(canvas, { width: right - left, height: bottom - top }).getContext("2d").drawImage(image, -left, -top);
  return canvas;
}

/** Shows a copy of the pictures that an element holds, over the whole page. */
export function enlarge(element) {
  const shown = [...element.querySelectorAll("canvas[data-shown]")];
  if (!shown.length) return;
  $("#viewer").replaceChildren(...shown.map((canvas) => draw(document.createElement("canvas"), canvas)));
  $("#viewer").showModal();
}

$("#viewer").addEventListener("click", () => $("#viewer").close());
