// The search form, its results and its exports.

import { showCards } from "./cards.js";
import { $, showError, request } from "./common.js";

const PAGE = 50;
const form = $("#search");
let found = [], latestSearch = 0, typing;

function query() {
  const { text, verdict, since, until } = Object.fromEntries(new FormData(form));
  const terms = new URLSearchParams({ text, verdict });
  if (since) terms.set("since_s", new Date(`${since}T00:00`) / 1000);
  if (until) terms.set("until_s", new Date(`${until}T23:59:59.999`) / 1000 + 0.001);
  return terms;
}

export async function search(before = []) {
  const terms = query(), number = ++latestSearch, last = before.at(-1);
  $("#csv").href = `api/alerts.csv?${terms}`;
  if (last) Object.entries({ until_s: last.first_s, before_id: last.id }).forEach((term) => terms.set(...term));
  const page = await request(`api/history?${terms}`).then((response) => response.json(), showError("No search"));
  if (!page || number !== latestSearch) return;
  found = [...before, ...page];
  $("#older").hidden = page.length < PAGE;
  $("#none-found").hidden = found.length > 0;
  showCards($("#found"), found, { withDates: true });
}

export function refreshFound(tracks) {
  const changed = new Map(tracks.map((track) => [track.id, track]));
  if (!found.some((track) => changed.has(track.id))) return;
  found = found.map((track) => changed.get(track.id) ?? track);
  showCards($("#found"), found, { withDates: true });
}

async function exportNegatives() {
  const href = URL.createObjectURL(await (await request(`api/hard-negatives.zip?${query()}`)).blob());
  Object.assign(document.createElement("a"), { href, download: "hard-negatives.zip" }).click();
  URL.revokeObjectURL(href);
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, 150);
});
$("#older").addEventListener("click", () => search(found));
$("#negatives").addEventListener("click", () => exportNegatives().catch(showError("Nothing exported")));
