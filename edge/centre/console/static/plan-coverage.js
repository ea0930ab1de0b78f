// The plan's coverage: its switch, its data and its words. Nothing is asked of the console while it is off.

import { $, errorText, getJson, setText } from "./common.js";
import { isUpToDate } from "./state.js";

const REFRESH_MS = 2000;
const button = $("#show-coverage"), panel = $("#coverage"), height = $("input", panel);
let latest = {}; // the last answer: its query, its time, and a coverage or a problem
let isLoading = false, redraw;

export const onCoverageChange = (listener) => (redraw = listener);

async function load(query) {
  isLoading = true;
  const answer = await getJson(`api/coverage?${query}`).then((coverage) => ({ coverage }), (error) => ({ problem: errorText(error) }));
  latest = { ...answer, query, timeMs: performance.now() };
  isLoading = false;
  redraw();
}

function answerFor(site) {
  if (!isUpToDate()) return { problem: "the console has no news of the cameras" };
  if (!height.validity.valid) return { problem: `give a height from ${height.min} to ${height.max} m` };
  const query = String(new URLSearchParams({ site, height_m: height.value }));
  if (!isLoading && !document.hidden && (query !== latest.query || performance.now() - latest.timeMs > REFRESH_MS)) load(query);
  return query === latest.query ? latest : {};
}

/** Returns a site's coverage if it is on and known, and keeps it and its words up to date. */
export function coverageOf(site) {
  panel.hidden = !site || button.ariaPressed !== "true";
  if (panel.hidden) {
    latest = {};
    return null;
  }
  const { coverage, problem } = answerFor(site);
  setText($(".summary", panel), coverage ? summary(coverage) : problem ? `The coverage is not known: ${problem}.` : "Working it out…");
  setText($(".ranges", panel), coverage ? ranges(coverage) : "");
  return coverage;
}

/** It rounds down, so that a site with a gap never shows 100%. */
const percent = (fraction) => Math.floor(100 * fraction + 1e-6);

function summary({ covered_fraction, fix_fraction, reaches }) {
  const unknown = reaches.filter(({ range_m }) => range_m === null).length;
  const caveat = unknown ? ` This leaves out ${unknown === 1 ? "1 camera" : `${unknown} cameras`} whose range is unknown.` : "";
  if (covered_fraction === null) return `The site has no fence, so no gaps are shown.${caveat}`;
  const found = percent(covered_fraction);
  return `A drone is found over ${found}% of the area inside the fence, and has a fix over ${percent(fix_fraction)}%. Gaps are ${100 - found}%.${caveat}`;
}

/** The cameras that have a fault go first. */
function ranges({ reaches }) {
  return reaches.toSorted((a, b) => !a.cause - !b.cause).map(({ node, camera, range_m, cause }) => {
    const range = range_m === null ? "unknown" : range_m ? `${Math.round(range_m)} m` : "none";
    return `${node.split("/")[1]}/${camera}: ${range}${cause ? ` (${cause})` : ""}`;
  }).join(" · ");
}

button.addEventListener("click", () => {
  button.ariaPressed = String(button.ariaPressed !== "true");
  redraw();
});
height.addEventListener("input", () => redraw());
