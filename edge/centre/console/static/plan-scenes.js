// What the plan shows: a site as it is now, or the record of one incident.

import { siteOf } from "./common.js";
import { isDismissed, isFresh, isUpToDate, state } from "./state.js";

const MAX_FIXES = 30, TRAIL_POINTS = 240;
const trails = new Map(); // by incident

const countPlaces = (poses) => new Set(Object.values(poses).map((pose) => `${pose.latitude_deg} ${pose.longitude_deg}`)).size;

export function camerasOf(site) {
  return [...state.nodes].filter(([name]) => siteOf(name) === site).flatMap(([name, node]) =>
    Object.entries(node.poses).map(([camera, pose]) => ({
      ...pose,
      name: name.split("/")[1] + (countPlaces(node.poses) > 1 ? `/${camera}` : ""),
      isSeeing: isUpToDate() && ["quiet", "degraded"].includes(node.state) && node.cameras[camera]?.sight === "ok",
    })));
}

/** Returns the latest fix of each incident on the live list, which stays after the drone has gone. */
function latestFixes() {
  const fixes = new Map([...state.incidents.values()].filter(({ fix }) => fix).map(({ id, site, fix }) => [id, { ...fix, incident: id, site }]));
  for (const [site, air] of state.air) for (const fix of air.fixes) fixes.set(fix.incident, { ...fix, site });
  for (const id of trails.keys()) if (!fixes.has(id)) trails.delete(id);
  for (const [id, fix] of fixes) {
    const trail = trails.get(id) ?? [];
    if (!(trail.at(-1)?.time_s >= fix.time_s)) trails.set(id, [...trail.slice(-TRAIL_POINTS), fix]);
  }
  return [...fixes.values()];
}

export function liveScene(site) {
  const tracks = (state.air.get(site)?.tracks ?? []).filter((track) => track.bearing);
  const look = (track) => (!isFresh(track) || isDismissed(track) ? "old" : track.is_test ? "is-test" : "");
  const fixes = latestFixes().filter((fix) => fix.site === site && !isDismissed(fix)).slice(0, MAX_FIXES);
  const bearings = tracks.map((track) => ({ ...track.bearing, look: look(track) }));
  return { cameras: camerasOf(site), bearings, fixes, paths: fixes.map((fix) => trails.get(fix.incident)), fitted: [] };
}

/** Without a path, it shows the first and the last bearing. */
export function recordScene({ path, bearings, landmarks }) {
  const ends = [{ ...path.at(-1), label: "Last located", isBelow: true }, { ...path[0], label: "First located" }].slice(0, path.length);
  const cameras = Object.entries(landmarks).map(([name, position]) => ({ ...position, name, isSeeing: true }));
  return { cameras, bearings: path.length ? [] : bearings, fixes: ends, paths: [path], fitted: path };
}
