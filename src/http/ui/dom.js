// DOM helpers. Text from servers and models is inserted only as text nodes, never parsed as HTML.

/** @type {(id: string) => any} */
export const getElement = (id) => document.getElementById(id);

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** @type {(text: string) => HTMLElement} */
export const createMutedText = (text) => createElement("span", "faint", text);

/** @type {(text: string) => HTMLElement} */
export const createNote = (text) => createElement("p", "faint", text);

/** @type {(time: string) => string} */
export const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** @type {(text?: string) => HTMLElement} */
export const createErrorText = (text) => createElement("p", "fault", text ?? "");

/** @type {(...children: (Node | string)[]) => HTMLElement} */
export const createLine = (...children) => createElement("span", "line", ...children);

/** @type {(value: unknown) => HTMLElement} */
export const createCodeBlock = (value) =>
  createElement("pre", "", typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @type {(number: number, noun: string) => string} */
export const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Maps each badge class to its states. Any other state is styled as a warning. */
const BADGE_CLASSES = {
  good: ["ready", "ok", "reads", "active"],
  calm: ["asleep", "approved", "answered"],
  bad: ["failed", "unreachable", "error", "timeout", "refused", "destroys", "expired", "disabled"],
};

/** @type {(state: string) => HTMLElement} */
export function createBadge(state) {
  const [badgeClass] = Object.entries(BADGE_CLASSES).find(([, states]) => states.includes(state)) ?? [""];
  return createElement("span", `badge ${badgeClass}`, state.replace("_", " "));
}

/** @type {(text: string, className: string, action: () => void) => HTMLElement} */
export function createButton(text, className, action) {
  return Object.assign(createElement("button", className, text), { type: "button", onclick: action });
}

/**
 * Creates an image from the data URL `src`. Falls back to `name` if the browser cannot decode it, as with HEIC.
 * @type {(src: string, name: string) => HTMLElement}
 */
export function createImage(src, name) {
  const image = Object.assign(new Image(), { src, alt: name });
  image.onerror = () => image.replaceWith(createElement("div", "faint", name));
  return image;
}

/** @type {(href: string, ...children: (Node | string)[]) => HTMLElement} */
export const createLink = (href, ...children) =>
  Object.assign(createElement("a", "", ...children), { href, title: href, target: "_blank", rel: "noreferrer" });

/** @type {WeakMap<Element, string>} */
const rowSources = new WeakMap();

/**
 * Renders `items` into `list`. Reuses the rows of unchanged items, so that polling preserves expansion,
 * selection and focus. A re-rendered row with an `id` stays expanded.
 * @type {(list: Element, items: any[], renderItem: (item: any) => HTMLElement) => void}
 */
export function renderRows(list, items, renderItem) {
  const existingRows = new Map([...list.children].map((row) => [rowSources.get(row), row]));
  const openIds = [...list.querySelectorAll("details[open]")].map((details) => details.id).filter(Boolean);
  const rows = items.map((item) => {
    const source = JSON.stringify(item);
    const row = existingRows.get(source) ?? renderItem(item);
    existingRows.delete(source);
    rowSources.set(row, source);
    return row;
  });
  for (const row of [...list.children].filter((child) => !rows.includes(child))) row.remove();
  rows.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index]));
  for (const id of openIds) getElement(id)?.setAttribute("open", "");
}

/** @type {(id: string, items: any[], renderItem: (item: any) => HTMLElement, emptyText: string) => void} */
export function renderList(id, items, renderItem, emptyText) {
  if (items.length) renderRows(getElement(id), items, renderItem);
  else renderRows(getElement(id), [emptyText], (text) => createElement("li", "faint", text));
}

/**
 * Renders `options`, each a label and a value. Retains a selected value that is not among them, so that the selection
 * never changes silently.
 * @type {(select: HTMLSelectElement, options: string[][]) => void}
 */
export function renderOptions(select, options) {
  const { value: selected, selectedOptions } = select;
  const rows = [...options];
  if (selected && !options.some(([, value]) => value === selected)) {
    rows.push([selectedOptions[0].text.replace(/( \(gone\))?$/, " (gone)"), selected]);
  }
  renderRows(select, rows, ([label, value]) => new Option(label, value));
  select.value = selected || (options[0]?.[1] ?? "");
}

/** @type {(formId: string, action: () => void) => void} */
export function setSubmitHandler(formId, action) {
  getElement(formId).onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    action();
  };
  // Ignore the second click of a double click, which would repeat or abort the action.
  getElement(formId).onclick = (/** @type {MouseEvent} */ event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  };
}
