// A video with each track's box and trail drawn over it. Boxes are in the video's own time, so no clock is needed.

const SVG = "http://www.w3.org/2000/svg";
const MARGIN_PX = 6; // on the screen, so that the box does not hide a small drone
const MAX_GAP_S = 1.5, HOLD_S = 0.25, TRAIL_S = 15;

const centreOf = ([, x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];

/** Returns [t, x1, y1, x2, y2] at a time, between the two nearest boxes. It is null while the track is out of sight. */
function boxAt(boxes, timeS) {
  const index = boxes.findLastIndex(([t]) => t <= timeS + 0.001);
  const before = boxes[index], after = boxes[index + 1];
  if (!before) return null;
  if (!after || after[0] - before[0] > MAX_GAP_S) return timeS - before[0] <= HOLD_S ? before : null;
  const fraction = (timeS - before[0]) / (after[0] - before[0]);
  return before.map((value, each) => value + fraction * (after[each] - value));
}

function setAttributes(element, attributes) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
}

function addShape(svg, name) {
  return svg.appendChild(document.createElementNS(SVG, name));
}

/** `size` is the video's [width, height]. `boxes` has each track's list of [t, x1, y1, x2, y2], by its id. */
export function makePlayer(src, { size, boxes }) {
  const player = Object.assign(document.createElement("div"), { className: "player" });
  const video = Object.assign(document.createElement("video"), { controls: true, playsInline: true, muted: true, src });
  player.append(video);
  const svg = addShape(player, "svg");
  svg.setAttribute("aria-hidden", "true");
  const tracks = Object.values(boxes).map((list) => ({ list, trail: addShape(svg, "polyline"), box: addShape(svg, "rect") }));
  let shownS = 0;

  function draw(timeS) {
    shownS = timeS;
    // The video is shown wider than its `size` if its pixels are not square.
    const width = video.videoWidth || size[0], height = video.videoHeight || size[1];
    const toShown = ([x, y]) => [(x * width) / size[0], (y * height) / size[1]];
    const margin = MARGIN_PX * Math.max(width / (video.clientWidth || width), height / (video.clientHeight || height));
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const { list, trail, box } of tracks) {
      const now = boxAt(list, timeS);
      const passed = list.filter(([t]) => t <= timeS && t > timeS - TRAIL_S);
      trail.setAttribute("points", [...passed, ...(now ? [now] : [])].map(centreOf).map(toShown).join(" "));
      box.setAttribute("visibility", now ? "visible" : "hidden");
      if (!now) continue;
      const [x1, y1] = toShown(now.slice(1, 3)), [x2, y2] = toShown(now.slice(3));
      setAttributes(box, { x: x1 - margin, y: y1 - margin, width: x2 - x1 + 2 * margin, height: y2 - y1 + 2 * margin });
    }
  }

  // This gives the time of the frame that is on the screen, also after a seek.
  video.requestVideoFrameCallback(function onFrame(_, { mediaTime }) {
    draw(mediaTime);
    video.requestVideoFrameCallback(onFrame);
  });
  new ResizeObserver(() => draw(shownS)).observe(video);
  return player;
}
