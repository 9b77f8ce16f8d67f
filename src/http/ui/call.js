// The list of tools, and a form that sends one call to /mcp.

import { RequestError, formatError, getJson, parseLosslessJson, postJson } from "./bridge.js";
import {
  createBadge,
  createCodeBlock,
  createElement,
  createErrorText,
  createImage,
  createLine,
  createMutedText,
  createNote,
  getElement,
  renderOptions,
  setSubmitHandler,
} from "./dom.js";
import { createFields } from "./form.js";

/** @type {any[]} */
let tools = [];
/** The definition from which the form was built, as JSON. */
let shownTool = "";
/** @type {AbortController | undefined} */
let activeController;

export const stopCall = () => activeController?.abort();

/** Another server's tool with the same name has another id. @type {(tool: any) => string} */
const getToolId = (tool) => [tool.server, tool.name].filter(Boolean).join(": ");

/** @type {(candidates: any[]) => any} */
const findSelectedTool = (candidates) => candidates.find((tool) => getToolId(tool) === getElement("tool-list").value);

/** @param {any[]} newTools */
export function setTools(newTools) {
  // The list that is shown before the key is entered has no servers.
  if (!tools[0]?.server && newTools[0]?.server) getElement("tool-list").value = "";
  tools = newTools;
  const words = getElement("tool-filter").value.toLowerCase().split(/\s+/);
  /** @type {(tool: any) => boolean} */
  const isListed = (tool) =>
    tool === findSelectedTool(tools) ||
    words.every((/** @type {string} */ word) => `${getToolId(tool)} ${tool.description}`.toLowerCase().includes(word));
  renderOptions(
    getElement("tool-list"),
    tools.filter(isListed).map((tool) => [getToolId(tool), getToolId(tool)]),
  );
  renderSelectedTool();
}

function renderSelectedTool() {
  const tool = findSelectedTool(tools);
  if (!tool || JSON.stringify(tool) === shownTool) return;
  shownTool = JSON.stringify(tool);
  getElement("tool-details").replaceChildren(
    createLine(createElement("code", "", tool.name), tool.kind ? createBadge(tool.kind) : ""),
    createElement("p", "", tool.description),
    createNote(tool.asks ? `In a chat, it ${tool.asks}. A call from here runs at once.` : ""),
  );
  const { fields, readJson } = createFields(tool.schema);
  getElement("call-fields").replaceChildren(...fields);
  getElement("call-fields").oninput = () => (getElement("arguments").value = readJson());
  getElement("arguments").value = readJson();
}

/** @type {(tool: any, argumentsText: string) => void} */
function validateArguments(tool, argumentsText) {
  if (!tool) throw new RequestError("That tool is no longer available. Choose another.");
  let parsedArguments;
  try {
    parsedArguments = JSON.parse(argumentsText);
  } catch (error) {
    throw new RequestError(`The arguments are not JSON: ${/** @type {Error} */ (error).message}`);
  }
  if (parsedArguments?.constructor !== Object) throw new RequestError("The arguments must be one object, in { and }.");
  const missing = (tool.schema.required ?? []).filter((/** @type {string} */ name) => !(name in parsedArguments));
  if (missing.length) throw new RequestError(`Add the missing arguments: ${missing.join(", ")}`);
}

/** @type {(signal: AbortSignal) => Promise<HTMLElement[]>} */
async function callTool(signal) {
  const [id, argumentsText] = [getElement("tool-list").value, getElement("arguments").value.trim() || "{}"];
  getElement("result-label").textContent = `Result of ${id}`;
  // The name may have passed to another server since the last poll.
  const tool = (await getJson("status/details")).tools.find((/** @type {any} */ other) => getToolId(other) === id);
  validateArguments(tool, argumentsText);
  // Send `argumentsText` verbatim, which preserves the precision of large integers.
  const params = `{"name": ${JSON.stringify(tool.name)}, "arguments": ${argumentsText}}`;
  const response = await postJson(
    "mcp",
    `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ${params}}`,
    signal,
    {
      "MCP-Protocol-Version": "2025-11-25",
    },
  );
  const { result, error } = parseLosslessJson(await response.text());
  if (error) throw new RequestError(error.message);
  const parts = result.content.map(renderContent);
  if (result.structuredContent) parts.push(createMutedText("Structured:"), createCodeBlock(result.structuredContent));
  return [
    createErrorText(result.isError ? "The tool failed." : ""),
    ...(parts.length ? parts : [createMutedText("Done, with no output.")]),
  ];
}

/** @param {any} content */
function renderContent(content) {
  if (content.type === "image")
    return createImage(`data:${content.mimeType};base64,${content.data}`, "the tool's image");
  return createCodeBlock(content.text ?? content);
}

/** @param {AbortController | undefined} controller */
function setRunning(controller) {
  activeController = controller;
  if (document.activeElement === getElement("stop-call")) getElement("call").focus();
  getElement("stop-call").hidden = !activeController;
  // Use `ariaDisabled`, because a `disabled` button loses keyboard focus.
  getElement("call").ariaDisabled = String(Boolean(activeController));
}

setSubmitHandler("call-form", async () => {
  if (activeController) return;
  const controller = new AbortController();
  setRunning(controller);
  getElement("result").replaceChildren(createMutedText("Running…"));
  getElement("result").replaceChildren(
    ...(await callTool(controller.signal).catch((error) => [createErrorText(formatError(error))])),
  );
  setRunning(undefined);
  document.dispatchEvent(new Event("request-ended"));
});
getElement("stop-call").onclick = stopCall;
getElement("tool-list").onchange = renderSelectedTool;
getElement("tool-filter").oninput = () => {
  getElement("tool-list").value = "";
  setTools(tools);
};
