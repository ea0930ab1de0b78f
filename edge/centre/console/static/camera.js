// The page for one camera. It is loaded when it is first opened, and asks the node only while someone looks.

import { configTab } from "./camera-config.js";
import { readStill, showPicture, trackMarks } from "./camera-picture.js";
import { poseTab } from "./camera-pose.js";
import { readFalseAlarms, shapesTab } from "./camera-shapes.js";
import { camera, canChange, chooseCamera, faultText, forgetOutcome, onClick, onRedraw, readSetup, redraw, send, whoAndWhen } from "./camera-state.js";
import { followPointer } from "./camera-viewport.js";
import { $, route, setText, throttled } from "./common.js";
import { state } from "./state.js";

const TICK_MS = 500;
const TABS = { shapes: shapesTab, pose: poseTab, config: configTab };
const TURN_ON = 'set remote = "setup" in its config, and restart it.';

const isWatched = () => Boolean(camera) && route().view === "camera" && !document.hidden;
const canSee = () => isWatched() && camera.setup && !camera.setupError;
const refreshStill = throttled(() => canSee() && readStill(camera), 500);
const refreshSetup = throttled(() => isWatched() && readSetup(camera), 2000);

function refresh() {
  if (!isWatched()) return;
  refreshSetup();
  if (canSee()) refreshStill();
  redraw();
}

function notices() {
  const { setup, still } = camera, error = camera.setupError ?? camera.stillError;
  const nodeState = state.nodes.get(camera.node)?.state ?? "unknown";
  const whySilent = ["offline", "stopped", "unknown"].includes(nodeState)
    ? `Its state is ${nodeState}.`
    : `It may run an older release: update it, ${TURN_ON} The broker must let it read its requests.`;
  return [
    error && `${faultText(error)} ${camera.setupError?.status === 504 ? whySilent : ""}`,
    !error && setup && !setup.can_change && `This node takes no change. To turn that on, ${TURN_ON}`,
    setup?.fault,
    still && still.view !== "ok" && `The camera's view is not in order: ${still.view}.`,
  ];
}

const marks = () => (camera.tab === "pose" ? poseTab.marks() : [...shapesTab.marks(camera.tab === "shapes"), ...trackMarks()]);

function show() {
  if (!isWatched()) return;
  const { setup, still, tab, outcome } = camera;
  setText($("#camera-name"), `${camera.node}/${camera.name}`);
  setText($("#camera-notice"), notices().filter(Boolean).join("\n"));
  showPicture();
  for (const button of $("#camera-tabs").children) {
    button.ariaPressed = button.value === tab;
    Object.assign($(`#${button.value}-tab`), { hidden: !setup || button.value !== tab, disabled: Boolean(camera.isSending) });
  }
  $("#no-setup").hidden = Boolean(setup);
  if (setup) TABS[tab].show();
  $("#picture-area svg").replaceChildren(...(still ? marks() : []));
  $("#outcome").className = outcome?.[0] ?? "";
  setText($("#outcome"), outcome?.[1] ?? "");
  $("#last-change").hidden = !setup?.undoable;
  if (setup?.undoable) setText($("#last-change span"), `Last change: ${setup.undoable.keys.join(", ")} (${whoAndWhen(setup.undoable)})`);
  $("#undo-change").disabled = !canChange();
}

export function openCamera() {
  const { view, parameters } = route();
  if (view !== "camera") return;
  chooseCamera(parameters.get("node") ?? "", parameters.get("camera") ?? "");
  readFalseAlarms(camera);
  readSetup(camera).then(refresh);
  redraw();
}

for (const button of $("#camera-tabs").children) onClick(button, () => (camera.tab = button.value));
onClick($("#undo-change"), () => send("undo", {}));
$("#camera-setup").addEventListener("input", forgetOutcome, { capture: true });
$("#picture-area").addEventListener("pointerup", forgetOutcome, { capture: true });
onRedraw(show);
followPointer((place, nearest) => (camera.isSending ? null : TABS[camera.tab].press?.(place, nearest)));
setInterval(refresh, TICK_MS);
document.addEventListener("visibilitychange", refresh);
