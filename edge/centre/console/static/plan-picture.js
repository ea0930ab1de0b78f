// The dialog that places a picture of the site by two points.

import { $, cloneTemplate, errorText, post, request, setOptions, setText, throttled } from "./common.js";
import { pictureUrl } from "./plan-layers.js";
import { camerasOf } from "./plan-scenes.js";
import { state } from "./state.js";

const MAX_ZOOM = 16, CHECK_MS = 150;
const dialog = $("#placing"), form = $("form", dialog), sheet = $(".sheet", form), marked = $(".marked", form), image = $("img", form);
const rows = [...form.querySelectorAll(".mark")].map(makeRow);
let site, id, zoom;

/** Returns the controls of one point. `spot` is where it is in the picture, from 0 to 1. */
function makeRow(mark) {
  const element = $(".points", form).appendChild(cloneTemplate("#point")), name = `Point ${mark.textContent}`;
  const row = { name, mark, spot: null, radio: $("[type=radio]", element), position: $(".coordinates", element), cameras: $("select", element) };
  setText($("span", element), name);
  row.position.ariaLabel = `${name}: latitude and longitude`;
  row.cameras.ariaLabel = `${name}: a camera`;
  row.position.addEventListener("input", showPoints);
  row.cameras.addEventListener("change", () => {
    row.position.value = row.cameras.value;
    showPoints();
  });
  return row;
}

export function editPicture(ofSite) {
  site = ofSite;
  const saved = state.pictures.get(site);
  const cameras = camerasOf(site).map(({ name, latitude_deg, longitude_deg }) => [`${latitude_deg.toFixed(7)}, ${longitude_deg.toFixed(7)}`, name]);
  rows.forEach((row, index) => {
    setOptions(row.cameras, [["", "Or choose a camera"], ...cameras]);
    row.position.value = saved?.points[index].position ?? "";
  });
  setText($("h2", form), `Picture of ${site}`);
  setText(form.discard, saved ? "Remove the picture" : "");
  form.discard.classList.remove("warning");
  showPicture(saved?.id, saved?.points);
  dialog.showModal();
}

function showPicture(pictureId, spots = []) {
  id = pictureId;
  if (id) image.src = pictureUrl(id);
  marked.hidden = $(".points", form).hidden = form.smaller.hidden = form.larger.hidden = !id;
  $(".empty", sheet).hidden = Boolean(id);
  rows.forEach((row, index) => (row.spot = spots[index]));
  rows[0].radio.checked = true;
  setZoom(1);
  showPoints();
}

/** The middle of what is shown stays in the middle. */
function setZoom(wanted) {
  const { scrollLeft, scrollTop, scrollWidth, scrollHeight, clientWidth, clientHeight } = sheet;
  zoom = Math.min(Math.max(wanted, 1), MAX_ZOOM);
  marked.style.setProperty("--zoom", zoom);
  sheet.scrollLeft = ((scrollLeft + clientWidth / 2) * sheet.scrollWidth) / scrollWidth - clientWidth / 2;
  sheet.scrollTop = ((scrollTop + clientHeight / 2) * sheet.scrollHeight) / scrollHeight - clientHeight / 2;
}

function say(text, problem = "") {
  setText($(".scale", form), text);
  setText($(".problem", form), problem);
}

const fail = (failure) => (error) => say("", `${failure}: ${errorText(error)}.`);
const placing = () => ({ site, id, points: rows.map(({ spot, position }) => ({ ...spot, position: position.value })) });

function nextStep() {
  const unmarked = rows.find((row) => !row.spot), unplaced = rows.find((row) => !row.position.value.trim());
  if (unmarked) return `${unmarked.name}: click a place whose position you know. The two points should be far apart.`;
  return unplaced && `${unplaced.name}: give its latitude and longitude, or choose the camera that stands there.`;
}

function showPoints() {
  for (const { mark, spot, position, cameras } of rows) {
    mark.hidden = !spot;
    if (spot) Object.assign(mark.style, { left: `${100 * spot.x}%`, top: `${100 * spot.y}%` });
    cameras.value = position.value;
    if (cameras.selectedIndex < 0) cameras.value = "";
  }
  form.save.disabled = true;
  if (!id || nextStep()) say(id ? nextStep() : "");
  else check();
}

/** Shows the scale that the points give. Only then can they be saved. */
const check = throttled(async () => {
  if (!id || nextStep()) return;
  const asked = placing(), isCurrent = () => JSON.stringify(asked) === JSON.stringify(placing());
  try {
    const { size_m, metres_per_px, top_azimuth_deg } = await (await post("api/site-picture/check", asked)).json();
    if (!isCurrent()) return;
    const [width, height] = size_m.map(Math.round), azimuth = Math.round(top_azimuth_deg) % 360;
    say(`The picture is ${width} m by ${height} m, at ${+metres_per_px.toPrecision(3)} m a pixel. Its top faces ${azimuth}° from north.`);
    form.save.disabled = false;
  } catch (error) {
    if (isCurrent()) fail("Not placed")(error);
  }
}, CHECK_MS);

form.choose.addEventListener("click", () => form.file.click());
form.file.addEventListener("change", async () => {
  const [body] = form.file.files, forSite = site;
  form.file.value = "";
  say("Uploading…");
  try {
    const uploaded = await (await request("api/site-picture/upload", { method: "PUT", body })).json();
    if (forSite === site) showPicture(uploaded.id);
  } catch (error) {
    fail("Not uploaded")(error);
  }
});
image.addEventListener("load", () => marked.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight));
image.addEventListener("click", ({ clientX, clientY }) => {
  const { x, y, width, height } = image.getBoundingClientRect(), within = (fraction) => Math.min(Math.max(fraction, 0), 1);
  rows.find((row) => row.radio.checked).spot = { x: within((clientX - x) / width), y: within((clientY - y) / height) };
  const unmarked = rows.find((row) => !row.spot);
  if (unmarked) unmarked.radio.checked = true;
  showPoints();
});
form.larger.addEventListener("click", () => setZoom(zoom * 2));
form.smaller.addEventListener("click", () => setZoom(zoom / 2));
form.cancel.addEventListener("click", () => dialog.close());
form.discard.addEventListener("click", ({ detail: clicks }) => {
  if (clicks > 1) return;
  if (form.discard.classList.contains("warning")) post("api/site-picture/remove", { site }).then(() => dialog.close(), fail("Not removed"));
  form.discard.classList.add("warning");
  setText(form.discard, "Click again to remove");
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  post("api/site-picture/save", placing()).then(() => dialog.close(), fail("Not saved"));
});
