// What nodes send reaches the page only as textContent or as an attribute's value, never as markup.

const TOAST_MS = 8000;

export const $ = (selector, root = document) => root.querySelector(selector);
export const cloneTemplate = (template) => $(template).content.firstElementChild.cloneNode(true);
export const byName = new Intl.Collator(undefined, { numeric: true }).compare;
export const siteOf = (node) => node.split("/")[0];

let serverAheadS = 0;
export const nowS = () => Date.now() / 1000 + serverAheadS;
export const setClock = (serverS) => (serverAheadS = serverS - Date.now() / 1000);

const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const timeOf = (unixS) => timeFormat.format(unixS * 1000);
export const dateOf = (unixS) => dateFormat.format(unixS * 1000);

export function durationText(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

/** Empty text hides the element. Unchanged text is left alone, so that it can be selected. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  if (element.hidden !== !text) element.hidden = !text;
}

/** Gives `parent` one child for each key, in order, keeping those that it has. Returns them. */
export function syncChildren(parent, keys, make) {
  const wanted = new Set(keys), kept = new Map();
  for (const child of [...parent.children]) wanted.has(child.key) ? kept.set(child.key, child) : child.remove();
  const focused = document.activeElement;
  let next = parent.firstElementChild;
  const children = keys.map((key) => {
    const child = kept.get(key) ?? Object.assign(make(key), { key });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    return child;
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // moving an element blurs it
  return children;
}

/** Fills a list with lines that each have a time and a text. */
export function showLines(list, lines) {
  syncChildren(list, lines.map((_, index) => index), () => cloneTemplate("#line")).forEach((item, index) => {
    setText($("time", item), dateOf(lines[index].time_s));
    setText($("span", item), lines[index].text);
  });
}

/** Gives a select its options, as [value, text], and keeps its choice. */
export function setOptions(select, options) {
  const chosen = select.value, texts = new Map(options);
  for (const option of syncChildren(select, [...texts.keys()], (value) => new Option("", value))) {
    if (option.text !== texts.get(option.key)) option.text = texts.get(option.key);
  }
  if (texts.has(chosen) && select.value !== chosen) select.value = chosen;
}

export async function request(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const post = (path, body) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const getJson = async (path) => (await request(path)).json();

export async function saveAs(name, response) {
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** The address after `#`, as the view's name and its parameters. */
export function route() {
  const [, view = "live", query] = location.hash.match(/^#(live|nodes|history|site|incident|camera)-view(?:\?(.*))?$/) ?? [];
  return { view, parameters: new URLSearchParams(query) };
}

/** Returns a function that asks for `task` to run. It never runs twice at once, and rests between runs. */
export function throttled(task, restMs) {
  let isBusy = false, isWanted = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    while (isWanted) {
      isWanted = false;
      await task();
      await new Promise((resolve) => setTimeout(resolve, restMs));
    }
    isBusy = false;
  };
}

let toastTimer;
export function toast(text) {
  setText($("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText($("#toast"), ""), TOAST_MS);
}

export const errorText = (error) => (error.status ? error.message : "the console does not answer");
export const showError = (failure) => (error) => toast(`${failure}: ${errorText(error)}.`);
