import { showBanners } from "./banners.js";
import { $, getJson, post, route, setText, showError } from "./common.js";
import { noteHistory, openHistory, showHistory } from "./history.js";
import { noteIncident, openIncident } from "./incident.js";
import { noteIncidents, showLive } from "./live.js";
import { showNodes } from "./nodes.js";
import { showPlan } from "./plan.js";
import { showSite } from "./site.js";
import { connect, isUpToDate, liveIncidents } from "./state.js";

const MAX_TILES_BESIDE_PLAN = 24;
let pending = null;

function draw() {
  const { view } = route();
  showLive(pending.incidents);
  if (pending.nodes) showNodes(view === "nodes" ? Infinity : MAX_TILES_BESIDE_PLAN);
  if (view === "live" && (pending.nodes || pending.plan)) showPlan();
  if (view === "history") showHistory();
  if (view === "site" && pending.nodes) showSite();
  pending = null;
}

/** Drawing waits for a frame, so a slow screen skips some and never falls behind. A hidden tab gets none, yet must sound. */
function show(update) {
  if (!pending) requestAnimationFrame(draw);
  pending = { incidents: liveIncidents(), nodes: pending?.nodes || update.nodes || !isUpToDate(), plan: pending?.plan || update.air };
  showBanners();
  noteIncidents(pending.incidents, update);
  if (route().view === "history") noteHistory(update);
  if (route().view === "incident") noteIncident(update);
}

function changeView() {
  const { view } = route();
  document.body.dataset.view = view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.matches(`.to-${view}`) ? "page" : null;
  if (view === "history") openHistory();
  if (view === "camera") import("./camera.js").then(({ openCamera }) => openCamera(), showError("Reload the page"));
  openIncident();
  show({ nodes: {} });
}

$("#logout").addEventListener("click", () => post("logout", {}).then(() => location.reload(), showError("Not logged out")));
addEventListener("hashchange", changeView);
changeView();
connect(show);
const operator = await getJson("api/operator");
setText($("#operator"), operator);
$("#logout").hidden = !operator;
