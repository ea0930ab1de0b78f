// What the parts of a camera's page share: its markup, the camera that is open, and the requests to its node.

import { $, dateOf, post, request } from "./common.js";

const TIMEOUT_MS = 15000; // longer than the console waits for a node
const NOTHING_CHANGED = [400, 401, 403, 409, 413]; // after any other status, the node may have the change

$("main").insertAdjacentHTML("beforeend", await (await request("static/camera.html")).text());

/** Each part keeps its state in here, so that a late answer cannot reach another camera's page. */
export let camera = null;

const drawers = [];
export const onRedraw = (draw) => drawers.push(draw);
export const redraw = () => drawers.forEach((draw) => draw());

/** Called when a person moves on, so that "Applied" never stands beside newer edits. */
export function forgetOutcome() {
  if (!camera.isSending) camera.outcome = null;
}

/** Runs an action at each click, and redraws. */
export function onClick(button, action) {
  button.addEventListener("click", () => {
    forgetOutcome();
    action();
    redraw();
  });
}

export const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const canChange = () => Boolean(camera.setup?.can_change && !camera.setupError && !camera.isSending);
export const faultText = (error) => (error.status ? error.message : "The console does not answer.");
export const whoAndWhen = ({ by, time }) => `${by ? `by ${by}, ` : ""}${dateOf(Date.parse(time) / 1000)}`;

/** Opens a camera. The one that was open last keeps its edits, as a person may leave to look at an alarm. */
export function chooseCamera(node, name) {
  if (camera?.node === node && camera.name === name) return;
  camera?.leaving.abort();
  camera = { node, name, tab: "shapes", leaving: new AbortController(), setupsAsked: 0, setupRead: 0 };
}

const pathOf = (own, name, query) => `api/camera/${name}?${new URLSearchParams({ node: own.node, camera: own.name, ...query })}`;

export async function read(own, name, query) {
  const signal = AbortSignal.any([own.leaving.signal, AbortSignal.timeout(TIMEOUT_MS)]);
  return (await request(pathOf(own, name, query), { signal })).json();
}

export async function readSetup(own) {
  const number = ++own.setupsAsked;
  const result = await read(own, "setup").then((setup) => ({ setup, setupError: null }), (setupError) => ({ setupError }));
  if (number > own.setupRead) Object.assign(own, result, { setupRead: number });
  redraw();
}

/** Sends a change or an undo for the revision that is shown, says what became of it, and reads the setup again. */
export async function send(name, body) {
  const own = camera;
  Object.assign(own, { isSending: true, outcome: ["unknown", "Waiting for the node."] });
  redraw();
  try {
    await post(pathOf(own, name), { ...body, revision: own.setup.revision });
    own.outcome = ["quiet", name === "undo" ? "Undone." : "Applied."];
  } catch (error) {
    own.outcome = NOTHING_CHANGED.includes(error.status)
      ? ["blind", `Nothing was changed. ${error.message}`]
      : ["degraded", `It is unknown whether the node has this change. ${faultText(error)} When it answers again, this page shows what is in force.`];
  }
  redraw();
  await readSetup(own);
  own.isSending = false;
  redraw();
}
