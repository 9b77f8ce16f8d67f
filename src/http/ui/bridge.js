// HTTP client for the bridge API.

const POLL_TIMEOUT_MS = 6000;
const UNREACHABLE_MESSAGE = "The bridge does not answer. Check that it is running.";

let key = sessionStorage.getItem("key") ?? "";

export const hasKey = () => key !== "";

/** Also deletes all that the previous key has stored in this tab. @param {string} input */
export function setKey(input) {
  // Strip non-printable and non-ASCII characters, which are invalid in a header value.
  key = input.replace(/[^ -~]/g, "").trim();
  sessionStorage.clear();
  sessionStorage.setItem("key", key);
}

/** An error with a displayable message, as opposed to a network failure. */
export class RequestError extends Error {
  /** False if a reverse proxy has answered in place of the bridge. */
  isFromBridge = true;
}

/** @type {(error: unknown) => string} */
export function formatError(error) {
  if (error instanceof RequestError) return error.message;
  return error instanceof DOMException && error.name === "AbortError" ? "Stopped." : UNREACHABLE_MESSAGE;
}

/**
 * Parses `text` like `JSON.parse`, but preserves the digits of integers outside the safe range.
 * @type {(text: string) => any}
 */
export function parseLosslessJson(text) {
  /** @type {(name: string, value: any, context?: {source: string}) => any} */
  const preserveDigits = (_name, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? /** @type {any} */ (JSON).rawJSON(context.source)
      : value;
  return JSON.parse(text, preserveDigits);
}

/** @type {(path: string, options: RequestInit) => Promise<Response>} */
async function sendRequest(path, options) {
  const headers = { "X-API-Key": key, "Content-Type": "application/json", ...options.headers };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  // A reverse proxy may return an HTML error body.
  const body = await response.json().catch(() => undefined);
  const message = body?.error?.message ?? `${UNREACHABLE_MESSAGE} (HTTP ${response.status})`;
  throw Object.assign(new RequestError(message), { isFromBridge: Boolean(body?.error) });
}

/** @type {(path: string) => Promise<any>} */
export async function getJson(path) {
  const response = await sendRequest(path, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  return parseLosslessJson(await response.text());
}

/** @type {(path: string, body: string, signal: AbortSignal, headers?: Record<string, string>) => Promise<Response>} */
export const postJson = (path, body, signal, headers) => sendRequest(path, { method: "POST", body, signal, headers });

/** @type {(response: Response) => AsyncGenerator<any>} */
export async function* readEvents(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) {
    const lines = next.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? "";
    yield* lines.filter((text) => text.startsWith("data: {")).map((text) => JSON.parse(text.slice(6)));
  }
}
