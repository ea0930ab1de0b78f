// The search form, its results and its exports. The address holds the form, so that a reload keeps it.

import { CardList } from "./card-list.js";
import { $, byName, getJson, request, route, saveAs, setOptions, showError, throttled } from "./common.js";
import { state } from "./state.js";

const PAGE = 50, FOLLOW_MS = 1000, TYPING_MS = 150;
const form = $("#search"), list = new CardList($("#found"), { withDates: true });
const merged = new Set();
let found = [], latestSearch = 0, typing;

function query() {
  const { text, node, verdict, since, until } = Object.fromEntries(new FormData(form));
  const terms = new URLSearchParams({ text, node, verdict });
  if (since) terms.set("since_s", new Date(`${since}T00:00`) / 1000);
  if (until) terms.set("until_s", new Date(`${until}T23:59:59.999`) / 1000 + 0.001);
  return terms;
}

/** Returns the page of results after an incident, or null if that fails or the form has changed meanwhile. */
async function fetchPage(last, onError = showError("No search")) {
  const terms = query(), number = latestSearch;
  if (last) Object.entries({ until_s: last.first_s, before_id: last.id }).forEach((term) => terms.set(...term));
  const page = await getJson(`api/history?${terms}`).catch(onError);
  return page && number === latestSearch ? page : null;
}

async function search(before = []) {
  latestSearch++;
  const page = await fetchPage(before.at(-1));
  if (!page) return;
  found = [...before, ...page];
  $("#older").hidden = page.length < PAGE;
  list.release();
  showHistory();
}

/** Reads the first page again, and keeps the older results that were asked for. */
const follow = throttled(async () => {
  const page = await fetchPage(null, () => {});
  if (!page) return;
  const older = found.length > PAGE ? found.filter((incident) => incident.first_s < page.at(-1)?.first_s) : [];
  if (found.length <= PAGE) $("#older").hidden = page.length < PAGE;
  found = [...page, ...older];
}, FOLLOW_MS);

function showNodeChoices(chosen) {
  const names = [...new Set([...state.nodes.keys(), chosen])].filter(Boolean).sort(byName);
  setOptions(form.node, [["", "Any"], ...names.map((name) => [name, name])]);
}

export function openHistory() {
  const { parameters } = route();
  showNodeChoices(parameters.get("node"));
  for (const name of new FormData(form).keys()) form.elements[name].value = parameters.get(name) ?? "";
  search();
}

export function noteHistory(update) {
  if (update.nodes) showNodeChoices(form.node.value);
  if (!update.incidents && !update.board) return;
  for (const id of Object.keys(update.merged ?? {})) merged.add(Number(id));
  const changed = new Map(update.incidents?.map((incident) => [incident.id, incident]));
  found = found.filter(({ id }) => !merged.has(id)).map((incident) => changed.get(incident.id) ?? incident);
  follow();
}

export function showHistory() {
  list.show(found, ({ id }) => merged.has(id));
  merged.clear();
  $("#none-found").hidden = found.length > 0;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  const address = `#history-view?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`;
  history.replaceState(null, "", ($("nav .to-history").href = address));
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
$("#older").addEventListener("click", () => search(found));
for (const [button, name] of [["#csv", "alerts.csv"], ["#negatives", "hard-negatives.zip"]]) {
  $(button).addEventListener("click", () =>
    request(`api/${name}?${query()}`).then((response) => saveAs(name, response)).catch(showError("Nothing exported")));
}
