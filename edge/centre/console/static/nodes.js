// A tile for each node, the worst first.

import { $, byName, syncChildren, cloneTemplate, timeOf, setText } from "./common.js";
import { isAlive, isUpToDate, state } from "./state.js";

const STATES = ["offline", "blind", "degraded", "stopped", "alerting", "quiet", "unknown"];
const PROBLEM_STATES = STATES.slice(0, 4);

export function showNodes(limit) {
  const alerting = new Set([...state.air.values()].flatMap((site) => site.tracks).filter(isAlive).map(({ node }) => node));
  const groups = new Map(STATES.map((name) => [name, []]));
  for (const [name, node] of state.nodes) {
    const nodeState = node.state === "quiet" && alerting.has(name) ? "alerting" : node.state;
    groups.get(isUpToDate() ? nodeState : "unknown").push(name);
  }
  const shown = STATES.flatMap((nodeState) => groups.get(nodeState).sort(byName).map((name) => [name, nodeState])).slice(0, limit);
  const tiles = syncChildren($("#tiles"), shown.map(([name]) => name), () => cloneTemplate("#tile"));
  tiles.forEach((tile, index) => fill(tile, ...shown[index]));

  const present = STATES.filter((nodeState) => groups.get(nodeState).length);
  for (const chip of syncChildren($("#tally"), present, () => document.createElement("span"))) {
    chip.className = `dot ${chip.key}`;
    setText(chip, `${groups.get(chip.key).length} ${chip.key}`);
  }
  setText($("#troubled"), String(PROBLEM_STATES.reduce((sum, nodeState) => sum + groups.get(nodeState).length, 0) || ""));
  $("#no-nodes").hidden = state.nodes.size > 0;
}

function fill(tile, name, nodeState) {
  const node = state.nodes.get(name), isSilent = ["offline", "stopped", "unknown"].includes(nodeState);
  const rates = Object.entries(node.cameras).map(([camera, { fps, smallest_drone_px: px }]) => (
    fps && `${camera} ${fps.toFixed(0)} fps${px ? `, sees ${px.toFixed(1)} px` : ""}`
  ));
  const figures = isSilent ? [node.heard_s && `Last report at ${timeOf(node.heard_s)}`] : [...rates, node.backlog && `${node.backlog} queued`];
  const missing = node.missing && `${node.missing} ${node.missing === 1 ? "alert" : "alerts"} missing`;
  tile.className = `tile ${nodeState}`;
  setText($(".name", tile), name);
  setText($(".state", tile), nodeState);
  setText($(".causes", tile), [...(nodeState === "unknown" ? [] : node.causes), missing].filter(Boolean).join("\n"));
  setText($(".figures", tile), figures.filter(Boolean).join(" · "));
  for (const link of syncChildren($(".cameras", tile), Object.keys(node.cameras), () => document.createElement("a"))) {
    link.href ||= `#camera-view?${new URLSearchParams({ node: name, camera: link.key })}`;
    setText(link, link.key);
  }
}
