// The page's copy of what the console knows, and the connection that keeps it so.

import { nowS, request, setClock } from "./common.js";

const SILENT_S = 45; // a node updates an open alert at least every 30 s
const LOST_MS = 5000; // the console sends an update every second
const MAX_TRACKS = 400;

export const state = {
  tracks: new Map(),
  nodes: new Map(),
  bearings: new Map(),
  fixes: new Map(), // by each of its tracks
  air: { bearings: [], fixes: [] },
  waiting: 0,
  faults: {},
  isConnected: null,
  updatedS: null,
};

export const keyOf = ({ node, track_id }) => `${node}/${track_id}`;
export const isRecent = (track) => nowS() - track.last_s < SILENT_S;
export const isOpen = (track) => !track.is_ended && isRecent(track);
export const isUpToDate = () => state.isConnected && !state.faults.broker && !state.faults.disk;

/** A fresh test goes after the drones in view, and before the rest. */
function urgency(track) {
  if (track.data.test) return isRecent(track) ? 3.5 : 0;
  return 4 * isOpen(track) + 2 * !track.verdict + !track.is_late;
}

/** The tracks that are open or await a verdict, most urgent first. */
export function liveTracks() {
  const live = [...state.tracks.values()].filter((track) => !track.verdict || isOpen(track));
  const ranked = live.map((track) => [urgency(track), track]);
  const tracks = ranked.sort((a, b) => b[0] - a[0] || b[1].id - a[1].id).slice(0, MAX_TRACKS).map(([, track]) => track);
  state.tracks = new Map(tracks.map((track) => [track.id, track]));
  return tracks;
}

function applyUpdate(update) {
  setClock(update.now_s);
  Object.assign(state, { isConnected: true, updatedS: update.now_s, faults: update.faults, waiting: update.waiting ?? state.waiting });
  if (update.is_fresh) state.nodes.clear();
  if (update.board) state.tracks.clear();
  for (const track of [...(update.board ?? []), ...(update.tracks ?? [])]) state.tracks.set(track.id, track);
  for (const [name, node] of Object.entries(update.nodes ?? {})) node ? state.nodes.set(name, node) : state.nodes.delete(name);
  if (update.air) {
    state.air = update.air;
    state.bearings = new Map(update.air.bearings.map((bearing) => [keyOf(bearing), bearing]));
    const byTrack = (fix) => fix.tracks.map(([node, , track_id]) => [keyOf({ node, track_id }), fix]);
    state.fixes = new Map(update.air.fixes.flatMap(byTrack));
  }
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
