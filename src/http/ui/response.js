// One response in the chat: streams it from the bridge, and renders it.

import { renderCall } from "./activity.js";
import { RequestError, formatError, getJson, postJson, readEvents } from "./bridge.js";
import { createElement, createErrorText, createImage, createMutedText, getElement, renderRows } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

/** Minimum time between renders. Rendering on every token would freeze the page with a fast model. */
const RENDER_INTERVAL_MS = 60;
const CALLS_INTERVAL_MS = 400;

/** Matches the bridge's tool trace lines, which are removed because the page renders the calls separately. */
const TRACE_LINE = /^\[tool\] .*\n?/gm;

const LOST_CONNECTION_NOTE = "A tool may have run. Check Activity before you repeat the request.";

/** @type {Record<string, string>} */
const FINISH_REASON_MESSAGES = {
  length: "The answer was cut off at the model's limit. Say “go on” for more.",
  content_filter: "The provider's filter ended the answer.",
};

/**
 * The part of a response that outlasts a reload.
 * @typedef {{text: string, reasoning: string, images: string[], calls: any[], footer?: string, approval?: any, elicitation?: any}} ResponseData
 */

export const generateId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Calls `updateTranscript`, then scrolls to the bottom unless the user has scrolled up.
 * @param {() => void} updateTranscript
 */
export function updateWithAutoScroll(updateTranscript) {
  const transcript = getElement("transcript");
  const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 24;
  updateTranscript();
  if (wasAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

export class ResponseView {
  /** The request id, used to look up the tool calls in the activity log. */
  id = generateId();
  finishReason = "";
  isRenderPending = false;
  parts = {
    reasoning: createElement("p", "faint thought"),
    calls: createElement("div", ""),
    text: createElement("div", "answer"),
    images: createElement("div", ""),
    footer: createElement("div", "", createMutedText("…")),
  };
  container = createElement("div", "assistant", ...Object.values(this.parts));

  /** @param {ResponseData} data */
  constructor(data = { text: "", reasoning: "", images: [], calls: [] }) {
    this.data = data;
  }

  /** Renders a stored response. One without a footer was interrupted by a reload. */
  restore() {
    this.finish(this.data.footer ?? `The page was reloaded. ${LOST_CONNECTION_NOTE}`, "unknown");
  }

  /** @param {any} chunk */
  appendChunk(chunk) {
    if (chunk.error) throw new RequestError(chunk.error.message);
    const [{ delta, finish_reason: finishReason }] = chunk.choices;
    this.data.text += delta.content ?? delta.refusal ?? "";
    this.data.reasoning += delta.reasoning_content ?? "";
    this.data.images.push(...(delta.images ?? []).map((/** @type {any} */ image) => image.image_url.url));
    this.data.approval ||= Boolean(chunk.approval);
    this.data.elicitation ??= chunk.elicitation;
    this.finishReason = finishReason ?? this.finishReason;
    if (!this.isRenderPending) setTimeout(() => this.isRenderPending && this.render(), RENDER_INTERVAL_MS);
    this.isRenderPending = true;
  }

  render() {
    this.isRenderPending = false;
    const { text, reasoning, images, calls } = this.data;
    updateWithAutoScroll(() => {
      this.parts.reasoning.textContent = reasoning.replace(TRACE_LINE, "").trim();
      this.parts.text.replaceChildren(...renderMarkdown(text));
      renderRows(this.parts.calls, calls, renderCall);
      renderRows(this.parts.images, images, (url) => createElement("div", "", createImage(url, "a tool's image")));
    });
  }

  async loadCalls() {
    const record = (await getJson(`activity?id=${this.id}`).catch(() => undefined))?.requests[0];
    if (!record || this.data.footer !== undefined) return;
    // The response's text already lists the calls that wait.
    this.data.calls = record.calls.filter((/** @type {any} */ call) => call.outcome !== "waiting");
    updateWithAutoScroll(() => renderRows(this.parts.calls, this.data.calls, renderCall));
  }

  /**
   * Streams the response. Returns true if the bridge has rejected the request without any effect.
   * @type {(body: object, sessionId: string, signal: AbortSignal) => Promise<boolean>}
   */
  async streamResponse(body, sessionId, signal) {
    const timer = setInterval(() => this.loadCalls(), CALLS_INTERVAL_MS);
    let error;
    try {
      const headers = { "X-Request-Id": this.id, "X-Session-Id": sessionId };
      const response = await postJson("v1/chat/completions", JSON.stringify(body), signal, headers);
      for await (const chunk of readEvents(response)) this.appendChunk(chunk);
      if (!this.finishReason) error = new TypeError("the stream has ended early");
    } catch (thrown) {
      error = thrown;
    }
    clearInterval(timer);
    await this.loadCalls();
    const isLost = error !== undefined && !signal.aborted && !(error instanceof RequestError && error.isFromBridge);
    const emptyMessage = this.data.text.trim() ? "" : "The model gave an empty answer.";
    const footer = error ? formatError(error) : (FINISH_REASON_MESSAGES[this.finishReason] ?? emptyMessage);
    this.finish(isLost ? `${footer} ${LOST_CONNECTION_NOTE}` : footer, signal.aborted ? "cancelled" : "unknown");
    return error !== undefined && !isLost && !signal.aborted && !this.data.text && !this.data.calls.length;
  }

  /** `outcome` is that of any call that was still running. @type {(footer: string, outcome: string) => void} */
  finish(footer, outcome) {
    this.data.footer = footer;
    this.data.calls = this.data.calls.map((call) => (call.outcome === "running" ? { ...call, outcome } : call));
    this.render();
    updateWithAutoScroll(() => this.parts.footer.replaceChildren(createErrorText(footer)));
  }
}
