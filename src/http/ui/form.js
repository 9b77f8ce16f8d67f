// Builds input fields from a JSON schema, for a tool's arguments or a server's question.

import { createElement, createMutedText } from "./dom.js";

/** @type {Record<string, string>} */
const INPUT_TYPES = { email: "email", uri: "url", date: "date" };

/** Returns the label and the JSON text of each allowed value, if `schema` lists them. @param {any} schema */
function listChoices(schema) {
  if (schema.type === "boolean")
    return [
      ["yes", "true"],
      ["no", "false"],
    ];
  const titled = (schema.oneOf ?? schema.anyOf ?? []).filter((/** @type {any} */ choice) => "const" in choice);
  const untitled = (schema.enum ?? []).map((/** @type {any} */ value, /** @type {number} */ index) => ({
    const: value,
    title: schema.enumNames?.[index],
  }));
  return [...titled, ...untitled].map((choice) => [String(choice.title ?? choice.const), JSON.stringify(choice.const)]);
}

/**
 * Returns a control, and a function that returns its value as JSON text, which is empty without a value.
 * @type {(schema: any) => [HTMLElement, () => string]}
 */
function createControl(schema) {
  const multiple = schema.type === "array";
  const choices = listChoices(multiple ? (schema.items ?? {}) : schema);
  if (choices.length) {
    const defaults = [schema.default].flat().map((value) => JSON.stringify(value));
    const options = choices.map(([label, value]) => new Option(label, value, false, defaults.includes(value)));
    const select = Object.assign(document.createElement("select"), { multiple });
    select.append(...(multiple ? [] : [new Option("", "")]), ...options);
    const readValues = () => [...select.selectedOptions].map((option) => option.value).join(", ");
    return [select, () => (multiple && readValues() ? `[${readValues()}]` : readValues())];
  }
  const isText = [schema.type].flat().includes("string");
  const input = Object.assign(document.createElement("input"), {
    type: (isText && INPUT_TYPES[schema.format]) || "text",
    value: isText ? (schema.default ?? "") : (JSON.stringify(schema.default ?? undefined) ?? ""),
    placeholder: isText ? "" : `${schema.type ?? "value"}, as JSON`,
  });
  // A number stays text, which preserves the digits of a large integer.
  return [input, () => (isText && input.value ? JSON.stringify(input.value) : input.value.trim())];
}

/**
 * Returns a labelled control for each property of `schema`, and a function that returns their values as JSON text.
 * @type {(schema: any) => {fields: HTMLElement[], readJson: () => string}}
 */
export function createFields(schema) {
  const rows = Object.entries(schema?.properties ?? {}).map(([name, property]) => {
    const [control, readValue] = createControl(property ?? {});
    const label = `${property?.title ?? name}${schema.required?.includes(name) ? " (required)" : ""}`;
    return {
      name,
      readValue,
      field: createElement("label", "", label, control, createMutedText(property?.description ?? "")),
    };
  });
  const listMembers = () =>
    rows.filter((row) => row.readValue()).map((row) => `${JSON.stringify(row.name)}: ${row.readValue()}`);
  return { fields: rows.map((row) => row.field), readJson: () => `{${listMembers().join(", ")}}` };
}
