// The sounds. Each repeats while it is asked for, but no more often than its `everyMs`.

import { $, setText } from "./common.js";

const TUNES = {
  alarm: { notesHz: [880, 1175, 880, 1175], everyMs: 4000 },
  warning: { notesHz: [660, 784], everyMs: 15000 },
  outage: { notesHz: [523, 392, 523, 392], everyMs: 6000 },
  chime: { notesHz: [660], everyMs: 2000 },
  fault: { notesHz: [330, 247], everyMs: 15000 },
};
const NOTE_S = 0.16;

const audio = new AudioContext(), button = $("#sound"), playedMs = {};
let isMuted = false; // not remembered, so that the next shift does not inherit it

export function play(name) {
  const { notesHz, everyMs } = TUNES[name];
  if (isMuted || audio.state !== "running" || performance.now() - (playedMs[name] ?? -Infinity) < everyMs) return;
  playedMs[name] = performance.now();
  notesHz.forEach((frequency, number) => {
    const start = audio.currentTime + number * NOTE_S;
    const tone = new OscillatorNode(audio, { frequency, type: "triangle" }), volume = new GainNode(audio, { gain: 0.4 });
    volume.gain.setTargetAtTime(0, start + 0.6 * NOTE_S, 0.02);
    tone.connect(volume).connect(audio.destination);
    tone.start(start);
    tone.stop(start + NOTE_S);
  });
}

function showState() {
  const isBlocked = audio.state !== "running"; // as browsers keep it until the page is first touched
  setText(button, isMuted ? "Muted" : isBlocked ? "Enable sound" : "Sound on");
  button.classList.toggle("warning", isMuted || isBlocked);
}

audio.addEventListener("statechange", showState);
button.addEventListener("click", () => {
  isMuted = button.textContent === "Sound on";
  showState();
});
for (const event of ["click", "keydown"]) addEventListener(event, () => audio.resume());
showState();
