// The Site view: quiet periods, what the console sends out, and its own log.

import { $, cloneTemplate, dateOf, getJson, post, setText, showError, showLines, syncChildren, throttled, toast } from "./common.js";
import { askToQuiet, quietText } from "./quiet.js";
import { state } from "./state.js";

const showLog = throttled(() => getJson("api/log").then((lines) => showLines($("#site-log"), lines.reverse()), () => {}), 1000);

function makeQuiet(id) {
  const row = cloneTemplate("#quiet-row");
  $("button", row).addEventListener("click", () => post(`api/quiets/${id}/end`, {}).catch(showError("Not ended")));
  return row;
}

export function showSite() {
  for (const row of syncChildren($("#quiets"), [...state.quiets.keys()], makeQuiet)) {
    setText($("span", row), quietText(state.quiets.get(row.key)));
  }
  for (const tile of syncChildren($("#targets"), [...state.targets.keys()], () => cloneTemplate("#tile"))) {
    const { name, fault, waiting, sent_s } = state.targets.get(tile.key);
    tile.className = `tile ${fault ? "blind" : sent_s ? "quiet" : "unknown"}`;
    setText($(".name", tile), name);
    setText($(".state", tile), fault ? "failing" : sent_s ? "accepted" : "untried");
    setText($(".causes", tile), fault ?? "");
    setText($(".figures", tile), [sent_s && `Last accepted ${dateOf(sent_s)}`, waiting && `${waiting} waiting`].filter(Boolean).join(" · "));
  }
  $("#no-quiets").hidden = state.quiets.size > 0;
  $("#no-targets").hidden = state.targets.size > 0;
  $("#test-notification").hidden = !state.targets.size;
  setText($("#incidents-fault"), state.faults.incidents ? `Incidents on MQTT: ${state.faults.incidents}.` : "");
  setText($("#videos-fault"), state.faults.videos ? `Video: ${state.faults.videos}.` : "");
  setText($("#tracks-fault"), state.faults.tracks ? `Fixes and paths may be missing, as ${state.faults.tracks}.` : "");
  showLog();
}

$("#start-quiet").addEventListener("click", askToQuiet);
$("#test-notification").addEventListener("click", () =>
  post("api/test-notification", {}).then(() => toast("The test is queued. Each target shows what became of it."), showError("No test")));
