// Solving a camera's pose from points that a person marks in its picture.

import { camera, canChange, faultText, isSame, onClick, redraw, send } from "./camera-state.js";
import { caption, circle, mark, pixelOf, placeOf, toScreen } from "./camera-viewport.js";
import { $, cloneTemplate, dateOf, post, setText, syncChildren, toast } from "./common.js";

const MAX_POINTS = 30;
const POSE_ROWS = [
  ["Heading", "heading_deg", "°"], ["Tilt", "tilt_deg", "°"], ["Roll", "roll_deg", "°"],
  ["Field of view", "field_of_view_deg", "°"], ["Distortion", "distortion", ""], ["Error", "error_deg", "°"],
];

const fixed = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "negative" });
const storageKey = () => `pose points 1 ${camera.node}/${camera.name}`; // 1 is the format's version
const formOf = () => (camera.form ??= JSON.parse(localStorage.getItem(storageKey())) ?? { typed: {}, points: [] });

/** The camera's position as it was typed, or else as it is in force. */
function cameraPosition() {
  const { pose } = camera.setup.values;
  const kept = pose && { position: `${pose.latitude_deg.toFixed(7)}, ${pose.longitude_deg.toFixed(7)}`, altitude: pose.altitude_m.toFixed(2) };
  return { position: "", altitude: "", ...kept, ...formOf().typed };
}

/** Stores the form, and forgets the solution that no longer belongs to it. */
function noteEdit() {
  camera.solution = null;
  localStorage.setItem(storageKey(), JSON.stringify(formOf()));
}

function addPoint(place) {
  const { still } = camera, { points } = formOf(), isSun = $("#point-kind").value === "sun";
  const isInStill = pixelOf(place).every((value, axis) => value >= still.region[axis] && value <= still.region[axis] + still.region[axis + 2]);
  if (points.length >= MAX_POINTS) return toast(`The limit is ${MAX_POINTS} points.`);
  if (isSun && !still.clock_synced) return toast("The node's clock is not synchronised, so the time of this picture is unknown.");
  if (isSun && (still.view === "frozen" || !isInStill)) return toast("The time of this picture is unknown. Wait for a new one.");
  points.push(isSun ? { place, sun_time: new Date(still.time_s * 1000).toISOString() } : { place, position: "", altitude: "", error: "" });
  noteEdit();
}

function press(place, nearest) {
  const held = nearest(formOf().points.map((point) => point.place));
  return held ? { drag: (to) => Object.assign(held, to), drop: noteEdit } : { tap: () => addPoint(place) };
}

async function solve() {
  const own = camera, frameSize = own.still.frame_size;
  const points = formOf().points.map(({ place, ...typed }) => ({ ...typed, pixel: pixelOf(place) }));
  const solution = (own.solution = { findings: ["Solving."], residuals: [], frameSize, replaces: own.setup.values.pose });
  try {
    Object.assign(solution, await (await post("api/camera/solve", { camera: cameraPosition(), frame_size: frameSize, points })).json());
  } catch (error) {
    solution.findings = [faultText(error)];
  }
  redraw();
}

function marks() {
  const { solution } = camera;
  return formOf().points.flatMap(({ place }, index) => {
    const className = solution?.wrong_points?.includes(index) ? "wrong" : "point", residual = solution?.residuals[index];
    const cross = mark("path", className, { d: `M${toScreen(place)} m-12 0h8 m8 0h8 m-12 -12v8 m0 8v8` });
    const number = caption(className, place, index + 1, [8, -8]);
    if (!residual?.pixel) return [cross, number];
    const solved = placeOf(residual.pixel, solution.frameSize);
    return [
      cross,
      number,
      mark("path", "solved", { d: `M${toScreen(place)} L${toScreen(solved)}` }),
      circle("solved", solved, 4),
      caption(className, place, `${residual.distance_px.toFixed(1)} px`, [8, 18]),
    ];
  });
}

function fillInputs(parent, values) {
  for (const input of parent.querySelectorAll("input")) {
    if (input.value !== values[input.name]) input.value = values[input.name];
  }
}

function followInputs(parent, valuesOf) {
  parent.addEventListener("input", ({ target }) => {
    valuesOf()[target.name] = target.value;
    noteEdit();
    redraw();
  });
}

function makeRow(point) {
  const row = cloneTemplate(point.sun_time ? "#sun-row" : "#landmark-row");
  if (point.sun_time) setText($("span", row), `The sun, ${dateOf(Date.parse(point.sun_time) / 1000)}`);
  fillInputs(row, point);
  followInputs(row, () => point);
  onClick($("button", row), () => {
    formOf().points = formOf().points.filter((other) => other !== point);
    noteEdit();
  });
  return row;
}

function showTable(table, rows) {
  table.hidden = !rows.length;
  for (const row of syncChildren($("tbody", table), [...rows.keys()], () => cloneTemplate("#table-row"))) {
    rows[row.key].forEach((text, column) => setText(row.cells[column], text));
  }
}

function show() {
  const { solution } = camera, { pose } = camera.setup.values, { points } = formOf();
  const isInForce = isSame(pose, solution?.pose), isOvertaken = solution?.pose && !isInForce && !isSame(pose, solution.replaces);
  fillInputs($("#camera-position"), cameraPosition());
  syncChildren($("#points"), points, makeRow).forEach((row, index) => setText($("b", row), String(index + 1)));
  $("#solve").disabled = !camera.still;
  Object.assign($("#apply-pose"), { hidden: !solution?.pose, disabled: !canChange() || isInForce || isOvertaken });
  const overtaken = isOvertaken ? ["The pose in force has changed since you solved. To replace it, solve again."] : [];
  setText($("#findings"), [...overtaken, ...(solution?.findings ?? [])].join("\n"));
  const poses = [pose, solution?.pose];
  showTable($("#pose-result"), POSE_ROWS.map(([name, key, unit]) => [name, ...poses.map((each) => (each ? fixed.format(each[key]) + unit : "–"))]));
  showTable($("#residuals"), (solution?.residuals ?? []).map(({ distance_px: px, angle_deg: degrees }, index) => [
    `${index + 1}${solution.wrong_points.includes(index) ? ", left out" : ""}`, px === null ? "Out of view" : `${px.toFixed(1)} px`, `${degrees.toFixed(2)}°`,
  ]));
}

followInputs($("#camera-position"), () => formOf().typed);
onClick($("#solve"), solve);
onClick($("#apply-pose"), () => send("change", { values: { pose: camera.solution.pose } }));
// Another tab has edited this camera's points.
addEventListener("storage", ({ key }) => camera && key === storageKey() && Object.assign(camera, { form: null, solution: null }));

export const poseTab = { show, marks, press };
