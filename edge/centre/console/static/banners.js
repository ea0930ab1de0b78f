// What every view must show: lost contact, lost sight, quiet periods, and outputs that fail.

import { $, byName, nowS, post, setText, showError, timeOf } from "./common.js";
import { quietText } from "./quiet.js";
import { play } from "./sound.js";
import { isUpToDate, state } from "./state.js";

const MAX_COUNTED = 10_000, MAX_NAMED = 3;
let alarmingNodes = [];

const firstFew = (texts, separator) =>
  [...texts.slice(0, MAX_NAMED), ...(texts.length > MAX_NAMED ? [`and ${texts.length - MAX_NAMED} more`] : [])].join(separator);

function faultText() {
  if (state.isConnected === false) {
    const since = state.updatedS ? ` since ${timeOf(state.updatedS)}` : "";
    return `No contact with the console${since}. What you see is out of date. Reconnecting…`;
  }
  if (state.faults.disk) return `The console cannot store alerts (${state.faults.disk}). They wait at the broker and the nodes, unseen.`;
  return state.faults.broker ? `The console cannot receive alerts from the broker (${state.faults.broker}).` : "";
}

function outageText(name) {
  const { state: nodeState, outage: { cameras, since_s } } = state.nodes.get(name);
  return `${name} ${cameras.length ? `${cameras.join(", ")} cannot see` : `is ${nodeState}`} since ${timeOf(since_s)}`;
}

export function showBanners() {
  const fault = faultText(), count = state.waiting < MAX_COUNTED ? String(state.waiting || "") : `${MAX_COUNTED - 1}+`;
  setText($("#fault"), fault);
  setText($("#contact"), fault ? "No contact" : state.isConnected ? "Connected" : "Connecting");
  setText($("#waiting"), count);
  setText($("#clock"), timeOf(nowS()));
  $("#contact").className = `dot ${isUpToDate() ? "quiet" : "blind"}`;
  document.body.classList.toggle("stale", Boolean(fault));
  if (fault) play("fault");

  alarmingNodes = fault ? [] : [...state.nodes].filter(([, node]) => node.outage?.is_alarming).map(([name]) => name).sort(byName);
  $("#outage").hidden = !alarmingNodes.length;
  setText($("#outage span"), `Sight lost: ${firstFew(alarmingNodes.map(outageText), "; ")}.`);
  if (alarmingNodes.length) play("outage");

  setText($("#quiet-banner"), firstFew([...state.quiets.values()].map(quietText), "\n"));
  const failing = [...state.targets.values()].filter((target) => target.fault).map(({ name }) => name);
  setText($("#notify-banner"), failing.length ? `Notifications are failing: ${firstFew(failing, ", ")}.` : "");
  setText($("#output-faults"), String(failing.length + ["incidents", "videos", "tracks"].filter((name) => !fault && state.faults[name]).length || ""));

  const title = `${fault ? "NO CONTACT · " : alarmingNodes.length ? "SIGHT LOST · " : ""}${count && `(${count}) `}drone-edge`;
  if (document.title !== title) document.title = title;
}

$("#outage button").addEventListener("click", () =>
  post("api/acknowledge-outages", { nodes: alarmingNodes.slice(0, 400) }).catch(showError("Not saved")));
