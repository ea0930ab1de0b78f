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
      const [left, top, right, bottom] = boxes[canvas.className] ?? [0, 0, image.width, image.height];
      const picture = await createImageBitmap(image, left, top, right - left, bottom - top);
      canvas.picture?.close();
      canvas.picture = picture;
      // A browser skips pixels when it shrinks a canvas to under half its size, and a drone has few of them.
      draw(canvas, picture, 2 * devicePixelRatio * canvas.clientWidth || Infinity);
      canvas.dataset.shown = url;
    }
    image.close();
    mark(url, false);
  } catch {
    setTimeout(mark, RETRY_MS, null, false);
  }
}

function draw(canvas, picture, maxWidth = Infinity) {
  const scale = Math.min(maxWidth / picture.width, 1);
  Object.assign(canvas, { width: Math.ceil(scale * picture.width), height: Math.ceil(scale * picture.height) });
  Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** Shows the pictures that an element holds over the whole page, with all their pixels. */
export function enlarge(element) {
  const shown = [...element.querySelectorAll("canvas[data-shown]")];
  if (!shown.length) return;
  $("#viewer").replaceChildren(...shown.map(({ picture }) => draw(document.createElement("canvas"), picture)));
  $("#viewer").showModal();
}

$("#viewer").addEventListener("click", () => $("#viewer").close());
