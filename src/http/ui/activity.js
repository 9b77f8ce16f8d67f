// The activity log: filters, paging, and one expandable row for each request.

import { formatError, getJson } from "./bridge.js";
import {
  createBadge,
  createCodeBlock,
  createElement,
  createErrorText,
  createLine,
  createMutedText,
  createNote,
  formatCount,
  formatTime,
  getElement,
  renderList,
} from "./dom.js";

const PAGE_SIZE = 50;

/** The outcomes of calls that decide a request's, the most serious first. */
const FAILURES = ["error", "timeout", "refused", "cancelled"];

/** The `before` cursor of each page up to the one that is shown. @type {string[]} */
let cursors = [""];
let nextCursor = "";

/** The reply to each question, by its id, from any page so far. @type {Map<string, string>} */
const replies = new Map();

function buildQuery() {
  const query = new URLSearchParams({ limit: String(PAGE_SIZE), before: cursors.at(-1) ?? "" });
  for (const [name, value] of new FormData(getElement("filters"))) {
    // The dates are local, and the API takes UTC.
    const time = new Date(`${value}T${name === "since" ? "00:00:00" : "23:59:59"}`).toJSON()?.slice(0, 19);
    query.set(name, name === "since" || name === "until" ? (time ?? "") : String(value).trim());
  }
  return String(query);
}

export async function refreshActivity() {
  const query = buildQuery();
  const page = await getJson(`activity?${query}`).catch((error) => ({ error: formatError(error) }));
  if (query !== buildQuery()) return;
  getElement("activity-error").textContent = page.error ?? "";
  if (!page.requests) return;
  for (const { reply } of page.requests)
    if (reply && reply.answer !== "not taken") replies.set(reply.question, reply.answer);
  const requests = page.requests.map((/** @type {any} */ request) => ({
    ...request,
    answer: replies.get(request.question),
  }));
  renderList("activity-list", requests, renderRequest, "No request matches.");
  nextCursor = page.next ?? "";
  getElement("older").hidden = !nextCursor;
  getElement("newer").hidden = cursors.length === 1;
}

/** @param {any} call */
export function renderCall(call) {
  const metadata = [call.server, call.milliseconds === undefined ? "" : `${call.milliseconds} ms`];
  const header = createLine(
    createElement("code", "", call.name),
    createMutedText(metadata.filter(Boolean).join(", ")),
    createBadge(call.outcome),
  );
  const argumentsText = typeof call.arguments === "string" ? call.arguments : JSON.stringify(call.arguments);
  return createElement(
    "div",
    "call",
    header,
    createCodeBlock(argumentsText),
    call.result ? createCodeBlock(call.result) : "",
  );
}

/** @type {(answer?: string) => string} */
const describeAnswer = (answer) =>
  ({ no: "declined", answered: "answered" })[answer ?? ""] ?? (answer ? "approved" : "asked");

/** @param {any} request */
function getOutcome(request) {
  if (request.status === undefined) return "running";
  if (request.status === 499) return "cancelled";
  if (request.status >= 400) return "failed";
  const failure = FAILURES.find((outcome) => request.calls.some((/** @type {any} */ call) => call.outcome === outcome));
  if (failure) return failure;
  if (request.question) return describeAnswer(request.answer);
  return request.reply?.answer === "no" ? "declined" : "ok";
}

/** @param {any} request */
function renderRequest(request) {
  const caller = [request.key, request.user_name ?? request.user].filter(Boolean).join(" / ");
  const tools = [...new Set(request.calls.map((/** @type {any} */ call) => call.name))].join(", ");
  const header = createLine(
    createElement(
      "span",
      "",
      createMutedText(`${formatTime(request.time)} `),
      createElement("b", "", caller),
      ` ${tools}`,
    ),
    createBadge(getOutcome(request)),
  );
  const details = createElement("details", "", createElement("summary", "", header), ...renderDetails(request));
  details.id = `request-${request.id}`;
  return createElement("li", "", details);
}

/** @type {(request: any) => HTMLElement[]} */
function renderDetails(request) {
  const { prompt, cached, completion } = request.tokens;
  const split = cached === undefined ? "" : ` (${cached} cached, ${prompt - cached} computed)`;
  const notes = [
    request.reply && `Reply to question ${request.reply.question}: ${request.reply.answer}`,
    request.question && `It ended with question ${request.question}.`,
    request.calls_left_out && `${formatCount(request.calls_left_out, "more call")} were not recorded.`,
    ...request.notes,
    ...(request.compactions ?? []).map((/** @type {string} */ cause) => `The prompt was processed again: ${cause}.`),
    `${formatCount(prompt, "prompt token")}${split}, ${completion} generated`,
    [
      request.model,
      request.door,
      request.milliseconds && `${request.milliseconds} ms`,
      request.user,
      `id ${request.id}`,
    ]
      .filter(Boolean)
      .join(", "),
  ];
  const calls = request.calls.map((/** @type {any} */ call) =>
    renderCall(call.outcome === "waiting" ? { ...call, outcome: describeAnswer(request.answer) } : call),
  );
  return [createErrorText(request.error), ...calls, ...notes.filter(Boolean).map(createNote), renderToolList(request)];
}

/** @param {any} request */
function renderToolList({ tools_offered: offered, tools_not_offered: groups }) {
  /** @type {(group: any) => string} */
  const describeGroup = (group) =>
    `Not listed (${group.reason}): ${group.tools?.join(", ") ?? formatCount(group.count, "tool")}`;
  const summary = createElement("summary", "faint", `The model got ${formatCount(offered.length, "tool")}`);
  return createElement("details", "", summary, ...[offered.join(", "), ...groups.map(describeGroup)].map(createNote));
}

/** @param {string[]} newCursors */
function showPage(newCursors) {
  cursors = newCursors;
  refreshActivity();
}

getElement("filters").oninput = () => showPage([""]);
getElement("older").onclick = () => showPage([...new Set([...cursors, nextCursor])]);
getElement("newer").onclick = () => showPage(cursors.slice(0, Math.max(1, cursors.length - 1)));
