// Runs a chat with the defaults of Vercel's AI SDK: vercel_chat.mjs BASE_URL KEY MODEL IMAGE
// Prints the responses as JSON. NODE_PATH is the SDK directory.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const { jsonSchema, stepCountIs, streamText } = require('ai');
const [baseURL, apiKey, name, imagePath] = process.argv.slice(2);
const model = require('@ai-sdk/openai').createOpenAI({ baseURL, apiKey })(name);
const tools = {
  own_notes: {
    inputSchema: jsonSchema({ type: 'object', properties: {} }),
    execute: () => "the client's own notes",
  },
};
const messages = [];

async function sendMessage(content) {
  messages.push({ role: 'user', content });
  const result = streamText({ model, messages, tools, stopWhen: stepCountIs(3) });
  const text = await result.text;
  messages.push(...(await result.responseMessages));
  return text;
}

const image = { type: 'file', mediaType: 'image/png', data: readFileSync(imagePath) };
const responses = [];
for (const content of ['use add_row {}', 'use own_notes {}', 'recall', [image]]) {
  responses.push(await sendMessage(content));
}
console.log(JSON.stringify(responses));
