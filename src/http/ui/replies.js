// Buttons that answer a question. They take no click that was made before the question could be read.

import { createButton } from "./dom.js";

const READING_TIME_MS = 1000;

let enabledAt = 0;
let pressedAt = 0;

/** @type {(isDisabled: boolean) => void} */
function markDisabled(isDisabled) {
  for (const button of document.querySelectorAll(".reply")) button.ariaDisabled = String(isDisabled);
}

/** Disables all reply buttons briefly. Call it when a question appears or moves. */
export function delayReplies() {
  enabledAt = performance.now() + READING_TIME_MS;
  markDisabled(true);
  setTimeout(() => markDisabled(performance.now() < enabledAt), READING_TIME_MS + 10);
}

/** @type {(label: string, className: string, action: () => void) => HTMLElement} */
export function createReplyButton(label, className, action) {
  const button = createButton(label, `reply ${className}`, () => {});
  // A click that the keyboard makes has a `detail` of 0.
  button.onclick = ({ detail }) => detail <= 1 && (detail ? pressedAt : performance.now()) >= enabledAt && action();
  return button;
}

/** @type {(send: (reply: string) => void) => HTMLElement[]} */
export const createApprovalButtons = (send) =>
  [
    ["Yes", "Run these calls once"],
    ["Always", "Allow these tools for the rest of the chat"],
    ["All", "Allow every tool of their servers for the rest of the chat"],
    ["No", "Run nothing"],
  ].map(([label, title], index) =>
    Object.assign(
      createReplyButton(label, index ? "quiet" : "", () => send(label.toLowerCase())),
      { title },
    ),
  );

document.addEventListener("pointerdown", () => (pressedAt = performance.now()), { capture: true });
