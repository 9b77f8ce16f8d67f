// Manages the files attached to the draft message.

import { createButton, createElement, createImage, createMutedText, getElement } from "./dom.js";

/** @typedef {{name: string, url: string}} Attachment */

/** @type {Attachment[]} */
let pendingAttachments = [];

/** @type {(attachment: Attachment) => boolean} */
const isImage = ({ name, url }) => url.startsWith("data:image/") || /\.hei[cf]$/i.test(name);

/** @param {Attachment} attachment */
export function renderAttachment(attachment) {
  return isImage(attachment)
    ? createImage(attachment.url, attachment.name)
    : createElement("div", "", createMutedText(attachment.name));
}

/** @param {Attachment} attachment */
export function toMessagePart(attachment) {
  if (isImage(attachment)) return { type: "image_url", image_url: { url: attachment.url } };
  return { type: "file", file: { filename: attachment.name, file_data: attachment.url } };
}

/** @param {Attachment} attachment */
export function addAttachment(attachment) {
  const row = createElement("div", "attachment", renderAttachment(attachment));
  const removeButton = createButton("×", "quiet", () => {
    pendingAttachments = pendingAttachments.filter((other) => other !== attachment);
    row.remove();
    getElement("prompt").focus();
  });
  removeButton.ariaLabel = `Remove ${attachment.name}`;
  row.append(removeButton);
  pendingAttachments.push(attachment);
  getElement("attachments").append(row);
  getElement("send").scrollIntoView({ block: "nearest" });
}

export function takeAttachments() {
  getElement("attachments").replaceChildren();
  return pendingAttachments.splice(0);
}

/** @param {Iterable<File>} files */
function addFiles(files) {
  for (const file of files) {
    const reader = new FileReader();
    reader.onload = () => addAttachment({ name: file.name, url: String(reader.result) });
    reader.readAsDataURL(file);
  }
}

getElement("attach").onclick = () => getElement("file").click();
getElement("file").onchange = () => {
  addFiles(getElement("file").files);
  getElement("file").value = "";
};
getElement("prompt").onpaste = (/** @type {ClipboardEvent} */ event) => addFiles(event.clipboardData?.files ?? []);
getElement("chat-view").ondragover = (/** @type {DragEvent} */ event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
};
getElement("chat-view").ondrop = (/** @type {DragEvent} */ event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  addFiles(event.dataTransfer.files);
};
