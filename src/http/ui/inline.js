// Renders the inline elements of Markdown, with CommonMark's rules for emphasis and GFM's for autolinks.

import { createElement, createImage, createLink } from "./dom.js";

/** A closing delimiter looks back over at most this many open ones, which keeps the time linear. */
const MAX_OPEN_DELIMITERS = 32;

// Each pattern has a length limit, for the same reason.
const TOKEN = new RegExp(
  [
    // CommonMark would drop the backslash in `C:\Users\me\.ssh`.
    /(?<path>\b[A-Za-z]:\\(?:\\[^\s`]?|[^\s\\*`]){0,500})/,
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,9})(?<code>[^`][^]{0,1000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<bang>!?)\[(?<label>[^[\]]{0,300})\]\((?<target>data:image\/[\w;,+/=]+|(?:[^\s()]|\([^\s()]*\)){1,2000})\)/,
    /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
    /(?<url>https?:\/\/(?:[^\s<>"()]|\([^\s<>"()]{0,200}\)){0,2000}(?:[^\s<>"().,;:!?*_~]|\([^\s<>"()]{0,200}\)))/,
    /(?<run>\*+|_+|(?<!~)~~(?!~))/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** @typedef {{mark: string, length: number, canClose: boolean, node: Text, index: number}} Opener */

/** @type {(text: string) => (Node | string)[]} */
export function parseInline(text) {
  /** @type {(Node | string)[]} */
  const nodes = [];
  /** @type {Opener[]} */
  const openers = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    nodes.push(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (match.groups?.run) addDelimiterRun(match[0], [text[match.index - 1], text[end]], nodes, openers);
    else nodes.push(renderSpan(match[0], match.groups ?? {}));
  }
  return [...nodes, text.slice(end)];
}

/** @type {(inner?: string, outer?: string) => boolean} */
function isFlanking(inner = " ", outer = " ") {
  return !/\s/.test(inner) && (!/[\p{P}\p{S}]/u.test(inner) || /[\s\p{P}\p{S}]/u.test(outer));
}

/**
 * Closes open emphasis with `run`, and appends what is left of it to `nodes`.
 * @type {(run: string, neighbors: string[], nodes: (Node | string)[], openers: Opener[]) => void}
 */
function addDelimiterRun(run, [before, after], nodes, openers) {
  const [mark, isLeft, isRight] = [run[0], isFlanking(after, before), isFlanking(before, after)];
  const canOpen = isLeft && (mark !== "_" || !isRight || /[\p{P}\p{S}]/u.test(before));
  const canClose = isRight && (mark !== "_" || !isLeft || /[\p{P}\p{S}]/u.test(after));
  /** @type {(opener: Opener) => boolean} */
  const isMatch = (opener) =>
    opener.mark === mark &&
    !((opener.canClose || canOpen) && (opener.length + run.length) % 3 === 0 && run.length % 3 !== 0);
  const node = new Text(run);
  while (canClose && node.length) {
    const opener = openers.findLast(isMatch);
    if (!opener) break;
    const count = Math.min(2, opener.node.length, node.length);
    const children = nodes.splice(opener.index + 1);
    nodes.push(createElement(mark === "~" ? "s" : count === 2 ? "b" : "i", "", ...children));
    opener.node.deleteData(0, count);
    node.deleteData(0, count);
    openers.length = openers.indexOf(opener) + (opener.node.length ? 1 : 0);
  }
  if (canOpen && node.length) openers.push({ mark, length: run.length, canClose, node, index: nodes.length });
  if (openers.length > MAX_OPEN_DELIMITERS) openers.shift();
  nodes.push(node);
}

/** @type {(matchedText: string, groups: Record<string, string>) => Node | string} */
function renderSpan(matchedText, { escaped, code, bang, label, target, bracketed, url }) {
  if (escaped) return escaped;
  if (code) return createElement("code", "", code.replaceAll("\n", " ").replace(/^ (.*\S.*) $/, "$1"));
  if (bang && target.startsWith("data:image/")) return createImage(target, label);
  const href = url ?? bracketed ?? target ?? "";
  return /^(https?:\/\/|mailto:)/i.test(href) ? createLink(href, label || href) : matchedText;
}
