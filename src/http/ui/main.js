// Entry point: handles the API key and the navigation, and polls the bridge's status.

import { refreshActivity } from "./activity.js";
import { renderApprovals } from "./approvals.js";
import { formatError, getJson, hasKey, setKey } from "./bridge.js";
import { setTools, stopCall } from "./call.js";
import { closeChat, openChat, stopChat } from "./chat.js";
import { createBadge, formatCount, getElement, renderOptions, setSubmitHandler } from "./dom.js";
import { listFaults, renderOverview } from "./overview.js";
import { delayReplies } from "./replies.js";

const POLL_INTERVAL_MS = 3000;
const VIEWS = ["chat", "approvals", "activity", "servers", "tools", "keys"];

let isUnlocked = false;

async function refreshStatus() {
  try {
    const status = await getJson("status");
    // The response includes `servers` only if the API key is valid.
    const [details, approvals] = status.servers
      ? await Promise.all([getJson("status/details"), getJson("approvals").catch(() => ({ requests: [] }))])
      : [];
    renderStatus(status, details);
    if (approvals) renderApprovals(approvals.requests);
    if (!getElement("activity-view").hidden) await refreshActivity();
  } catch (error) {
    renderHeader("unreachable", "", formatError(error));
  }
}

/** @type {(status: any, details: any) => void} */
function renderStatus(status, details) {
  // The key has been revoked, so nothing that it has loaded may stay.
  if (isUnlocked && !details) return lockPage();
  isUnlocked = Boolean(details);
  const summary = `${formatCount(status.servers_count, "server")} up, ${formatCount(status.tools_count, "tool")}`;
  renderHeader(status.status, summary, details ? listFaults(details).join("\n") : "");
  getElement("key-form").hidden = isUnlocked;
  getElement("key-error").textContent = hasKey() && !details ? "That key is wrong, or has expired." : "";
  for (const section of document.querySelectorAll(".keyed")) section.toggleAttribute("hidden", !details);
  if (!hasKey()) getElement("lock").hidden = true;
  setTools(details?.tools ?? status.available_tools);
  showView();
  if (!details) return;
  renderOverview(details);
  renderOptions(
    getElement("model"),
    status.available_models.map((/** @type {string} */ name) => [name, name]),
  );
  openChat(details.keys.some((/** @type {any} */ key) => key.name === details.key && key.approver));
}

function showView() {
  const requested = VIEWS.find((name) => location.hash === `#${name}`) ?? "chat";
  for (const name of VIEWS) {
    getElement(`${name}-view`).hidden = name !== (isUnlocked ? requested : "tools");
    const link = document.querySelector(`nav a[href="#${name}"]`);
    if (link) link.ariaCurrent = name === requested ? "page" : null;
  }
}

/** @type {(state: string, summary: string, errorText: string) => void} */
function renderHeader(state, summary, errorText) {
  // Write only changed values, because a screen reader announces every write to these elements.
  if (getElement("status").textContent !== state) {
    Object.assign(getElement("status"), { textContent: state, className: createBadge(state).className });
  }
  if (getElement("trouble").textContent !== errorText) getElement("trouble").textContent = errorText;
  getElement("summary").textContent = summary;
  document.body.classList.toggle("stale", state === "unreachable");
}

function lockPage() {
  closeChat();
  setKey("");
  location.reload();
}

async function pollStatus() {
  if (!document.hidden) await refreshStatus();
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

setSubmitHandler("key-form", async () => {
  setKey(getElement("key").value);
  getElement("key").value = "";
  await refreshStatus();
  if (isUnlocked) getElement("prompt").focus();
});
getElement("lock").onclick = lockPage;
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  stopChat();
  stopCall();
});
document.addEventListener("request-ended", refreshStatus);
addEventListener("hashchange", () => {
  showView();
  delayReplies();
  refreshStatus();
});
pollStatus();
