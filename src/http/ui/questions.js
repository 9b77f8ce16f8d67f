// The controls below an approval request or a server's question in the chat.

import { createElement, createLink } from "./dom.js";
import { createFields } from "./form.js";
import { createApprovalButtons, createReplyButton } from "./replies.js";

/** @typedef {(reply: string) => void} SendReply */

/** @type {(...children: (Node | string)[]) => HTMLElement} */
const createRow = (...children) => createElement("div", "row", ...children);

/** @type {(hasApprover: boolean, send: SendReply) => HTMLElement[]} */
export function renderApprovalControls(hasApprover, send) {
  if (!hasApprover) return [createRow(...createApprovalButtons(send))];
  return [
    createRow(
      createReplyButton("Continue", "", () => send("yes")),
      createReplyButton("Withdraw", "quiet", () => send("no")),
    ),
  ];
}

/** `params` are those of `elicitation/create`. @type {(params: any, send: SendReply) => HTMLElement[]} */
export function renderQuestionControls(params, send) {
  const declineButton = createReplyButton("Decline", "quiet", () => send("decline"));
  if (params.mode === "url") {
    const link = createLink(params.url, `Open ${URL.parse(params.url)?.host}`);
    return [
      createRow(
        link,
        createReplyButton("Done", "", () => send("yes")),
        declineButton,
      ),
    ];
  }
  const { fields, readJson } = createFields(params.requestedSchema);
  const submitButton = createReplyButton("Submit", "", () => send(fields.length ? readJson() : "yes"));
  const grid = createElement("div", "fields", ...fields);
  // Otherwise Enter would submit the chat's own form.
  grid.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    submitButton.click();
  };
  return [grid, createRow(submitButton, declineButton)];
}
