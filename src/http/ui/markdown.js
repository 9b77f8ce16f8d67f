// Renders the blocks of Markdown as DOM elements. Embedded HTML stays text, and no remote resource is fetched.

import { createElement } from "./dom.js";
import { parseInline } from "./inline.js";

/** Maximum nesting depth of quotes and lists. Deeper content is rendered as text. */
const MAX_DEPTH = 8;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/s;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

/** @type {(text: string) => HTMLElement[]} */
export const renderMarkdown = (text) => parseBlocks(text.split(/\r\n?|\n/), 0);

/** @type {(lines: string[], depth: number) => HTMLElement[]} */
function parseBlocks(lines, depth) {
  if (depth > MAX_DEPTH) return [createElement("p", "", lines.join("\n"))];
  const parser = new BlockParser(lines, depth);
  const nodes = [];
  while (parser.skipBlankLines()) nodes.push(parser.parseBlock());
  return nodes;
}

class BlockParser {
  index = 0;

  /** @param {string[]} lines @param {number} depth */
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
  }

  /** @type {(predicate: (line: string) => boolean) => string[]} */
  takeWhile(predicate) {
    const start = this.index;
    while (this.index < this.lines.length && predicate(this.lines[this.index])) this.index++;
    return this.lines.slice(start, this.index);
  }

  /** Skips blank lines. Returns true if any lines remain. */
  skipBlankLines() {
    this.takeWhile((line) => !line.trim());
    return this.index < this.lines.length;
  }

  isAtTable() {
    return this.lines[this.index].includes("|") && TABLE_RULE.test(this.lines[this.index + 1] ?? "");
  }

  /** @returns {HTMLElement} */
  parseBlock() {
    const first = this.lines[this.index];
    const [fence, heading] = [FENCE.exec(first), HEADING.exec(first)];
    if (fence) return this.parseCodeBlock(fence[1].length, fence[2]);
    if (heading || RULE.test(first)) {
      this.index++;
      return heading
        ? createElement(`h${Math.min(heading[1].length + 2, 6)}`, "", ...parseInline(heading[2]))
        : createElement("hr", "");
    }
    if (QUOTE.test(first)) {
      const quoted = this.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
      return createElement("blockquote", "", ...parseBlocks(quoted, this.depth + 1));
    }
    if (ITEM.test(first)) return this.parseList();
    if (this.isAtTable()) return this.parseTable();
    /** @type {(line: string) => boolean} */
    const continuesParagraph = (line) =>
      ![FENCE, HEADING, RULE, QUOTE, ITEM, /^\s*$/].some((start) => start.test(line));
    return createElement(
      "p",
      "",
      ...parseInline(this.takeWhile((line) => continuesParagraph(line) && !this.isAtTable()).join("\n")),
    );
  }

  /** @type {(indent: number, fence: string) => HTMLElement} */
  parseCodeBlock(indent, fence) {
    this.index++;
    const closing = new RegExp(`^ {0,${indent + 3}}${fence}+ *$`);
    const code = this.takeWhile((line) => !closing.test(line));
    this.index++;
    const indentation = new RegExp(`^ {0,${indent}}`);
    return createElement("pre", "", code.map((line) => line.replace(indentation, "")).join("\n"));
  }

  parseList() {
    const start = ITEM.exec(this.lines[this.index])?.[1];
    const list = Object.assign(createElement(start ? "ol" : "ul", ""), { start });
    for (let item; (item = ITEM.exec(this.lines[this.index] ?? "")) && Boolean(item[1]) === Boolean(start);) {
      const first = this.lines[this.index++].slice(item[0].length);
      const indent = new RegExp(`^ {0,${item[0].length}}`);
      const rest = this.takeWhile((line) => line.startsWith("  ") || !line.trim());
      list.append(
        createElement(
          "li",
          "",
          ...parseBlocks([first, ...rest.map((line) => line.replace(indent, ""))], this.depth + 1),
        ),
      );
    }
    return list;
  }

  parseTable() {
    const [head, , ...body] = this.takeWhile((line) => line.includes("|"));
    /** @type {(line: string, tag: string) => HTMLElement} */
    const renderRow = (line, tag) => {
      const cells = line
        .trim()
        .replace(/^\||\|$/g, "")
        .split(/(?<!\\)\|/);
      return createElement("tr", "", ...cells.map((cell) => createElement(tag, "", ...parseInline(cell.trim()))));
    };
    return createElement("table", "", renderRow(head, "th"), ...body.map((line) => renderRow(line, "td")));
  }
}
