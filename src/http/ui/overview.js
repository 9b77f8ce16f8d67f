// Renders the lists of servers, models and keys, and lists the faults.

import {
  createBadge,
  createElement,
  createErrorText,
  createLine,
  createMutedText,
  createNote,
  formatCount,
  renderList,
} from "./dom.js";

const HEALTHY_STATES = ["ready", "asleep", "starting"];

/** @type {(item: any) => boolean} */
const hasFault = (item) => !HEALTHY_STATES.includes(item.state) || item.changed_tools?.length > 0;

/** @type {(items: any[]) => any[]} */
const sortFaultsFirst = (items) => items.toSorted((a, b) => Number(hasFault(b)) - Number(hasFault(a)));

/** Returns one line for each fault. @type {(details: any) => string[]} */
export function listFaults(details) {
  /** @type {(kind: string) => (item: any) => string} */
  const describeFault = (kind) => (item) =>
    HEALTHY_STATES.includes(item.state)
      ? `${kind} ${item.name}: its tools have changed; see Servers`
      : `${kind} ${item.name}: ${item.error?.slice(0, 300) ?? item.state}`;
  return [
    details.config_error,
    details.store?.error,
    ...(details.config_warnings ?? []),
    ...details.models.filter(hasFault).map(describeFault("Model")),
    ...details.servers.filter(hasFault).map(describeFault("Server")),
    ...details.keys.map((/** @type {any} */ key) => key.error),
  ].filter(Boolean);
}

/** @param {any} details */
export function renderOverview(details) {
  const emptyServersHint = "None yet. Try: flybridge add time -- uvx mcp-server-time";
  renderList("server-list", sortFaultsFirst(details.servers), renderServer, emptyServersHint);
  renderList("model-list", sortFaultsFirst(details.models), renderModel, "None.");
  renderList("key-list", details.keys, renderKey, "None.");
}

/** @type {(item: any, metadata: unknown[]) => HTMLElement} */
function createRow(item, metadata) {
  const summary = createMutedText(metadata.filter(Boolean).join(", "));
  return createElement("li", "", createLine(createElement("b", "", item.name), summary, createBadge(item.state)));
}

/** @param {any} server */
function renderServer(server) {
  const row = createRow(server, [
    formatCount(server.tools, "tool"),
    server.users && formatCount(server.users, "user"),
    server.restarts && formatCount(server.restarts, "restart"),
  ]);
  if (server.state === "asleep") row.append(createNote("The next call starts it."));
  else if (server.state === "ready" && server.error) row.append(createNote(`Last error: ${server.error}`));
  else row.append(createErrorText(server.error));
  for (const tool of server.changed_tools ?? []) {
    row.append(
      createErrorText(
        `${tool.name} has changed${tool.excluded ? ", and is disabled" : ""}: ${tool.differences.join("; ")}.`,
      ),
    );
  }
  if (server.changed_tools?.length)
    row.append(createNote(`To accept the changes, run: flybridge trust ${server.name}`));
  if (server.sandbox) row.append(createNote(describeSandbox(server.sandbox)));
  return row;
}

/** @param {{state: string, summary: string, not_enforced: string[], warnings: string[]}} sandbox */
function describeSandbox(sandbox) {
  const sentences = [sandbox.state === "off" ? `It is ${sandbox.summary}` : `Sandboxed: ${sandbox.summary}`];
  if (sandbox.not_enforced.length) sentences.push(`This kernel cannot deny ${sandbox.not_enforced.join("; ")}`);
  return `${[...sentences, ...sandbox.warnings].join(". ")}.`;
}

/** @param {any} model */
function renderModel(model) {
  const row = createRow(model, [formatCount(model.tools, "tool")]);
  row.append(
    createErrorText(model.error),
    createNote([model.upstream, ...(model.quirks ?? [])].filter(Boolean).join("; ")),
  );
  return row;
}

/** @param {any} key */
function renderKey(key) {
  const totalTokens = formatCount(key.prompt_tokens + key.completion_tokens, "token");
  const row = createRow(key, [formatCount(key.requests, "request"), formatCount(key.tool_calls, "call"), totalTokens]);
  const budget = key.tokens_per_day ? ` of ${key.tokens_per_day.toLocaleString("en")}` : "";
  const facts = [
    `Tokens today: ${(key.daily_tokens.at(-1) ?? 0).toLocaleString("en")}${budget}`,
    key.servers && `servers: ${key.servers.join(", ") || "none"}`,
    key.default_model && `model: ${key.default_model}`,
    key.approver && `approver: ${key.approver}`,
    key.expires && `valid through ${key.expires}`,
  ];
  row.append(createErrorText(key.error), createNote(facts.filter(Boolean).join("; ")), renderChart(key));
  return row;
}

/** Draws a bar for each day. A full bar is the budget, or the highest count. @param {any} key */
function renderChart({ daily_tokens: counts, tokens_per_day: budget }) {
  const scale = Math.max(budget ?? 1, ...counts);
  const bars = counts.map((/** @type {number} */ count, /** @type {number} */ index) => {
    const date = new Date(Date.now() - (counts.length - 1 - index) * 86_400_000).toJSON().slice(0, 10);
    const bar = Object.assign(createElement("span", ""), { title: `${date}: ${formatCount(count, "token")}` });
    bar.style.height = `${(100 * count) / scale}%`;
    return bar;
  });
  const ariaLabel = `Tokens on each of the last ${counts.length} days: ${counts.join(", ")}`;
  return Object.assign(createElement("div", "chart", ...bars), { role: "img", ariaLabel });
}
