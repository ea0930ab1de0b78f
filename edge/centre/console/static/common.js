// What nodes send reaches the page only as textContent or as an attribute's value, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);
export const cloneTemplate = (template) => $(template).content.firstElementChild.cloneNode(true);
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
  let next = parent.firstElementChild;
  return keys.map((key) => {
    const child = kept.get(key) ?? Object.assign(make(), { key });
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    return child;
  });
}

export async function request(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const post = (path, body) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

let toastTimer;
export const showError = (failure) => (error) => {
  setText($("#toast"), `${failure}: ${error.status ? error.message : "the console does not answer"}.`);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText($("#toast"), ""), 8000);
};
