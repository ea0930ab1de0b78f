// Where each key of a camera's setup comes from, and the setup as config.

import { camera, canChange, onClick, send, whoAndWhen } from "./camera-state.js";
import { $, cloneTemplate, setText, showLines, syncChildren, toast } from "./common.js";

const KEYS = { masks: "Masks", zones: "Zones", pose: "Pose" };
const ACTIONS = { change: "Changed", undo: "Undone", file: "New in the config file" };

function originText(key) {
  const { from_console: fromConsole, overruled } = camera.setup;
  if (fromConsole[key]) return `The console is in force (${whoAndWhen(fromConsole[key])}).`;
  return `The config file is in force.${overruled[key] ? ` It has replaced a change made here (${whoAndWhen(overruled[key])}).` : ""}`;
}

function makeRow(key) {
  const row = cloneTemplate("#origin-row");
  setText($("b", row), KEYS[key]);
  onClick($("button", row), () => send("change", { use_file: [key] }));
  return row;
}

function show() {
  const { setup } = camera;
  for (const row of syncChildren($("#origins"), Object.keys(KEYS), makeRow)) {
    setText($("span", row), originText(row.key));
    Object.assign($("button", row), { hidden: !setup.from_console[row.key], disabled: !canChange() });
  }
  setText($("#camera-toml"), setup.toml);
  setText($("#camera-inventory"), setup.inventory);
  showLines($("#camera-history"), setup.history.toReversed().map(({ action, keys, by, time }) => (
    { time_s: Date.parse(time) / 1000, text: `${ACTIONS[action] ?? action}${by ? ` by ${by}` : ""}: ${keys.join(", ")}` }
  )));
}

for (const button of document.querySelectorAll("#config-tab .copy")) {
  button.hidden = !navigator.clipboard; // a page on plain HTTP has none
  button.addEventListener("click", () => navigator.clipboard.writeText(camera.setup[button.value]).then(() => toast("Copied."), () => toast("Not copied.")));
}

export const configTab = { show };
