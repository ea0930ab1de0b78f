// Drawing a camera's masks and zones. A shape is a list of corners, and a zone also has a name.

import { camera, canChange, isSame, onClick, read, redraw, send, whoAndWhen } from "./camera-state.js";
import { caption, circle, mark, toScreen } from "./camera-viewport.js";
import { $, cloneTemplate, setText, syncChildren } from "./common.js";

const GRID = 200; // the side of the bitmap on which the masked fraction is measured
const grid = new OffscreenCanvas(GRID, GRID).getContext("2d", { willReadFrequently: true });

const shapesOf = ({ masks, zones }) => structuredClone([
  ...masks.map((corners) => ({ kind: "mask", corners })),
  ...Object.entries(zones).map(([name, corners]) => ({ kind: "zone", name, corners })),
]);
const masksOf = (shapes) => shapes.filter(({ kind }) => kind === "mask").map(({ corners }) => corners);
const zonesOf = (shapes) => shapes.filter(({ kind }) => kind === "zone").map(({ name, corners }) => [name, corners]).sort();
const areSame = (a, b) => isSame([masksOf(a), zonesOf(a)], [masksOf(b), zonesOf(b)]);
const inForce = () => shapesOf(camera.setup.values);
const nameOf = (shape, shapes) => shape.name ?? `Mask ${masksOf(shapes).indexOf(shape.corners) + 1}`;
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/** The shapes being edited, and the `base` that they were copied from. Without edits, they follow the node. */
function draft() {
  const { base, shapes } = camera.draft ?? {};
  if (!base || (!areSame(base, inForce()) && (areSame(shapes, base) || areSame(shapes, inForce())))) {
    camera.draft = { base: inForce(), shapes: inForce() };
  }
  return camera.draft;
}

export async function readFalseAlarms(own) {
  own.falseAlarms = await read(own, "false-alarms").catch(() => null);
  redraw();
}

function finishShape() {
  const { shapes } = draft(), shape = camera.drawing;
  for (let number = 1; shape.kind === "zone" && !shape.name; number++) {
    if (!shapes.some(({ name }) => name === `Zone ${number}`)) shape.name = `Zone ${number}`;
  }
  shapes.push(shape);
  camera.drawing = null;
}

function press(place, nearest) {
  const { drawing } = camera;
  if (!drawing) {
    const corner = nearest(draft().shapes.flatMap(({ corners }) => corners));
    return corner && { drag: (to) => Object.assign(corner, to) };
  }
  const isClosing = drawing.corners.length >= 3 && nearest(drawing.corners) === drawing.corners[0];
  const tap = () => (isClosing ? finishShape() : drawing.corners.push(place));
  if (drawing.corners.length) return { tap };
  return { tap, drag: (to) => (drawing.corners = [place, [to[0], place[1]], to, [place[0], to[1]]]), drop: finishShape };
}

function marks(isEditing) {
  const { base, shapes } = draft(), { drawing } = camera;
  const outline = (tag, className, corners) => mark(tag, className, { points: corners.map(toScreen).join(" ") });
  const drawn = isEditing ? shapes : inForce();
  const outlines = drawn.flatMap((shape) => [
    outline("polygon", shape.kind, shape.corners),
    caption(shape.kind, shape.corners.toSorted((a, b) => a[0] + a[1] - b[0] - b[1])[0], nameOf(shape, drawn), [8, 18]),
  ]);
  if (!isEditing) return outlines;
  return [
    ...(areSame(base, inForce()) ? [] : inForce()).map(({ kind, corners }) => outline("polygon", `${kind} in-force`, corners)),
    ...outlines,
    ...(camera.falseAlarms ?? []).map((place) => circle("false-alarm", place, 7)),
    ...(drawing ? [outline("polyline", drawing.kind, drawing.corners)] : []),
    ...(drawing ? [drawing] : shapes).flatMap(({ kind, corners }) => corners.map((corner) => circle(`${kind} corner`, corner, 5))),
  ];
}

/** Returns the fraction of the frame that masks cover, and how many of the places they cover. */
function measure(masks, places) {
  grid.clearRect(0, 0, GRID, GRID);
  for (const corners of masks) grid.fill(new Path2D(`M${corners.flat().map((value) => value * GRID).join(" ")}Z`), "evenodd");
  const { data } = grid.getImageData(0, 0, GRID, GRID);
  const cell = (value) => Math.min(Math.floor(value * GRID), GRID - 1);
  let opacity = 0;
  for (let index = 3; index < data.length; index += 4) opacity += data[index];
  return [opacity / 255 / GRID ** 2, places.filter(([x, y]) => data[4 * (cell(y) * GRID + cell(x)) + 3] > 127).length];
}

function makeRow(shape) {
  const row = cloneTemplate(`#${shape.kind}-row`), input = $("input", row);
  if (input) input.value = shape.name;
  row.addEventListener("input", () => {
    shape.name = input.value.trim();
    redraw();
  });
  onClick($("button", row), () => (draft().shapes = draft().shapes.filter((other) => other !== shape)));
  return row;
}

function falseAlarmText(covered) {
  const { falseAlarms } = camera;
  if (!falseAlarms) return falseAlarms === null ? "The false alarms could not be read." : "";
  if (!falseAlarms.length) return "This camera has no recent false alarm.";
  return `Red dots show where recent false alarms began. The masks cover ${covered} of ${falseAlarms.length}.`;
}

function show() {
  const { base, shapes } = draft(), { drawing, setup } = camera;
  const isEdited = !areSame(shapes, base), isOvertaken = !areSame(base, inForce());
  const names = zonesOf(shapes).map(([name]) => name), areNamed = new Set([...names, ""]).size > names.length;
  for (const row of syncChildren($("#shapes"), shapes, makeRow)) {
    if (row.key.kind === "mask") setText($("span", row), nameOf(row.key, shapes));
  }
  for (const button of [$("#draw-mask"), $("#draw-zone")]) Object.assign(button, { hidden: Boolean(drawing), disabled: !camera.still });
  Object.assign($("#finish-shape"), { hidden: !drawing, disabled: !(drawing?.corners.length >= 3) });
  $("#cancel-shape").hidden = !drawing;
  setText($("#shapes-hint"), drawing
    ? "Drag a rectangle in the picture, or mark each corner and then finish."
    : "Nothing inside a mask raises an alert. An alert names the zones that it is in. Drag a corner to move it.");
  const [fraction, covered] = measure(masksOf(shapes), camera.falseAlarms ?? []);
  setText($("#masked"), `${percent(measure(setup.values.masks, [])[0])} of the view is masked.${isEdited ? ` With your edits, which are not applied: ${percent(fraction)}.` : ""}`);
  setText($("#false-alarms"), falseAlarmText(covered));
  const last = setup.history.at(-1);
  setText($("#shapes-problem"), [
    isOvertaken && `The masks or zones changed while you were editing${last ? ` (${whoAndWhen(last)})` : ""}. Dashed lines show what is in force. If you keep your edits and apply them, they replace it.`,
    !areNamed && "Each zone needs a name of its own.",
  ].filter(Boolean).join(" "));
  $("#apply-shapes").disabled = !canChange() || !isEdited || isOvertaken || !areNamed || Boolean(drawing);
  $("#discard-shapes").hidden = !isEdited;
  $("#keep-shapes").hidden = !isOvertaken;
}

/** Sends only the keys that differ, so that the other stays with the config file. */
function apply() {
  const { base, shapes } = draft(), values = {};
  if (!isSame(masksOf(shapes), masksOf(base))) values.masks = masksOf(shapes);
  if (!isSame(zonesOf(shapes), zonesOf(base))) values.zones = Object.fromEntries(zonesOf(shapes));
  send("change", { values });
}

onClick($("#draw-mask"), () => (camera.drawing = { kind: "mask", corners: [] }));
onClick($("#draw-zone"), () => (camera.drawing = { kind: "zone", corners: [] }));
onClick($("#finish-shape"), finishShape);
onClick($("#cancel-shape"), () => (camera.drawing = null));
onClick($("#discard-shapes"), () => (camera.draft = null));
onClick($("#keep-shapes"), () => (draft().base = inForce()));
onClick($("#apply-shapes"), apply);

export const shapesTab = { show, marks, press };
