// The page's copy of what the console knows, and the connection that keeps it so.

import { nowS, request, setClock } from "./common.js";

const SILENT_S = 45; // a node updates an open alert at least every 30 s
const STREAM_SILENT_S = 5; // and it sends `tracks` several times a second
const LOST_MS = 5000; // the console sends an update every second
const UNDO_S = 60; // a card stays for this long after its verdict
const PATROL_S = 600; // and that of a real drone for this long after the drone has gone
const MAX_INCIDENTS = 400;
const MAPS = ["air", "nodes", "quiets", "targets", "pictures"];

export const state = {
  incidents: new Map(),
  ...Object.fromEntries(MAPS.map((name) => [name, new Map()])), // `air` and `pictures` are by site
  tracks: new Map(), // the open tracks of each incident
  areas: [],
  waiting: 0,
  faults: {},
  isConnected: null,
  updatedS: null,
};

export const isUpToDate = () => state.isConnected && !state.faults.broker && !state.faults.disk;
export const isRecent = (incident) => nowS() - incident.seen_s < SILENT_S;
export const isDismissed = ({ incident }) => state.incidents.get(incident)?.verdict === "false_alarm";

export function isFresh(track) {
  const isNodeGone = ["offline", "stopped"].includes(state.nodes.get(track.node)?.availability);
  return !isNodeGone && nowS() - track.seen_s < (track.is_streamed ? STREAM_SILENT_S : SILENT_S);
}

/** Whether a track shows a drone that is in view now. */
export const isAlive = (track) => isFresh(track) && !track.is_test && !isDismissed(track);

/** Returns "live", "silent" or "ended". */
export function phaseOf(incident) {
  const tracks = state.tracks.get(incident.id);
  if (incident.is_ended) return "ended";
  return (tracks ? tracks.some(isFresh) : isRecent(incident)) ? "live" : "silent";
}

export const seenS = (incident) => Math.max(incident.seen_s, ...(state.tracks.get(incident.id) ?? []).map((track) => track.seen_s));

function isListed(incident) {
  if (incident.is_waiting || incident.is_open) return true;
  const isReal = incident.verdict === "acknowledged" && !incident.is_test;
  return nowS() - incident.judged_s < UNDO_S || (isReal && nowS() - incident.seen_s < PATROL_S);
}

/** What awaits a verdict goes first. A fresh test goes after the drones in view, and before the rest. */
function urgency(incident) {
  const isInView = phaseOf(incident) === "live" && incident.verdict !== "false_alarm";
  if (!incident.is_waiting) return Number(isInView);
  if (incident.is_test) return isRecent(incident) ? 5.5 : 2;
  return 2 + 4 * isInView + 2 * (incident.severity === "alarm") + !incident.is_late;
}

/** The incidents of the live list, most urgent first. The others are forgotten. */
export function liveIncidents() {
  const ranked = [...state.incidents.values()].filter(isListed).map((incident) => [urgency(incident), incident]);
  const incidents = ranked.sort((a, b) => b[0] - a[0] || b[1].id - a[1].id).slice(0, MAX_INCIDENTS).map(([, each]) => each);
  state.incidents = new Map(incidents.map((incident) => [incident.id, incident]));
  return incidents;
}

function applyUpdate(update) {
  setClock(update.now_s);
  Object.assign(state, { isConnected: true, updatedS: update.now_s, faults: update.faults });
  Object.assign(state, { waiting: update.waiting ?? state.waiting, areas: update.areas ?? state.areas });
  if (update.board) state.incidents.clear();
  for (const incident of [...(update.board ?? []), ...(update.incidents ?? [])]) state.incidents.set(incident.id, incident);
  for (const id of Object.keys(update.merged ?? {})) state.incidents.delete(Number(id));
  for (const kind of MAPS) {
    if (update.is_fresh) state[kind].clear();
    for (const [name, item] of Object.entries(update[kind] ?? {})) item ? state[kind].set(name, item) : state[kind].delete(name);
  }
  if (update.air) state.tracks = Map.groupBy([...state.air.values()].flatMap((site) => site.tracks), (track) => track.incident);
}

/** Calls `onChange` with each update, and with none when contact is lost. */
export function connect(onChange) {
  const socket = new WebSocket(new URL("api/live", location.href).href.replace(/^http/, "ws"));
  let watchdog = setTimeout(reconnect, LOST_MS);

  function reconnect() {
    clearTimeout(watchdog);
    socket.onmessage = socket.onclose = null;
    socket.close();
    state.isConnected = false;
    onChange({});
    request("api/operator").catch((error) => error.status === 401 && location.reload());
    setTimeout(connect, 1000, onChange);
  }

  socket.onclose = reconnect;
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, LOST_MS);
    const update = JSON.parse(data);
    applyUpdate(update);
    onChange(update);
  };
}
