// The approval requests that await a reply, each with its calls in full.

import { formatError, getJson, postJson } from "./bridge.js";
import {
  createCodeBlock,
  createElement,
  createErrorText,
  createLine,
  createMutedText,
  createNote,
  formatTime,
  getElement,
  renderList,
} from "./dom.js";
import { createApprovalButtons, delayReplies } from "./replies.js";

const DECISION_TIMEOUT_MS = 10_000;

let shownIds = "";

/** @param {any[]} requests */
export function renderApprovals(requests) {
  const count = requests.filter((request) => request.decidable).length;
  Object.assign(getElement("approval-count"), { textContent: count, hidden: !count });
  document.title = count ? `(${count}) flybridge` : "flybridge";
  if (getElement("approvals-view").hidden) return;
  // The oldest comes first, so that a new request moves no button.
  renderList("approval-list", requests.toReversed(), renderRequest, "No request is waiting.");
  const ids = requests.map((request) => request.id).join();
  if (ids !== shownIds) delayReplies();
  shownIds = ids;
}

/** @param {any} request */
function renderRequest(request) {
  const caller = createElement("b", "", [request.key, request.user].filter(Boolean).join(" / "));
  const row = createElement(
    "li",
    "",
    createLine(caller, createMutedText(`${formatTime(request.time)}, question ${request.id}`)),
  );
  getJson(`approvals/${request.id}`).then(
    ({ text }) => {
      const controls = createElement("div", "row");
      controls.append(
        ...(request.decidable
          ? createApprovalButtons((decision) => sendDecision(request.id, decision, controls))
          : [createNote("The reply must come from the chat.")]),
      );
      row.append(createCodeBlock(text), controls);
      delayReplies();
    },
    (error) => row.append(createErrorText(formatError(error))),
  );
  return row;
}

/** @type {(id: string, decision: string, controls: HTMLElement) => Promise<void>} */
async function sendDecision(id, decision, controls) {
  delayReplies();
  try {
    await postJson("approvals/decisions", JSON.stringify({ id, decision }), AbortSignal.timeout(DECISION_TIMEOUT_MS));
    document.dispatchEvent(new Event("request-ended"));
  } catch (error) {
    controls.append(createErrorText(formatError(error)));
  }
}
