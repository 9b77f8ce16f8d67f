// The chat. The messages sent to the model match the transcript exactly, and both outlast a reload.

import { addAttachment, renderAttachment, takeAttachments, toMessagePart } from "./attachments.js";
import { createElement, getElement, setSubmitHandler } from "./dom.js";
import { renderApprovalControls, renderQuestionControls } from "./questions.js";
import { delayReplies } from "./replies.js";
import { ResponseView, generateId, updateWithAutoScroll } from "./response.js";

/** The number is the version of the stored format. */
const STORAGE_KEY = "chat.1";

/**
 * @typedef {import("./attachments.js").Attachment} Attachment
 * @typedef {{text: string, attachments: Attachment[], response: import("./response.js").ResponseData}} Turn
 */

/** @type {{id: string, model?: string, turns: Turn[]}} */
let chat = { id: generateId(), turns: [] };
let isOpen = false;
let hasApprover = false;
/** @type {AbortController | undefined} */
let activeController;

export const stopChat = () => activeController?.abort();

/** Restores the stored chat, once the key is known to be valid. @param {boolean} keyHasApprover */
export function openChat(keyHasApprover) {
  hasApprover = keyHasApprover;
  if (isOpen) return;
  isOpen = true;
  chat = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null") ?? chat;
  if (chat.model) getElement("model").value = chat.model;
  const views = chat.turns.map((turn) => appendTurn(turn).view);
  for (const view of views) view.restore();
  renderControls(views.at(-1));
}

/** Stores nothing from now on. */
export function closeChat() {
  isOpen = false;
}

function saveChat() {
  if (!isOpen) return;
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(chat));
    getElement("chat-note").textContent = "";
  } catch {
    sessionStorage.removeItem(STORAGE_KEY);
    getElement("chat-note").textContent = "This chat is too large for the browser to keep across a reload.";
  }
}

/** @param {Turn} turn */
function appendTurn({ text, attachments, response }) {
  const userMessage = createElement("div", "user", ...attachments.map(renderAttachment), text);
  const view = new ResponseView(response);
  getElement("transcript").append(userMessage, view.container);
  getElement("transcript").scrollTop = getElement("transcript").scrollHeight;
  return { userMessage, view };
}

/** Adds the controls that answer the question with which `view` ends. @param {ResponseView | undefined} view */
function renderControls(view) {
  if (!view?.data.approval && !view?.data.elicitation) return;
  /** @type {(reply: string) => void} */
  const sendReply = (reply) => {
    getElement("prompt").focus();
    sendMessage(reply, []);
  };
  const { elicitation } = view.data;
  const controls = elicitation
    ? renderQuestionControls(elicitation.params, sendReply)
    : renderApprovalControls(hasApprover, sendReply);
  updateWithAutoScroll(() => view.container.append(createElement("div", "column replies", ...controls)));
  delayReplies();
}

/** @type {(turn: Turn) => object[]} */
function toMessages({ text, attachments, response }) {
  const content = attachments.length ? [{ type: "text", text }, ...attachments.map(toMessagePart)] : text;
  return [{ role: "user", content }, ...(response.text ? [{ role: "assistant", content: response.text }] : [])];
}

/** @type {(text: string, attachments: Attachment[]) => Promise<void>} */
async function sendMessage(text, attachments) {
  const { id, turns } = chat;
  const turn = { text, attachments, response: { text: "", reasoning: "", images: [], calls: [] } };
  turns.push(turn);
  chat.model = getElement("model").value;
  saveChat();
  const controls = document.querySelector(".replies");
  controls?.toggleAttribute("hidden", true);
  const { userMessage, view } = appendTurn(turn);
  getElement("chat-view").scrollIntoView({ block: "nearest" });

  const controller = new AbortController();
  setRunning(controller);
  const body = { model: chat.model, stream: true, messages: turns.flatMap(toMessages) };
  if (await view.streamResponse(body, id, controller.signal)) {
    // The request had no effect, so restore the draft for editing, and any question that it answered.
    turns.pop();
    userMessage.remove();
    controls?.toggleAttribute("hidden", false);
    getElement("prompt").value = [text, getElement("prompt").value].filter(Boolean).join("\n");
    attachments.forEach(addAttachment);
  } else {
    controls?.remove();
    renderControls(view);
  }
  saveChat();
  setRunning(undefined);
  document.dispatchEvent(new Event("request-ended"));
}

/** @param {AbortController | undefined} controller */
function setRunning(controller) {
  activeController = controller;
  getElement("send").textContent = activeController ? "Stop" : "Send";
  getElement("transcript").ariaBusy = String(Boolean(activeController));
}

setSubmitHandler("chat-view", () => {
  if (activeController) return stopChat();
  const [text, attachments] = [getElement("prompt").value.trim(), takeAttachments()];
  getElement("prompt").value = "";
  if (text || attachments.length) sendMessage(text, attachments);
});
getElement("prompt").onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!activeController) getElement("chat-view").requestSubmit();
};
getElement("clear").onclick = () => {
  stopChat();
  chat = { id: generateId(), turns: [] };
  saveChat();
  takeAttachments();
  getElement("transcript").replaceChildren();
};
// An image has no height until it has loaded, so scroll by its height on `load`.
getElement("transcript").addEventListener(
  "load",
  (/** @type {{target: HTMLElement}} */ { target }) => getElement("transcript").scrollBy(0, target.offsetHeight),
  { capture: true },
);
// Keeps the part of a response that has arrived.
addEventListener("beforeunload", saveChat);
